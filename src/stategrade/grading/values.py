"""When two values of a column are the same."""

import json
import math
import re
from collections import Counter
from collections.abc import Hashable
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.grading.instants import DATE_AND_TIME, seconds_of
from stategrade.grading.numbers import without_float32_noise, without_noise

NUMERIC: tuple[ColumnType, ...] = ("integer", "number", "float32")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?", re.ASCII)


def canonical(value: Any, column_type: ColumnType) -> Hashable:
    """Return a form that is equal exactly when the values are. What does not fit its column's type stays as it is."""
    match column_type, value:
        case "integer" | "number" | "float32" | "boolean", bool():
            return Decimal(value)
        case "float32", float() if math.isfinite(value):
            return without_float32_noise(value)
        case "integer" | "number" | "float32", str() if NUMBER.fullmatch(value):
            return Decimal(value)
        case "instant" | "date", _ if (seconds := seconds_of(value)) is not None:
            return ("instant", seconds)
        case "time", str() if (seconds := seconds_of(f"1970-01-01T{'0' * (value[1:2] == ':')}{value}")) is not None:
            return ("time", seconds)
        case "json" | "unordered", str():
            return _json(value, ordered=column_type == "json")
        # SQLite has no type for instants or JSON, so ORMs declare both as text.
        case "text", str() if value[:1] in ("{", "["):
            return _json(value, ordered=True)
        case "text", str() if DATE_AND_TIME.fullmatch(value):
            return canonical(value, "instant")
    return structure(value, ordered=column_type != "unordered")


def parse_exactly(text: str) -> Any:
    """Parse JSON without losing a digit. A number is a float only if that is how a float would be written."""

    def number(literal: str) -> float | Decimal:
        exact = Decimal(literal)
        return float(literal) if Decimal(repr(float(literal))) == exact else exact

    try:
        return json.loads(text, parse_float=number)
    except (InvalidOperation, RecursionError):
        raise ValueError("this JSON cannot be read") from None


def _json(text: str, *, ordered: bool) -> Hashable:
    try:
        parsed = parse_exactly(text)
        # A JSON null or string is neither SQL's null nor text that is not JSON.
        return ("json", parsed) if parsed is None or isinstance(parsed, str) else structure(parsed, ordered=ordered)
    except (ValueError, RecursionError):
        return text


def structure(value: Any, *, ordered: bool = True) -> Hashable:
    """Return the canonical form of a parsed JSON value."""
    match value:
        case None | str():
            return value
        case bool():
            return ("boolean", value)
        case int() | Decimal():
            return Decimal(value)
        case float():
            return without_noise(value) if math.isfinite(value) else ("float", repr(value))
        case dict():
            return ("object", frozenset((key, member(item, ordered=ordered)) for key, item in value.items()))
        case list():
            items = [member(item, ordered=ordered) for item in value]
            return ("list", tuple(items) if ordered else frozenset(Counter(items).items()))
    raise TypeError(f"{value!r} is not a JSON value")


def member(value: Any, *, ordered: bool = True) -> Hashable:
    """Return the canonical form of a value inside JSON, which has no type for instants."""
    if isinstance(value, str) and DATE_AND_TIME.fullmatch(value):
        return canonical(value, "instant")
    return structure(value, ordered=ordered)
