"""A record of figures as the lists and dictionaries that JSON has."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python


def as_plain(record: object) -> dict[str, Any]:
    """Not by pydantic alone, which refuses half a character in a key, and some keys are an agent's words."""
    data: dict[str, Any] = json.loads(json.dumps(record, default=_one_level))
    return data


def _one_level(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return to_jsonable_python(value)
