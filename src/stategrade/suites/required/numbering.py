"""Finds the numbers that rows get in turn, such as INV-7 and INV-8, since work in another order swaps them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from stategrade.core.changes import Schema, Table
from stategrade.core.names import is_serial_name
from stategrade.grading.conditions import Test
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, linking_columns, open_cells

_DIGITS = re.compile(r"\d+")
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")


def doubt_numbering(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Mark the numbers that a tool hands out."""
    numbered: dict[tuple[str, str, str], list[RequiredRow]] = defaultdict(list)
    for table, row, column, value in open_cells(schema, rows):
        may_be_serial = _is_unique(table, column, value) or (row.before is None and is_serial_name(column))
        is_own = may_be_serial and column not in table.generated | linking_columns(table)
        is_number = is_own and _DIGITS.search(str(value))
        if is_number and context.play and not context.play.supplies(table.name, column, value):
            numbered[table.name, column, _DIGITS.sub("", str(value))].append(row)
    for (name, column, pattern), its_rows in numbered.items():
        advice = (
            f"a tool numbers {name}.{column}, and this attempt's rows got other numbers than the solution's. If the "
            f"numbers mean nothing, add `generated: [{name}.{column}]` to suite.yaml"
        )
        values = [row.value(column) for row in its_rows]
        if _is_unique(schema[name], column, values[0]):
            doubt = Doubt(advice, _is_numbered_like(pattern))
        elif are_in_turn(values):
            doubt = Doubt(advice, values.__contains__)
        else:
            continue
        for row in its_rows:
            row.doubts[column] = doubt


def are_in_turn(values: Sequence[Any]) -> bool:
    """Return whether there are several values, and their numbers follow one another."""
    numbers = sorted(int(found[1]) for value in values if (found := _LAST_NUMBER.search(str(value))))
    return len(numbers) > 1 and numbers == [*range(numbers[0], numbers[0] + len(values))]


def _is_unique(table: Table, column: str, value: Any) -> bool:
    return column in table.coded or (column in table.key and len(table.key) > 1 and type(value) is int)


def _is_numbered_like(pattern: str) -> Test:
    return lambda value: value is not None and _DIGITS.sub("", str(value)) == pattern
