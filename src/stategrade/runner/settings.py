"""Parse the `--set ROLE.KEY=VALUE` settings of the models."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from stategrade.core.attempt import ROLES, Role
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import parse_json
from stategrade.models.spec import Settings

# Request fields that stategrade fills in.
_RESERVED_FIELDS = ("model", "messages", "input", "system", "tools", "stream")


def parse_settings(given: Mapping[str, object], roles: Sequence[Role] = ROLES) -> dict[Role, Settings]:
    """Validate settings such as `agent.temperature` and `judge.extra.top_k`, and group them by role."""
    values: dict[str, dict[str, Any]] = {role: {} for role in roles}
    for name, value in given.items():
        role, _, key = name.partition(".")
        if role not in values:
            raise BadInput(f"the setting {name}: {describe_unknown('role', role, roles)}")
        if key.startswith("extra."):
            with suppress(ValueError):
                value = parse_json(value) if isinstance(value, str) else value
            _set_extra_field(name, values[role].setdefault("extra", {}), key.split(".")[1:], value)
        elif key == "max_turns" and role != "agent":
            raise BadInput(f"the setting {name}: only the agent has turns; `limits` in the suite bounds the user")
        elif key in Settings.model_fields and key != "extra":
            values[role][key] = value
        else:
            names = [*(known for known in Settings.model_fields if known != "extra"), "extra.NAME"]
            raise BadInput(f"the setting {name}: {describe_unknown('key', key, names)}")
    return {role: _validate(role, values[role]) for role in roles}


def _set_extra_field(name: str, fields: dict[str, Any], path: list[str], value: object) -> None:
    """Set the nested request field at `path`, for the setting called `name`."""
    if not all(path) or path[0] in _RESERVED_FIELDS:
        raise BadInput(f"the setting {name}: name a field of the request other than {', '.join(_RESERVED_FIELDS)}")
    for key in path[:-1]:
        inner = fields.get(key, {})
        if not isinstance(inner, dict):
            raise BadInput(f"the setting {name}: {key} has been given a value that is not an object")
        fields[key] = dict(inner)
        fields = fields[key]
    fields[path[-1]] = value


def _validate(role: Role, values: dict[str, Any]) -> Settings:
    if values.get("base_url"):
        values = {"api_key_env": ""} | values  # A role with its own server must not inherit another role's key.
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"the setting {role}.{problem['loc'][0]}: {problem['msg']}") from None
