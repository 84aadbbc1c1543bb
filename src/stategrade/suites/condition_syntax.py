"""Reads the conditions that `values` may hold in place of a value, and paths such as `body.amount`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.errors import misspelling, unknown
from stategrade.grading.conditions import ABSENT, Condition, Test, parsed_json
from stategrade.grading.instants import seconds_of
from stategrade.grading.values import NUMBER, NUMERIC, canonical, member
from stategrade.suites.document import Plain, untyped
from stategrade.suites.values import column_value, json_value

OPERATORS = ("$any", "$contains", "$matches", "$in", "$between")
HOLDS_JSON: tuple[ColumnType, ...] = ("json", "unordered", "text", "any")


@dataclass(frozen=True, slots=True)
class StatedCondition:
    """A condition as a task file gives it."""

    column: str
    path: tuple[str, ...]
    written: Any

    def compiled(self, column_type: ColumnType, recorded: Callable[[Any], Any] = lambda value: value) -> Condition:
        """Raises ValueError. `recorded` spells a value of the column as its database does."""
        if self.path and self.written is None:
            test: Test | None = lambda value: value is None or value is ABSENT  # noqa: E731
        elif self.path:
            test = _json_test(self.written, ordered=column_type != "unordered")
        elif _operator(self.written):
            test = _test(self.written, column_type, lambda value: recorded(column_value(value, column_type)))
        else:
            inner = _json_test(self.written, ordered=column_type != "unordered")
            test = inner and (lambda cell: inner(parsed_json(cell)))
        return Condition(self.column, test, untyped(self.written), self.path)


def has_condition(value: Any) -> bool:
    """Return whether the value is a condition, or is JSON with one inside. Raises ValueError for a misspelt one."""
    if _operator(value):
        return True
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any([*map(has_condition, items)])


def _operator(value: Any) -> str | None:
    """Other keys that start with a dollar, such as `$ref`, are plain JSON."""
    if not isinstance(value, dict):
        return None
    if misspelt := misspelling([key for key in value if key.startswith("$")], OPERATORS, 0.75):
        raise ValueError(unknown("condition", misspelt[0], OPERATORS))
    named = [key for key in value if key in OPERATORS]
    if named and len(value) > 1:
        raise ValueError(f"{named[0]} has to be the only key of its condition")
    return named[0] if named else None


def _test(written: dict[str, Any], column_type: ColumnType | None, typed: Callable[[Any], Any]) -> Test | None:
    """`column_type` is None for a field inside JSON."""
    ((operator, operand),) = written.items()
    match operator:
        case "$any" if untyped(operand) is True:
            return None
        case "$any":
            raise ValueError("write {$any: true}, or else give the value")
        case "$contains" | "$matches" if column_type in (*NUMERIC, "boolean", "bytes"):
            raise ValueError(f"{operator} is for text, and this column is of the type {column_type}")
        case "$contains" | "$matches" if not isinstance(operand, str) or not operand:
            raise ValueError(f"{operator} takes some text; put it in quotes")
        case "$contains" | "$matches":
            return _text_test(operand if operator == "$matches" else re.escape(operand), column_type)
        case "$in" if isinstance(operand, list) and operand and not has_condition(operand):
            form = _json_form if column_type is None else lambda value: canonical(value, column_type)
            allowed = {form(typed(choice)) for choice in operand}
            return lambda value: form(value) in allowed
        case "$in":
            raise ValueError("$in takes a list of plain values, as in {$in: [open, hold]}")
    if not isinstance(operand, list) or len(operand) != 2 or not all(isinstance(end, str) for end in operand):
        raise ValueError("$between takes the lowest and the highest value, as in {$between: [10, 20]}")
    return _range_test(operand, column_type)


def _text_test(pattern: str, column_type: ColumnType | None) -> Test:
    try:
        search = re.compile(pattern).search
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    if column_type in ("json", "unordered"):
        raise ValueError("this column holds JSON; name a field inside it, as in body.note")
    return lambda value: isinstance(value, str) and search(value) is not None


def _range_test(ends: list[str], column_type: ColumnType | None) -> Test:
    def number(value: Any) -> Decimal | None:
        form = _json_form(value) if column_type is None else canonical(value, "number")
        return form if isinstance(form, Decimal) else None

    numbers = sum(bool(NUMBER.fullmatch(end)) for end in ends)
    measure = number if numbers and column_type not in ("instant", "date") else seconds_of
    low, high = (measure(json_value(Plain(end))) for end in ends)
    if low is None or high is None or numbers == 1 or column_type in ("boolean", "bytes", "json", "unordered"):
        raise ValueError("$between is for numbers, dates and instants, and both its ends have to be of one kind")
    if low > high:
        raise ValueError("$between takes the lowest value first")
    return lambda value: (found := measure(value)) is not None and low <= found <= high


def _json_test(written: Any, *, ordered: bool) -> Test | None:
    if _operator(written):
        return _test(written, None, json_value)
    if not has_condition(written):
        wanted = member(json_value(written), ordered=ordered)
        return lambda value: value is not ABSENT and member(value, ordered=ordered) == wanted
    if isinstance(written, list) and not ordered:
        raise ValueError("a condition has no place of its own in a list that is `unordered`")
    tests = {key: _json_test(item, ordered=ordered) for key, item in _items(written).items()}

    def test(value: Any) -> bool:
        if type(value) is not type(written) or (items := _items(value)).keys() - tests.keys():
            return False
        return all(inner is None or inner(items.get(key, ABSENT)) for key, inner in tests.items())

    return test


def _items(container: dict[str, Any] | list[Any]) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _json_form(value: Any) -> Any:
    return value if value is ABSENT else member(value)
