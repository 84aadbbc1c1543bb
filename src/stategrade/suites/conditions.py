"""Read the conditions that `values` may hold instead of a value, such as `{$between: [10, 20]}`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.errors import describe_unknown, find_misspelling
from stategrade.core.io.yaml_files import Unquoted, infer_types
from stategrade.grading.conditions import ABSENT, Condition, Predicate, parse_json_cell
from stategrade.grading.values import NUMBER, NUMERIC_TYPES, canonicalize, canonicalize_json_member, parse_instant
from stategrade.suites.values import coerce_column_value, coerce_json_value

_OPERATORS = ("$any", "$contains", "$matches", "$in", "$between")
HOLDS_JSON: tuple[ColumnType, ...] = ("json", "unordered", "text", "any")


@dataclass(frozen=True, slots=True)
class StatedCondition:
    """Holds a condition as the task file gives it. `path` leads to a field inside JSON."""

    column: str
    path: tuple[str, ...]
    written: Any

    def compile(self, column_type: ColumnType, to_stored: Callable[[Any], Any] = lambda value: value) -> Condition:
        """Return the condition to grade with. Raise ValueError if it is malformed.

        `to_stored` converts a value of the column to the form in which its database stores it.
        """
        if self.path and self.written is None:
            test: Predicate | None = lambda value: value is None or value is ABSENT  # noqa: E731
        elif self.path:
            test = _build_json_test(self.written, ordered=column_type != "unordered")
        elif _get_operator(self.written):
            test = _build_test(
                self.written, column_type, lambda value: to_stored(coerce_column_value(value, column_type))
            )
        else:
            inner = _build_json_test(self.written, ordered=column_type != "unordered")
            test = inner and (lambda cell: inner(parse_json_cell(cell)))
        return Condition(self.column, test, infer_types(self.written), self.path)


def has_condition(value: Any) -> bool:
    """Return whether the value is a condition, or JSON that contains one. Raise ValueError for a misspelled one."""
    if _get_operator(value):
        return True
    items = _to_dict(value).values() if isinstance(value, dict | list) else ()
    return any([*map(has_condition, items)])  # a list, so that every item is checked for misspellings


def _get_operator(value: Any) -> str | None:
    """Return the condition's operator, or None for a plain value. Other keys with a `$`, such as `$ref`, are plain."""
    if not isinstance(value, dict):
        return None
    if misspelled := find_misspelling([key for key in value if key.startswith("$")], _OPERATORS, 0.75):
        raise ValueError(describe_unknown("condition", misspelled[0], _OPERATORS))
    named = [key for key in value if key in _OPERATORS]
    if named and len(value) > 1:
        raise ValueError(f"{named[0]} has to be the only key of its condition")
    return named[0] if named else None


def _build_test(
    written: dict[str, Any], column_type: ColumnType | None, coerce: Callable[[Any], Any]
) -> Predicate | None:
    """Return the test for an operator, or None for `$any`. `column_type` is None for a field inside JSON."""
    ((operator, operand),) = written.items()
    match operator:
        case "$any" if infer_types(operand) is True:
            return None
        case "$any":
            raise ValueError("write {$any: true}, or else give the value")
        case "$contains" | "$matches" if column_type in (*NUMERIC_TYPES, "boolean", "bytes"):
            raise ValueError(f"{operator} is for text, and this column is of the type {column_type}")
        case "$contains" | "$matches" if not isinstance(operand, str) or not operand:
            raise ValueError(f"{operator} takes some text; put it in quotes")
        case "$contains" | "$matches":
            return _build_text_test(operand if operator == "$matches" else re.escape(operand), column_type)
        case "$in" if isinstance(operand, list) and operand and not has_condition(operand):
            form = _normalize_json if column_type is None else lambda value: canonicalize(value, column_type)
            allowed = {form(coerce(choice)) for choice in operand}
            return lambda value: form(value) in allowed
        case "$in":
            raise ValueError("$in takes a list of plain values, as in {$in: [open, hold]}")
    if not isinstance(operand, list) or len(operand) != 2 or not all(isinstance(end, str) for end in operand):
        raise ValueError("$between takes the lowest and the highest value, as in {$between: [10, 20]}")
    return _build_range_test(operand, column_type)


def _build_text_test(pattern: str, column_type: ColumnType | None) -> Predicate:
    try:
        search = re.compile(pattern).search
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if column_type in ("json", "unordered"):
        raise ValueError("this column holds JSON; name a field inside it, as in body.note")
    return lambda value: isinstance(value, str) and search(value) is not None


def _build_range_test(ends: list[str], column_type: ColumnType | None) -> Predicate:
    def number(value: Any) -> Decimal | None:
        form = _normalize_json(value) if column_type is None else canonicalize(value, "number")
        return form if isinstance(form, Decimal) else None

    numbers = sum(bool(NUMBER.fullmatch(end)) for end in ends)
    measure = number if numbers and column_type not in ("instant", "date") else parse_instant
    low, high = (measure(coerce_json_value(Unquoted(end))) for end in ends)
    if low is None or high is None or numbers == 1 or column_type in ("boolean", "bytes", "json", "unordered"):
        raise ValueError("$between is for numbers, dates and instants, and both its ends have to be of one kind")
    if low > high:
        raise ValueError("$between takes the lowest value first")
    return lambda value: (found := measure(value)) is not None and low <= found <= high


def _build_json_test(written: Any, *, ordered: bool) -> Predicate | None:
    """Return the test for a JSON value that may contain conditions at any depth."""
    if _get_operator(written):
        return _build_test(written, None, coerce_json_value)
    if not has_condition(written):
        wanted = canonicalize_json_member(coerce_json_value(written), ordered=ordered)
        return lambda value: value is not ABSENT and canonicalize_json_member(value, ordered=ordered) == wanted
    if isinstance(written, list) and not ordered:
        raise ValueError("an item of an `unordered` list cannot be a condition, since it has no fixed position")
    tests = {key: _build_json_test(item, ordered=ordered) for key, item in _to_dict(written).items()}

    def test(value: Any) -> bool:
        if type(value) is not type(written) or (items := _to_dict(value)).keys() - tests.keys():
            return False
        return all(inner is None or inner(items.get(key, ABSENT)) for key, inner in tests.items())

    return test


def _to_dict(container: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _normalize_json(value: Any) -> Any:
    return value if value is ABSENT else canonicalize_json_member(value)
