"""Compare the values in a request or a mail, whose types depend on how they happened to be encoded."""

import json
import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from decimal import Decimal
from email.utils import getaddresses
from typing import Any

from stategrade.grading.conditions import ABSENT, Condition
from stategrade.grading.values import canonicalize_json_member
from stategrade.sandbox.services.bodies import format_addresses
from stategrade.suites.conditions import StatedCondition, has_condition

FieldPath = tuple[str, ...]  # a column, and the names that lead to a field inside it

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)  # 007 and +15550100 are codes, and not numbers


def normalize_sent(value: Any) -> Hashable:
    """Return a form that is equal for 1500 and "1500", and for true and "True". A form has only text."""
    if isinstance(value, dict):
        return frozenset((key, normalize_sent(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(normalize_sent, value))
    return value if value is ABSENT else canonicalize_json_member(_parse_scalar(value))


def iter_sent_fields(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each scalar in a value, except nulls, with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_sent_fields((*path, str(key)), item)
    elif value is not None:
        yield path, value


def must_be_sent(path: FieldPath, value: Any) -> Condition:
    wanted = normalize_sent(value)
    return Condition(path[0], lambda sent: normalize_sent(sent) == wanted, value, path[1:])


def compile_sent_condition(stated: StatedCondition) -> Condition:
    """Return the condition for one entry of `values`. Raise ValueError if it is malformed."""
    written = _normalize_written(stated.column, stated.written)
    # A path makes `compile` read the value as JSON, as it must be read here for a whole column too.
    strict = replace(stated, written=written, path=("field",)).compile("any")
    if (test := strict.test) is None:
        return replace(strict, path=stated.path)
    choices = written["$in"] if isinstance(written, dict) and "$in" in written else [written]
    allowed = {normalize_sent(choice) for choice in choices if not has_condition(choice)}

    def holds(sent: Any) -> bool:
        return normalize_sent(sent) in allowed or any(map(test, _list_spellings(sent)))

    return replace(strict, test=holds, path=stated.path)


def _normalize_written(column: str, written: Any) -> Any:
    """Write a method or addresses as a row has them."""
    if isinstance(written, dict) and column in ("method", "from", "to"):
        if isinstance(choices := written.get("$in"), list):
            return {"$in": [_normalize_written(column, choice) for choice in choices]}
        if isinstance(part := written.get("$contains"), str) and column != "method":
            return {"$contains": part.lower()}
    elif column == "method" and isinstance(written, str):
        return written.upper()
    elif column in ("from", "to") and written is not None and not has_condition(written):
        listed = written if isinstance(written, list) else [written]
        return format_addresses(address for _, address in getaddresses([*map(str, listed)])) or written
    return written.strip() if column == "body" and isinstance(written, str) and "\n" in written else written


def _list_spellings(sent: Any) -> list[Any]:
    if sent is ABSENT or sent is None:
        return [sent]
    return [sent, _parse_scalars(sent), sent if isinstance(sent, str) else json.dumps(sent, ensure_ascii=False)]


def _parse_scalars(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _parse_scalars(item) for key, item in value.items()}
    return [*map(_parse_scalars, value)] if isinstance(value, list) else _parse_scalar(value)


def _parse_scalar(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lower() in ("true", "false"):
        return value.lower() == "true"
    return Decimal(value) if _NUMBER.fullmatch(value) else str(value)
