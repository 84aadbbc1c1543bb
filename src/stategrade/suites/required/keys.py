"""Decides which keys of new rows may be renamed: those that the database assigns, and those that are only labels."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from stategrade.core.changes import Schema, Table
from stategrade.core.names import is_serial_name, snake_case
from stategrade.grading.conditions import Condition, Test
from stategrade.grading.graph import applies_to
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.rows import Doubt, RequiredRow, equal_to, linking_columns, open_cells
from stategrade.suites.required.solution import Play, written_cells
from stategrade.suites.table_names import singulars

# MERGED: Finds the numbers that rows get in turn, such as INV-7 and INV-8, since work in another order swaps them.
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


_SKIPPED_NUMBERS = 20  # that inserts which were rolled back or deleted may have used up
_NO_COINCIDENCE = 16  # characters, as in a UUID
_DISTINCTIVE = 3  # characters; a shorter key may equal an argument by chance


def settle_keys(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Schema:
    """Add conditions and doubts to the keys that are not free. Returns the schema under which they are graded."""
    tables = dict(schema)
    for table, row, column, value in list(open_cells(schema, rows)):
        is_listed = column in table.generated - table.assignable
        if is_listed and len(str(value)) >= _NO_COINCIDENCE and context.said.has(value) and column in table.key:
            row.conditions.append(equal_to(table, column, value))  # no user can name a key that means nothing
    for keys in _key_columns(schema, rows, context):
        keys.settle()
        table, column = tables[keys.table.name], keys.column
        if all(row in keys.certain for row in keys.rows):
            for row in keys.rows:
                row.conditions = [condition for condition in row.conditions if condition.column != column]
            tables[table.name] = replace(table, generated=table.generated - {column})
        else:
            tables[table.name] = replace(table, generated=table.generated | {column})
    return tables


def stated_keys_to_meet(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Require of a solution the keys in `expect` that cannot be labels."""
    for keys in _key_columns(schema, rows, context):
        for row in keys.rows:
            if keys.column in keys.table.assignable and row.is_stated(keys.column) and keys.is_meant_literally(row):
                row.conditions.append(equal_to(keys.table, keys.column, row.value(keys.column)))


def _key_columns(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> Iterator["_Keys"]:
    found = defaultdict(list)
    for table, row, column, value in open_cells(schema, rows):
        is_own_key = (column,) == table.key and column not in table.generated and column not in linking_columns(table)
        if value is not None and (column in table.assignable or is_own_key):
            found[table.name, column].append(row)
    return (_Keys(schema, rows, name, column, own, context) for (name, column), own in found.items())


class _Keys:
    """The values that one end state gives one key column."""

    def __init__(
        self,
        schema: Schema,
        every_row: Sequence[RequiredRow],
        table: str,
        column: str,
        rows: list[RequiredRow],
        context: TaskContext,
    ) -> None:
        self.table, self.column, self.rows = schema[table], column, rows
        self.certain: set[RequiredRow] = set()  # rows that must have their very key
        self._schema, self._every_row, self._context = schema, every_row, context
        self._name = f"{table}.{column}"
        self._new_rows = sum(row.table == table and row.before is None for row in every_row)

    def settle(self) -> None:
        if (play := self._context.play) is None:
            for row in self.rows:
                if row.is_stated(self.column) or self.column not in self.table.assignable:
                    self._settle_stated(row)
            return
        assigned = play.assigned.get((self.table.name, self.column), ())
        rows = [row for row in self.rows if row.value(self.column) not in (assigned or ()) and not self._is_label(row)]
        for row in self.rows:
            if row.value(self.column) not in (assigned or ()):
                continue
            if self._is_named(row):
                self._require(row)
            elif self._is_mentioned(row) or self.column not in self.table.key:
                self._keep_near(row, min(assigned or ()))
        are_chosen = all(self._is_chosen(row, play) for row in rows)
        for row in rows:
            if are_chosen or row.is_moved:
                self._settle_chosen(row)
            elif assigned is not None:  # else the backend made it, by a default that is random or in its own way
                self._settle_made_by_a_tool(row, play)

    def is_meant_literally(self, row: RequiredRow) -> bool:
        """Return whether a key in `expect` is one that the solution chose, or has to choose."""
        play, value = self._context.play, row.value(self.column)
        if row.before is not None or row.is_moved:
            return True
        if self._is_mentioned(row) and not self._is_linked(row) and not self._is_next(value, 0):
            return True
        assert play is not None
        is_written = (self.table.name, self.column, value) in written_cells(play.changes)
        is_assigned = value in (play.assigned.get((self.table.name, self.column)) or ())
        is_label = self._is_linked(row) and not self._is_mentioned(row)
        return is_written and not is_assigned and not is_label and self._is_chosen(row, play)

    def _is_label(self, row: RequiredRow) -> bool:
        """Beside a solution, a key in `expect` that `stated_keys_to_meet` has left open is a label."""
        return self.column in self.table.assignable and row.is_stated(self.column) and not self._is_mentioned(row)

    def _is_chosen(self, row: RequiredRow, play: Play) -> bool:
        """Return whether the solution's own arguments gave the key."""
        value = row.value(self.column)
        if len(str(value)) >= _DISTINCTIVE or not str(value).isdecimal():
            return play.supplies(self.table.name, self.column, value)
        for call in play.calls_up_to(self.table.name, self.column, value)[-1:]:
            names = [snake_case(name) for name, given in call.arguments if str(given) == str(value)]
            rows = ((change.table, change.after or change.before or {}) for change in call.result.changes or ())
            others = [t for t, row in rows for c, v in row.items() if v == value and not self._holds_these_keys(t, c)]
            is_sql = any(self.table.name.lower() in str(given).lower().split("(")[0] for _, given in call.arguments)
            return snake_case(self.column) in names or len(names) > len(others) or (is_sql and call.sent.has(value))
        return False

    def _settle_chosen(self, row: RequiredRow) -> None:
        if self._is_mentioned(row) or row.is_moved:
            self._require(row)
        elif self._is_invented(row):
            self._require(
                row, Doubt(self._advice(f"the solution makes up the key {self._name}, and this attempt another"))
            )
        elif not self._has_counter:
            cause = f"the solution numbers {self._name} in turn, and this attempt did so in another order"
            self._require(row, Doubt(self._advice(cause), self._in_turn.__contains__) if self._in_turn else None)
        else:
            cause = f"the solution chooses the key {self._name}, and this attempt left that to the database"
            self._require(row, Doubt(self._advice(cause), self._next(_SKIPPED_NUMBERS)))

    def _is_invented(self, row: RequiredRow) -> bool:
        """Return whether the key is a code that an agent can read nowhere, and has no rule or series to go by."""
        value = row.value(self.column)
        if not isinstance(value, str) or not value.isalpha():
            return False
        return not any(text.has(value) for text in self._context.written_sources(self.table.name, self.column, value))

    def _settle_made_by_a_tool(self, row: RequiredRow, play: Play) -> None:
        value = row.value(self.column)
        known = [self._context.said, *(c.answer for c in play.calls_up_to(self.table.name, self.column, value)[:-1])]
        cause = f"a tool makes up the key {self._name}, and this attempt got another one than the solution"
        if len(str(value)) >= _DISTINCTIVE and any(text.has(value) for text in known):
            self._require(row)  # it was looked up
        elif self._is_next(value, 0):  # the tool counts on, as the database would
            self._allow_next(row, Doubt(self._advice(cause)))
        else:
            self._require(row, Doubt(self._advice(cause)))

    def _settle_stated(self, row: RequiredRow) -> None:
        is_linked, is_mentioned = self._is_linked(row), self._is_mentioned(row)
        cause = f"`expect` gives {self._name} as {row.value(self.column)!r}, and this attempt's row has another key"
        advice = f"{self._advice(cause)}; if it has to be that one, give a `solution` that chooses it"
        assigned_later = Doubt(advice, self._next(_SKIPPED_NUMBERS))
        if row.before is not None or row.is_moved or self._is_named(row):
            self._require(row)
        elif self.column not in self.table.assignable:
            self._require(row, Doubt(advice) if is_linked and not is_mentioned else None)
        elif not is_mentioned and any(self._is_linked(other) and not self._is_mentioned(other) for other in self.rows):
            return  # a label, or numbered like one beside it
        elif not self._has_counter:
            self._require(row, None if is_mentioned else Doubt(advice))
        elif self._is_next(row.value(self.column), 0) and (is_linked or not is_mentioned):
            self._allow_next(row, assigned_later)
        elif is_mentioned and not is_linked and not self._is_next(row.value(self.column), 0):
            self._require(row)
        else:
            self._require(row, assigned_later)

    def _require(self, row: RequiredRow, doubt: Doubt | None = None) -> None:
        row.conditions.append(equal_to(self.table, self.column, row.value(self.column)))
        if doubt is None:
            self.certain.add(row)
        else:
            row.doubts[self.column] = doubt

    def _allow_next(self, row: RequiredRow, doubt: Doubt) -> None:
        row.conditions.append(Condition(self.column, self._next(0), row.value(self.column)))
        row.doubts[self.column] = doubt

    def _keep_near(self, row: RequiredRow, first: int) -> None:
        """Where the number is seen by people, one that the database would not give is wrong."""
        given = range(first, first + self._new_rows + _SKIPPED_NUMBERS)
        row.conditions.append(Condition(self.column, lambda value: value in given, row.value(self.column)))

    def _advice(self, cause: str) -> str:
        return f"{cause}. If the key means nothing, add `generated: [{self._name}]` to suite.yaml"

    @property
    def _has_counter(self) -> bool:
        return (self.table.name, self.column) in self._context.next_keys

    @cached_property
    def _in_turn(self) -> list[Any]:
        """The keys, if they are ids that follow one another."""
        values = [row.value(self.column) for row in self.rows]
        return values if snake_case(self.column).rpartition("_")[2] == "id" and are_in_turn(values) else []

    def _next(self, skipped: int) -> Test:
        return lambda value: self._is_next(value, skipped)

    def _is_next(self, value: Any, skipped: int) -> bool:
        """Return whether the database would give this number to one of the new rows."""
        first = self._context.next_keys.get((self.table.name, self.column))
        return first is not None and type(value) is int and first <= value < first + self._new_rows + skipped

    def _is_linked(self, row: RequiredRow) -> bool:
        return str(row.value(self.column)) in self._linked_values

    @cached_property
    def _linked_values(self) -> set[str]:
        return {
            str(other.value(key.columns[key.targets.index(self.column)]))
            for other in self._every_row
            for key in self._schema[other.table].foreign_keys
            if self._leads_here(key.table) and self.column in key.targets and applies_to(key, other.after or {})
        }

    def _leads_here(self, table: str) -> bool:
        return self.table.name in (table, *self._schema[table].heirs)

    def _is_named(self, row: RequiredRow) -> bool:
        """Return whether the user says that the number is this key, as in "room 412" or "with id 900"."""
        own = ["with id", "with the id", *[snake_case(self.column).replace("_", " ")] * (self.column.lower() != "id")]
        names = "|".join(map(re.escape, singulars(self.table.name)))
        value = str(row.value(self.column))
        may_be_a_count = len(value) < _DISTINCTIVE  # as in "order 2 pens"
        before = rf"({names}) (number |no\.? |id |#)" if may_be_a_count else rf"({names})( number| no\.?| id)? #?"
        named = rf"\b({before}|({'|'.join(map(re.escape, own))}) ){re.escape(value)}\b(?![.,]\d)"
        return self._is_mentioned(row) and bool(re.search(named, self._context.task.request, re.IGNORECASE))

    def _is_mentioned(self, row: RequiredRow) -> bool:
        """Return whether the user names the key, and not just another value that happens to equal it."""
        value = row.value(self.column)
        if not self._context.said.has(value) or value in self._deleted_keys:
            return False
        return not isinstance(value, int) or not any(
            other_value == value and not self._holds_these_keys(other.table, column)
            for other in self._every_row
            for column, other_value in (other.after or other.before or {}).items()
            if other.before is not None or column not in self._schema[other.table].generated
        )

    @cached_property
    def _deleted_keys(self) -> list[Any]:
        """The keys that SQLite may hand out again. A user who names one means the old row."""
        gone = (row.before or {} for row in self._every_row if row.table == self.table.name and row.after is None)
        return [row.get(self.column) for row in gone] if self.column in self.table.assignable else []

    def _holds_these_keys(self, table: str, column: str) -> bool:
        keys = self._schema[table].foreign_keys
        is_own = (table, column) == (self.table.name, self.column)
        return is_own or any(column in key.columns and self._leads_here(key.table) for key in keys)
