"""Look inside JSON values: name the paths at which two differ, and take out the keys of new rows."""

import json
from collections.abc import Callable
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.limits import MAX_ARGUMENTS_DEPTH, exceeds_depth
from stategrade.core.secrets import rate_field_name
from stategrade.grading.conditions import ABSENT, parse_json_cell
from stategrade.grading.values import canonicalize_json_member

_MOST_PARTS = 3  # if more members of an object or a list differ, it is reported whole

Difference = tuple[str, Any, Any]  # a path such as address.lines[1], and the two values there


def parse_document(cell: Any, column_type: ColumnType) -> Any:
    """Return a cell's object or list, if that is compared in order and is not too deep. Otherwise return `ABSENT`."""
    is_text = isinstance(cell, str) and column_type in ("json", "text") and cell[:1] in ("{", "[")
    parsed = parse_json_cell(cell) if is_text else cell
    is_document = isinstance(parsed, dict | list) and not exceeds_depth(parsed, MAX_ARGUMENTS_DEPTH)
    is_bytes = isinstance(cell, dict) and cell.keys() == {"hex"} and column_type != "json"
    return parsed if is_document and not is_bytes and column_type != "unordered" else ABSENT


def find_differences(column: str, expected: Any, actual: Any) -> list[Difference]:
    """Return the innermost parts in which two documents differ, or an empty list if only the whole can be named."""
    if ABSENT in (expected, actual) or rate_field_name(column):
        return []
    if canonicalize_json_member(expected, ordered=False) == canonicalize_json_member(actual, ordered=False):
        return []  # reports then suggest `unordered` for the column
    found = _descend(column, expected, actual)
    return [*map(tuple, json.loads(json.dumps(found, default=str)))]


def _descend(path: str, expected: Any, actual: Any) -> list[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if any(expected.get(name) is actual.get(name) is None for name in expected.keys() ^ actual.keys()):
            return []  # null and absent would look the same
        # Masking knows a secret by its name, or by a label beside `value`, so these stay with their object.
        members = {
            f"{path}.{name}": (expected.get(name), actual.get(name), name == "value" or rate_field_name(name))
            for name in expected | actual
        }
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        members = {f"{path}[{n}]": (*pair, False) for n, pair in enumerate(zip(expected, actual, strict=True))}
    else:
        return []
    differing = {
        at: member
        for at, member in members.items()
        if canonicalize_json_member(member[0]) != canonicalize_json_member(member[1])
    }
    if len(differing) > _MOST_PARTS or any(may_be_secret for *_, may_be_secret in differing.values()):
        return []
    return [found for at, (*pair, _) in differing.items() for found in _descend(at, *pair) or [(at, pair[0], pair[1])]]


def replace_texts(path: str, value: Any, replace: Callable[[str, str], str]) -> Any:
    """Return a document with each text replaced by what `replace` makes of its path and itself."""
    if isinstance(value, dict):
        return {name: replace_texts(f"{path}.{name}", item, replace) for name, item in value.items()}
    if isinstance(value, list):
        return [replace_texts(f"{path}[{n}]", item, replace) for n, item in enumerate(value)]
    return replace(path, value) if isinstance(value, str) else value
