"""Define `RequiredRow`, the record that each step of this package refines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import TimeSpan
from stategrade.core.changes import Change, Row, Schema, Table
from stategrade.core.errors import BadInput
from stategrade.grading.conditions import Condition, ConditionalChange, Predicate
from stategrade.grading.values import canonicalize
from stategrade.suites.required.times import ClockTime, TimesInside


class BrokenSolution(BadInput):
    """Raised when a task is well formed, but its solution cannot be played or does not show what is required."""


@dataclass(frozen=True, slots=True)
class Doubt:
    """Marks a cell for which the task does not say whether another value is correct.

    An attempt whose verdict depends on a doubt is an error of the task.
    """

    advice: str  # tells the task's author how to remove the doubt
    test: Predicate | None = None  # accepts the other values that may be correct; None accepts all
    parent: "RequiredRow | None" = None  # the new row that the value may link to
    is_likely: bool = False  # whether the link to `parent` is likely
    condition: Condition | None = None  # in place of `test`: one more condition, of which it is unknown if it applies


@dataclass(eq=False, slots=True)
class RequiredRow:
    """Describes one row that an attempt must insert (no `before`), update, or delete (no `after`)."""

    table: str
    before: Row | None
    after: Row | None
    place: str  # the file and line that require the row
    stated: frozenset[str] | None = None  # the columns that `expect` gives; None if the row is not from `expect`
    conditions: list[Condition] = field(default_factory=list)
    doubts: dict[str, Doubt] = field(default_factory=dict)  # by column
    times: dict[str, ClockTime | TimesInside] = field(default_factory=dict)
    is_moved: bool = False  # an `update` changes its key, which counts as a delete and an insert
    literals: dict[tuple[str, ...], Any] = field(default_factory=dict)  # for a service: the plain values in `expect`

    def is_left_out(self, column: str) -> bool:
        """Return whether the row is an insert in `expect` that does not give this column."""
        return self.before is None and self.stated is not None and column not in self.stated

    def is_stated(self, column: str) -> bool:
        """Return whether `expect` gives this column."""
        return column in (self.stated or ())

    def is_decided(self, column: str) -> bool:
        """Return whether a step has already given the column a condition, a time or a doubt."""
        return column in self.times or column in self.doubts or any(c.column == column for c in self.conditions)

    def value(self, column: str) -> Any:
        return (self.after or {}).get(column)

    def build_conditions(self, span: TimeSpan) -> list[Condition]:
        """Return the conditions, including the time windows for an attempt that ran during `span`."""
        return [*self.conditions, *(time.condition(column, span) for column, time in self.times.items())]

    def to_change(self, table: Table, conditions: Iterable[Condition] | None = None) -> ConditionalChange:
        key = table.extract_key(self.before or self.after or {})
        tests = tuple(self.conditions if conditions is None else conditions)
        return ConditionalChange(self.table, key, self.before, self.after, tests)


def to_required_rows(changes: Iterable[Change], place: str) -> list[RequiredRow]:
    """Return the rows that repeat the changes. A service's row gets its key, which is not among its values."""
    return [
        RequiredRow(c.table, c.before, c.after and (c.after if c.before else c.after | c.key), place) for c in changes
    ]


def iter_undecided_cells(schema: Schema, rows: Iterable[RequiredRow]) -> Iterator[tuple[Table, RequiredRow, str, Any]]:
    """Yield the table, row, column and value of each graded cell that is written and not yet decided.

    The rows of services are left to `sent.py`.
    """
    for row in rows:
        table = schema[row.table]
        if is_graded(table, row) and not table.is_service:
            for column, value in (row.after or {}).items():
                is_written = row.before is None or value != row.before.get(column)
                if is_written and column not in table.ignored and not row.is_decided(column):
                    yield table, row, column, value


def is_graded(table: Table, row: RequiredRow) -> bool:
    return table.graded and not (table.append_only and row.before is None)


def get_link_columns(table: Table) -> set[str]:
    """Return the columns that are part of a foreign key."""
    return {column for key in table.foreign_keys for column in key.columns}


def must_equal(table: Table, column: str, value: Any) -> Condition:
    column_type = table.columns[column]
    wanted = canonicalize(value, column_type)
    return Condition(column, lambda other: canonicalize(other, column_type) == wanted, value)


def must_be_set(column: str) -> Condition:
    return Condition(column, lambda value: value is not None, "any value but null")
