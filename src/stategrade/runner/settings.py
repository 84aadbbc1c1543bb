"""Reads each role's settings."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from stategrade.core.attempt import ROLES, Role
from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import parse_json
from stategrade.models.spec import Settings


def settings_by_role(given: Mapping[str, object]) -> dict[Role, Settings]:
    """From names such as `agent.temperature` and `judge.extra.top_k`."""
    values: dict[str, dict[str, Any]] = {role: {} for role in ROLES}
    for name, value in given.items():
        role, _, key = name.partition(".")
        if role not in values:
            raise BadInput(f"the setting {name}: {unknown('role', role, ROLES)}")
        if key.startswith("extra."):
            with suppress(ValueError):
                value = parse_json(value) if isinstance(value, str) else value
            values[role].setdefault("extra", {})[key.removeprefix("extra.")] = value
        elif key in Settings.model_fields and key != "extra":
            values[role][key] = value
        else:
            names = [*(known for known in Settings.model_fields if known != "extra"), "extra.NAME"]
            raise BadInput(f"the setting {name}: {unknown('key', key, names)}")
    return {role: _validated(role, values[role]) for role in ROLES}


def _validated(role: Role, values: dict[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"the setting {role}.{problem['loc'][0]}: {problem['msg']}") from None
