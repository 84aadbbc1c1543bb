"""When two values of a column are the same."""

import json
import math
from collections import Counter
from collections.abc import Hashable
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType


def canonical(value: Any, column_type: ColumnType) -> Hashable:
    """A form that is equal exactly when the values are. What does not fit its column's type compares as it is."""
    if column_type in ("integer", "number", "boolean") and isinstance(value, bool):
        value = int(value)
    if not isinstance(value, str):
        return _structure(value, ordered=column_type != "unordered")
    try:
        match column_type:
            case "integer" | "number" | "float32" if Decimal(value).is_finite():
                return Decimal(value)
            case "boolean" if value.lower() in ("true", "false"):
                return Decimal(value.lower() == "true")
            case "instant" | "date":
                moment = datetime.fromisoformat(value)
                return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
            case "json" | "unordered":
                parsed = json.loads(value)
                # A JSON null or string is neither SQL's null nor text that is not JSON.
                if parsed is None or isinstance(parsed, str):
                    return ("json", parsed)
                return _structure(parsed, ordered=column_type == "json")
    except (ValueError, InvalidOperation, RecursionError):
        pass
    return value


def _structure(value: Any, *, ordered: bool) -> Hashable:
    match value:
        case None | str():
            return value
        case bool():
            return ("boolean", value)
        case int():
            return Decimal(value)
        case float():
            return _without_noise(value)
        case dict():
            return ("object", frozenset((key, _structure(item, ordered=ordered)) for key, item in value.items()))
        case list():
            items = [_structure(item, ordered=ordered) for item in value]
            return ("list", tuple(items) if ordered else frozenset(Counter(items).items()))
    raise TypeError(f"{value!r} is not a JSON value")


def _without_noise(value: float) -> Hashable:
    # Float sums depend on their order, and the order of writes must not count.
    if not math.isfinite(value):
        return ("float", repr(value))
    return Decimal(int(value)) if value.is_integer() else Decimal(f"{round(value, 9):.15g}")
