"""Reads each role's settings."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from stategrade.core.attempt import ROLES, Role
from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import parse_json
from stategrade.models.spec import Settings

_OWN_FIELDS = ("model", "messages", "input", "system", "tools", "stream")


def settings_by_role(given: Mapping[str, object], roles: Sequence[Role] = ROLES) -> dict[Role, Settings]:
    """From names such as `agent.temperature` and `judge.extra.top_k`."""
    values: dict[str, dict[str, Any]] = {role: {} for role in roles}
    for name, value in given.items():
        role, _, key = name.partition(".")
        if role not in values:
            raise BadInput(f"the setting {name}: {unknown('role', role, roles)}")
        if key.startswith("extra."):
            with suppress(ValueError):
                value = parse_json(value) if isinstance(value, str) else value
            _add_extra(name, values[role].setdefault("extra", {}), key.split(".")[1:], value)
        elif key == "max_turns" and role != "agent":
            raise BadInput(f"the setting {name}: only the agent has turns; `limits` in the suite bounds the user")
        elif key in Settings.model_fields and key != "extra":
            values[role][key] = value
        else:
            names = [*(known for known in Settings.model_fields if known != "extra"), "extra.NAME"]
            raise BadInput(f"the setting {name}: {unknown('key', key, names)}")
    return {role: _validated(role, values[role]) for role in roles}


def _add_extra(name: str, fields: dict[str, Any], path: list[str], value: object) -> None:
    if not all(path) or path[0] in _OWN_FIELDS:
        raise BadInput(f"the setting {name}: name a field of the request other than {', '.join(_OWN_FIELDS)}")
    for key in path[:-1]:
        inner = fields.get(key, {})
        if not isinstance(inner, dict):
            raise BadInput(f"the setting {name}: {key} has been given a value that is not an object")
        fields[key] = dict(inner)
        fields = fields[key]
    fields[path[-1]] = value


def _validated(role: Role, values: dict[str, Any]) -> Settings:
    if values.get("base_url"):
        values = {"api_key_env": ""} | values  # a role with its own server inherits no other role's key
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"the setting {role}.{problem['loc'][0]}: {problem['msg']}") from None
