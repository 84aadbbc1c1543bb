"""Decide which keys of new rows an attempt must match exactly.

A key may be renamed if the database assigns it, or if it is only a label in `expect`. "Keys" in docs/grading.md lists
the rules.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from stategrade.core.changes import Schema, Table
from stategrade.core.column_names import is_serial_name, to_snake_case
from stategrade.grading.conditions import Condition, Predicate
from stategrade.grading.graph import LONG_KEY, applies_to
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, get_link_columns, iter_undecided_cells, must_equal
from stategrade.suites.required.solution import Play, iter_written_cells
from stategrade.suites.table_names import list_singulars

_SKIPPED_NUMBERS = 20  # inserts that were rolled back or deleted may have used up this many keys
_DISTINCTIVE_LENGTH = 3  # characters; a shorter key may equal an argument by chance
_DIGITS = re.compile(r"\d+")
_LAST_NUMBER = re.compile(r"(\d{1,18})\D*$")


def decide_keys(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Schema:
    """Add conditions and doubts to the keys that may not be renamed freely. Return the schema to grade with."""
    tables = dict(schema)
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        is_listed = column in table.generated - table.assignable
        if is_listed and len(str(value)) >= LONG_KEY and context.said.has(value) and column in table.key:
            row.conditions.append(must_equal(table, column, value))  # the user names it, so it has a meaning
    for key_column in _find_key_columns(schema, rows, context):
        key_column.decide()
        table, column = tables[key_column.table.name], key_column.column
        if all(row in key_column.certain for row in key_column.rows):
            for row in key_column.rows:
                row.conditions = [condition for condition in row.conditions if condition.column != column]
            tables[table.name] = replace(table, generated=table.generated - {column})
        else:
            tables[table.name] = replace(table, generated=table.generated | {column})
    return tables


def require_literal_keys(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Add a condition to each key in `expect` that cannot be a label, so that the solution must match it."""
    for key_column in _find_key_columns(schema, rows, context):
        for row in key_column.rows:
            if (
                key_column.column in key_column.table.assignable
                and row.is_stated(key_column.column)
                and key_column.is_meant_literally(row)
            ):
                row.conditions.append(must_equal(key_column.table, key_column.column, row.value(key_column.column)))


def _find_key_columns(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Iterator["_KeyColumn"]:
    found = defaultdict(list)
    for table, row, column, value in iter_undecided_cells(schema, rows):
        is_own_key = (column,) == table.key and column not in table.generated and column not in get_link_columns(table)
        if value is not None and (column in table.assignable or is_own_key):
            found[table.name, column].append(row)
    return (_KeyColumn(schema, rows, name, column, own, context) for (name, column), own in found.items())


class _KeyColumn:
    """Decides the values that one end state gives to one key column."""

    def __init__(
        self,
        schema: Schema,
        all_rows: Sequence[RequiredRow],
        table: str,
        column: str,
        rows: list[RequiredRow],
        context: TaskContext,
    ) -> None:
        self.table, self.column, self.rows = schema[table], column, rows
        self.certain: set[RequiredRow] = set()  # the rows that must have exactly their key, without a doubt
        self._schema, self._all_rows, self._context = schema, all_rows, context
        self._name = f"{table}.{column}"
        self._new_row_count = sum(row.table == table and row.before is None for row in all_rows)

    def decide(self) -> None:
        if (play := self._context.play) is None:
            for row in self.rows:
                if row.is_stated(self.column) or self.column not in self.table.assignable:
                    self._decide_stated(row)
            return
        assigned = play.assigned.get((self.table.name, self.column), ())
        rows = [row for row in self.rows if row.value(self.column) not in (assigned or ()) and not self._is_label(row)]
        for row in self.rows:
            if row.value(self.column) not in (assigned or ()):
                continue
            if self._is_named(row):
                self._require(row)
            elif self._is_mentioned(row) or self.column not in self.table.key:
                self._allow_near(row, min(assigned or ()))
        are_chosen = all(self._is_chosen(row, play) for row in rows)
        for row in rows:
            if are_chosen or row.is_moved:
                self._decide_chosen(row)
            elif assigned is not None:  # else the backend made it, by a random default or in its own way
                self._decide_made_by_tool(row, play)

    def is_meant_literally(self, row: RequiredRow) -> bool:
        """Return whether a key in `expect` is one that the solution chose, or must choose."""
        play, value = self._context.play, row.value(self.column)
        if row.before is not None or row.is_moved:
            return True
        if self._is_mentioned(row) and not self._is_linked(row) and not self._is_next(value, 0):
            return True
        assert play is not None
        is_written = (self.table.name, self.column, value) in iter_written_cells(play.changes)
        is_assigned = value in (play.assigned.get((self.table.name, self.column)) or ())
        is_label = self._is_linked(row) and not self._is_mentioned(row)
        return is_written and not is_assigned and not is_label and self._is_chosen(row, play)

    def _is_label(self, row: RequiredRow) -> bool:
        """Return whether the key is a label. With a solution, that is a key that `require_literal_keys` skipped."""
        return self.column in self.table.assignable and row.is_stated(self.column) and not self._is_mentioned(row)

    def _is_chosen(self, row: RequiredRow, play: Play) -> bool:
        """Return whether the solution's own arguments gave the key."""
        value = row.value(self.column)
        if len(str(value)) >= _DISTINCTIVE_LENGTH or not str(value).isdecimal():
            return play.supplies(self.table.name, self.column, value)
        for call in play.get_calls_until_write(self.table.name, self.column, value)[-1:]:
            names = [to_snake_case(name) for name, given in call.arguments if str(given) == str(value)]
            rows = ((change.table, change.after or change.before or {}) for change in call.result.changes or ())
            others = [t for t, row in rows for c, v in row.items() if v == value and not self._holds_these_keys(t, c)]
            bare = self.table.name.rpartition(".")[2].lower()
            is_sql = any(bare in str(given).lower().split("(")[0] for _, given in call.arguments)
            return to_snake_case(self.column) in names or len(names) > len(others) or (is_sql and call.sent.has(value))
        return False

    def _decide_chosen(self, row: RequiredRow) -> None:
        """Decide a key that the solution gave in its arguments."""
        if self._is_mentioned(row) or row.is_moved:
            self._require(row)
        elif self._is_invented(row):
            self._require(
                row, Doubt(self._advise(f"the solution makes up the key {self._name}, and this attempt another"))
            )
        elif not self._has_counter:
            cause = f"the solution numbers {self._name} consecutively, and this attempt did so in another order"
            self._require(
                row, Doubt(self._advise(cause), self._consecutive_ids.__contains__) if self._consecutive_ids else None
            )
        else:
            cause = f"the solution chooses the key {self._name}, and this attempt left that to the database"
            self._require(row, Doubt(self._advise(cause), self._build_next_test(_SKIPPED_NUMBERS)))

    def _is_invented(self, row: RequiredRow) -> bool:
        """Return whether the key is a code of letters that an agent can neither read anywhere nor derive."""
        value = row.value(self.column)
        if not isinstance(value, str) or not value.isalpha():
            return False
        return not any(
            text.has(value) for text in self._context.list_readable_sources(self.table.name, self.column, value)
        )

    def _decide_made_by_tool(self, row: RequiredRow, play: Play) -> None:
        """Decide a key that neither the solution's arguments nor the database supplied."""
        value = row.value(self.column)
        known = [
            self._context.said,
            *(c.answer for c in play.get_calls_until_write(self.table.name, self.column, value)[:-1]),
        ]
        cause = f"a tool makes up the key {self._name}, and this attempt got another one than the solution"
        if len(str(value)) >= _DISTINCTIVE_LENGTH and any(text.has(value) for text in known):
            self._require(row)  # the solution looked it up
        elif self._is_next(value, 0):  # the tool continues the sequence, as the database would
            self._allow_next(row, Doubt(self._advise(cause)))
        else:
            self._require(row, Doubt(self._advise(cause)))

    def _decide_stated(self, row: RequiredRow) -> None:
        """Decide a key in an end state that has no solution."""
        is_linked, is_mentioned = self._is_linked(row), self._is_mentioned(row)
        cause = f"`expect` gives {self._name} as {row.value(self.column)!r}, and this attempt's row has another key"
        advice = f"{self._advise(cause)}; if it has to be that one, give a `solution` that chooses it"
        assigned_later = Doubt(advice, self._build_next_test(_SKIPPED_NUMBERS))
        if row.before is not None or row.is_moved or self._is_named(row):
            self._require(row)
        elif self.column not in self.table.assignable:
            self._require(row, Doubt(advice) if is_linked and not is_mentioned else None)
        elif not is_mentioned and any(self._is_linked(other) and not self._is_mentioned(other) for other in self.rows):
            return  # it is a label, or another new row of this table has one
        elif not self._has_counter:
            self._require(row, None if is_mentioned else Doubt(advice))
        elif self._is_next(row.value(self.column), 0) and (is_linked or not is_mentioned):
            self._allow_next(row, assigned_later)
        elif is_mentioned and not is_linked and not self._is_next(row.value(self.column), 0):
            self._require(row)
        else:
            self._require(row, assigned_later)

    def _require(self, row: RequiredRow, doubt: Doubt | None = None) -> None:
        """Require exactly this key. With a doubt, the other keys that it covers give an error instead of a failure."""
        row.conditions.append(must_equal(self.table, self.column, row.value(self.column)))
        if doubt is None:
            self.certain.add(row)
        else:
            row.doubts[self.column] = doubt

    def _allow_next(self, row: RequiredRow, doubt: Doubt) -> None:
        """Accept any key that the database would assign next."""
        row.conditions.append(Condition(self.column, self._build_next_test(0), row.value(self.column)))
        row.doubts[self.column] = doubt

    def _allow_near(self, row: RequiredRow, first: int) -> None:
        """Accept only the numbers that the database could assign, because people see this number."""
        given = range(first, first + self._new_row_count + _SKIPPED_NUMBERS)
        row.conditions.append(Condition(self.column, lambda value: value in given, row.value(self.column)))

    def _advise(self, cause: str) -> str:
        return f"{cause}. If the key means nothing, add `generated: [{self._name}]` to suite.yaml"

    @property
    def _has_counter(self) -> bool:
        return (self.table.name, self.column) in self._context.next_keys

    @cached_property
    def _consecutive_ids(self) -> list[Any]:
        """Return the keys if they are consecutive ids, or else an empty list."""
        values = [row.value(self.column) for row in self.rows]
        return values if to_snake_case(self.column).rpartition("_")[2] == "id" and _are_consecutive(values) else []

    def _build_next_test(self, skipped: int) -> Predicate:
        return lambda value: self._is_next(value, skipped)

    def _is_next(self, value: Any, skipped: int) -> bool:
        """Return whether the database would assign this number to a new row, if it skips up to `skipped` numbers."""
        first = self._context.next_keys.get((self.table.name, self.column))
        return first is not None and type(value) is int and first <= value < first + self._new_row_count + skipped

    def _is_linked(self, row: RequiredRow) -> bool:
        """Return whether a required row refers to this row's key."""
        return str(row.value(self.column)) in self._linked_values

    @cached_property
    def _linked_values(self) -> set[str]:
        return {
            str(other.value(key.columns[key.targets.index(self.column)]))
            for other in self._all_rows
            for key in self._schema[other.table].foreign_keys
            if self._is_link_target(key.table) and self.column in key.targets and applies_to(key, other.after or {})
        }

    def _is_link_target(self, table: str) -> bool:
        """Return whether a foreign key to `table` can refer to a row of this table."""
        return self.table.name in (table, *self._schema[table].child_tables)

    def _is_named(self, row: RequiredRow) -> bool:
        """Return whether the user says that the number is this key, as in "room 412" or "with id 900"."""
        key_phrases = ["with id", "with the id"]
        if self.column.lower() != "id":
            key_phrases.append(to_snake_case(self.column).replace("_", " "))
        names = "|".join(map(re.escape, list_singulars(self.table.name)))
        value = str(row.value(self.column))
        may_be_a_count = len(value) < _DISTINCTIVE_LENGTH  # as in "order 2 pens"
        before = rf"({names}) (number |no\.? |id |#)" if may_be_a_count else rf"({names})( number| no\.?| id)? #?"
        named = rf"\b({before}|({'|'.join(map(re.escape, key_phrases))}) ){re.escape(value)}\b(?![.,]\d)"
        return self._is_mentioned(row) and bool(re.search(named, self._context.task.request, re.IGNORECASE))

    def _is_mentioned(self, row: RequiredRow) -> bool:
        """Return whether the user names the key, and not just another value that happens to equal it."""
        value = row.value(self.column)
        if not self._context.said.has(value) or value in self._deleted_keys:
            return False
        return not isinstance(value, int) or not any(
            other_value == value and not self._holds_these_keys(other.table, column)
            for other in self._all_rows
            for column, other_value in (other.after or other.before or {}).items()
            if other.before is not None or column not in self._schema[other.table].generated
        )

    @cached_property
    def _deleted_keys(self) -> list[Any]:
        """Return the deleted keys, which SQLite may assign again. A user who names one means the old row."""
        gone = (row.before or {} for row in self._all_rows if row.table == self.table.name and row.after is None)
        return [row.get(self.column) for row in gone] if self.column in self.table.assignable else []

    def _holds_these_keys(self, table: str, column: str) -> bool:
        """Return whether the column is this key column, or a foreign key to this table."""
        keys = self._schema[table].foreign_keys
        is_own = (table, column) == (self.table.name, self.column)
        return is_own or any(column in key.columns and self._is_link_target(key.table) for key in keys)


def add_numbering_doubts(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Add doubts to the serial numbers that a tool hands out, such as INV-7 and INV-8.

    Correct work in another order swaps them.
    """
    numbered: dict[tuple[str, str, str], list[RequiredRow]] = defaultdict(list)
    for table, row, column, value in iter_undecided_cells(schema, rows):
        may_be_serial = _is_unique(table, column, value) or (row.before is None and is_serial_name(column))
        is_own = may_be_serial and column not in table.generated | get_link_columns(table)
        is_number = is_own and _DIGITS.search(str(value))
        if is_number and context.play and not context.play.supplies(table.name, column, value):
            numbered[table.name, column, _DIGITS.sub("", str(value))].append(row)
    for (name, column, pattern), numbered_rows in numbered.items():
        advice = (
            f"a tool numbers {name}.{column}, and this attempt's rows got other numbers than the solution's. If the "
            f"numbers mean nothing, add `generated: [{name}.{column}]` to suite.yaml"
        )
        values = [row.value(column) for row in numbered_rows]
        if _is_unique(schema[name], column, values[0]):
            doubt = Doubt(advice, _is_numbered_like(pattern))
        elif _are_consecutive(values):
            doubt = Doubt(advice, values.__contains__)
        else:
            continue
        for row in numbered_rows:
            row.doubts[column] = doubt


def _are_consecutive(values: Sequence[Any]) -> bool:
    """Return whether there are several values, and their numbers are consecutive."""
    numbers = sorted(int(found[1]) for value in values if (found := _LAST_NUMBER.search(str(value))))
    return len(numbers) > 1 and numbers == [*range(numbers[0], numbers[0] + len(values))]


def _is_unique(table: Table, column: str, value: Any) -> bool:
    return column in table.coded or (column in table.key and len(table.key) > 1 and type(value) is int)


def _is_numbered_like(pattern: str) -> Predicate:
    return lambda value: value is not None and _DIGITS.sub("", str(value)) == pattern
