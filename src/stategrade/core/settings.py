"""Parse the settings that `--set OWNER.KEY=VALUE` gives, such as `agent.temperature` or `train.group_size`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ValidationError

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import parse_json

S = TypeVar("S", bound=BaseModel)


def split_settings(
    schema: type[S], owner: str, given: Mapping[str, object], *, context: str = ""
) -> tuple[S, dict[str, object]]:
    """Return the owner's settings, validated, and the remaining settings.

    A field that is a dictionary is filled one entry at a time, as in `judge.extra.top_k=5`. `context` starts the
    message about an unknown key.
    """
    nested = {key for key, field in schema.model_fields.items() if get_origin(field.annotation) is dict}
    values: dict[str, Any] = {}
    others: dict[str, object] = {}
    for name, value in given.items():
        prefix, _, key = name.partition(".")
        path = key.split(".")
        if prefix != owner:
            others[name] = value
        elif path[0] in nested and len(path) > 1 and all(path):
            _set_nested(name, values, path, value)
        elif key in schema.model_fields and key not in nested:
            values[key] = value
        else:
            keys = [f"{known}.NAME" if known in nested else known for known in schema.model_fields]
            raise BadInput(f"the setting {name}: {context}{describe_unknown('key', key, keys)}")
    try:
        return schema.model_validate(values), others
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInput(f"the setting {owner}.{problem['loc'][0]}: {problem['msg']}") from None


def _set_nested(name: str, values: dict[str, Any], path: list[str], value: object) -> None:
    """Set the entry at `path`, for the setting called `name`. Text that is JSON is read as JSON."""
    with suppress(ValueError):
        value = parse_json(value) if isinstance(value, str) else value
    for key in path[:-1]:
        inner = values.get(key, {})
        if not isinstance(inner, dict):
            raise BadInput(f"the setting {name}: {key} has been given a value that is not an object")
        values[key] = dict(inner)
        values = values[key]
    values[path[-1]] = value
