"""The required rows of one end state, while they are being worked out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Span
from stategrade.core.changes import Change, Row, Schema, Table
from stategrade.core.errors import BadInput
from stategrade.grading.conditions import Condition, ConditionalChange, Test
from stategrade.grading.values import canonical
from stategrade.suites.required.patterns import ClockTime, TimesInside


class BrokenSolution(BadInput):
    """The task is well formed, and its solution cannot be played or does not show what is required."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """A value that may be required or not. An attempt whose verdict depends on it is an error of the task."""

    advice: str
    test: Test | None = None  # what else may be right; None for anything
    parent: "RequiredRow | None" = None  # a new row whose key the value may be
    is_likely: bool = False  # that it is that row's key


@dataclass(eq=False, slots=True)
class RequiredRow:
    table: str
    before: Row | None
    after: Row | None
    place: str
    stated: frozenset[str] | None = None  # the columns that `expect` gives; None where only a solution wrote the row
    conditions: list[Condition] = field(default_factory=list)
    doubts: dict[str, Doubt] = field(default_factory=dict)  # by column
    times: dict[str, ClockTime | TimesInside] = field(default_factory=dict)
    is_moved: bool = False  # by an `update` of its key

    def is_left_out(self, column: str) -> bool:
        return self.before is None and self.stated is not None and column not in self.stated

    def is_stated(self, column: str) -> bool:
        return column in (self.stated or ())

    def is_settled(self, column: str) -> bool:
        """Return whether something other than its plain value already decides the column."""
        return column in self.times or column in self.doubts or any(c.column == column for c in self.conditions)

    def value(self, column: str) -> Any:
        return (self.after or {}).get(column)

    def conditions_during(self, span: Span) -> list[Condition]:
        return [*self.conditions, *(time.condition(column, span) for column, time in self.times.items())]

    def as_change(self, table: Table, conditions: Iterable[Condition] | None = None) -> ConditionalChange:
        key = table.key_of(self.before or self.after or {})
        tests = tuple(self.conditions if conditions is None else conditions)
        return ConditionalChange(self.table, key, self.before, self.after, tests)


def rows_of(changes: Iterable[Change], place: str) -> list[RequiredRow]:
    return [RequiredRow(change.table, change.before, change.after, place) for change in changes]


def open_cells(schema: Schema, rows: Iterable[RequiredRow]) -> Iterator[tuple[Table, RequiredRow, str, Any]]:
    """Yield the graded cells that get a value, and that nothing has settled yet."""
    for row in rows:
        table = schema[row.table]
        if is_graded(table, row):
            for column, value in (row.after or {}).items():
                is_written = row.before is None or value != row.before.get(column)
                if is_written and column not in table.ignored and not row.is_settled(column):
                    yield table, row, column, value


def is_graded(table: Table, row: RequiredRow) -> bool:
    return table.graded and not (table.append_only and row.before is None)


def linking_columns(table: Table) -> set[str]:
    return {column for key in table.foreign_keys for column in key.columns}


def equal_to(table: Table, column: str, value: Any) -> Condition:
    column_type = table.columns[column]
    wanted = canonical(value, column_type)
    return Condition(column, lambda other: canonical(other, column_type) == wanted, value)


def is_set(column: str) -> Condition:
    return Condition(column, lambda value: value is not None, "any value but null")
