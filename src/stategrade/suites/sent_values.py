"""Compare the values in a request or a mail, whose types depend on how they happened to be encoded."""

import json
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from email.utils import getaddresses
from itertools import product
from typing import Any

from stategrade.core.io.yaml_files import Unquoted, infer_types
from stategrade.grading.conditions import ABSENT, Condition
from stategrade.grading.values import canonicalize_json_member
from stategrade.sandbox.services.bodies import format_addresses, format_file_names
from stategrade.suites.conditions import StatedCondition, has_condition

FieldPath = tuple[str, ...]  # a column, and the names that lead to a field inside it

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)  # 007 and +15550100 are codes, and not numbers


def is_same_sent(wanted: Any, sent: Any) -> bool:
    """Return whether a value was sent. A form has only text, so 1500 equals "1500", but "1.10" is not "1.1"."""
    if isinstance(wanted, dict) and isinstance(sent, dict):
        return wanted.keys() == sent.keys() and all(is_same_sent(item, sent[key]) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(sent, list):
        return len(wanted) == len(sent) and all(map(is_same_sent, wanted, sent))
    if sent is ABSENT:
        return False
    if isinstance(wanted, str) and not isinstance(wanted, Unquoted) and isinstance(sent, str):
        return canonicalize_json_member(wanted) == canonicalize_json_member(sent)
    return canonicalize_json_member(_parse_scalar(wanted)) == canonicalize_json_member(_parse_scalar(sent))


def iter_sent_fields(path: FieldPath, value: Any) -> Iterator[tuple[FieldPath, Any]]:
    """Yield each scalar in a value, except nulls, with its path."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from iter_sent_fields((*path, str(key)), item)
    elif value is not None:
        yield path, value


def must_be_sent(path: FieldPath, value: Any) -> Condition:
    shown = str(value) if isinstance(value, str) else value
    return Condition(path[0], lambda sent: is_same_sent(value, sent), shown, path[1:])


def allow_any_order(path: FieldPath, wanted: Any, conditions: Sequence[Condition]) -> list[Condition]:
    """Join the conditions at and below a path into one that holds whatever the order of the lists there."""
    column, inner = path[0], path[1:]
    own = [c for c in conditions if (c.column, *c.path)[: len(path)] == path]
    relative = [replace(c, path=c.path[len(inner) :]) for c in own]

    def holds(sent: Any) -> bool:
        row = {column: _reorder(sent, wanted)}
        return all(condition.holds(row) for condition in relative)

    return [*(c for c in conditions if c not in own), Condition(column, holds, infer_types(wanted), inner)]


def _reorder(sent: Any, wanted: Any) -> Any:
    """Move each item of a list to the position of the wanted item that it is most like, at any depth."""
    if isinstance(sent, dict) and isinstance(wanted, dict):
        return {key: _reorder(item, wanted.get(key)) for key, item in sent.items()}
    if not (isinstance(sent, list) and isinstance(wanted, list) and len(sent) == len(wanted)):
        return sent
    have, want = ([*map(_collect_leaves, items)] for items in (sent, wanted))
    pairs = sorted(product(range(len(sent)), repeat=2), key=lambda p: len(want[p[0]] ^ have[p[1]]))
    sources: dict[int, int] = {}
    taken: set[int] = set()
    for position, source in pairs:
        if position not in sources and source not in taken:
            sources[position] = source
            taken.add(source)
    return [_reorder(sent[sources[position]], item) for position, item in enumerate(wanted)]


def _collect_leaves(value: Any) -> set[Hashable]:
    """Return the scalars in a value, each with its path without the positions in lists."""
    return {
        (tuple(name for name in path if not name.isdecimal()), _parse_scalar(leaf))
        for path, leaf in iter_sent_fields((), value)
    }


def compile_sent_condition(stated: StatedCondition) -> Condition:
    """Return the condition for one entry of `values`. Raise ValueError if it is malformed."""
    written = _normalize_written(stated.column, stated.written)
    # A path makes `compile` read the value as JSON, as it must be read here for a whole column too.
    strict = replace(stated, written=written, path=("field",)).compile("any")
    if (test := strict.test) is None:
        return replace(strict, path=stated.path)
    choices = written["$in"] if isinstance(written, dict) and "$in" in written else [written]
    allowed = [choice for choice in choices if not has_condition(choice)]

    def holds(sent: Any) -> bool:
        return any(is_same_sent(choice, sent) for choice in allowed) or any(map(test, _list_spellings(sent)))

    return replace(strict, test=holds, path=stated.path)


def _normalize_written(column: str, written: Any) -> Any:
    """Write a method, addresses or the names of attachments as a row has them."""
    if column == "attachments" and isinstance(written, list) and not has_condition(written):
        return format_file_names(map(str, written)) or None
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
