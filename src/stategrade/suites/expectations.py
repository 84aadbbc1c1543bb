"""Turns a task's `expect` into the changes that it requires."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from stategrade.core.changes import Change, Row, Schema, Table
from stategrade.core.errors import BadInput
from stategrade.grading.nodes import is_renamable, values_of
from stategrade.grading.values import canonical
from stategrade.sandbox.stores import Copy, UnfitRows
from stategrade.suites.tasks import Expectation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Start:
    """The rows at the start, as one entry of `expect` asks about them."""

    copy: Copy
    schema: Schema
    place: str

    def recorded(self, table: Table, values: Row) -> Row:
        labels = [column for column in values if is_renamable(self.schema, table, column)]
        try:
            return self.copy.recorded(table.name, values, labels)
        except UnfitRows as error:
            raise BadInput(f"{self.place}: {error}") from None

    def select(self, table: Table, where: Row) -> list[Row]:
        """The rows that equal `where` by the rules of grading, which SQL knows only for plain types."""
        plain = {c: value for c, value in where.items() if table.columns[c] in ("text", "integer", "bytes", "any")}
        others = [column for column in where if column not in plain]
        wanted = values_of(table, self.recorded(table, where), others)
        return [row for row in self.copy.rows(table.name, plain) if values_of(table, row, others) == wanted]


def required_changes(expectations: Sequence[Expectation], schema: Schema, copy: Copy) -> list[Change]:
    """`where` selects among the rows at the start. Triggers do not run: what they must do is listed too."""
    existing: dict[Hashable, Change] = {}
    inserts: dict[str, list[Row]] = defaultdict(list)
    written: list[tuple[Expectation, Row]] = []
    for expectation in expectations:
        table, start = schema[expectation.table], _Start(copy, schema, expectation.place)
        values = start.recorded(table, expectation.values)
        _warn_if_ignored(expectation, table)
        written.append((expectation, values))
        if expectation.action == "insert":
            inserts[table.name].append(values)
            continue
        rows = start.select(table, expectation.where)
        if not rows:
            raise BadInput(f"{expectation.place}: no row of {table.name} matches `where` at the start")
        copies: dict[str, int] = defaultdict(int)
        for row in rows:
            copies[repr(row)] += 1
            which = (table.name, repr(row), copies[repr(row)])
            so_far = existing[which].after if which in existing else row
            if so_far is None:
                raise BadInput(f"{expectation.place}: an earlier entry deletes this row")
            existing[which] = Change(table.name, table.key_of(row), row, so_far | values if values else None)

    changes = []
    for change in existing.values():
        table = schema[change.table]
        if change.after is not None and table.key_of(change.after) != change.key:
            inserts[table.name].append(change.after)  # a row with another key is another row
            changes.append(Change(table.name, change.key, change.before, None))
        else:
            changes.append(change)
    for name, rows in inserts.items():
        _number_rows(schema[name], rows, copy)
    entries = _Entries(schema, inserts, changes)
    for expectation, values in written:
        _refuse_impossible(expectation, values, entries, _Start(copy, schema, expectation.place))
    return changes + [Change(name, schema[name].key_of(r), None, r) for name, rows in inserts.items() for r in rows]


def _number_rows(table: Table, rows: list[Row], copy: Copy) -> None:
    """Give new rows the keys that the database would, in the order listed, so that other entries can name them."""
    if len(table.key) != 1 or (key := table.key[0]) not in table.generated or table.columns[key] != "integer":
        return
    named = {row.get(key) for row in rows}
    unused = (number for number in count(copy.next_key(table.name, key)) if number not in named)
    for row in rows:
        if row.get(key) is None:
            row[key] = next(unused)


class _Entries:
    """What all the entries of one `expect` come to, indexed so that each can be held against it at once."""

    def __init__(self, schema: Schema, inserts: Mapping[str, list[Row]], existing: Sequence[Change]) -> None:
        self._inserts = inserts
        self._values: dict[Hashable, set[Hashable]] = {}
        self.deleted = {_named(change.table, change.key) for change in existing if change.after is None}
        self.keys = Counter(_named(name, schema[name].key_of(row)) for name, rows in inserts.items() for row in rows)

    def new_values(self, table: Table, columns: Sequence[str]) -> set[Hashable]:
        if (which := (table.name, *columns)) not in self._values:
            self._values[which] = {values_of(table, row, columns) for row in self._inserts.get(table.name, ())}
        return self._values[which]


def _named(table: str, key: Row) -> Hashable:
    return table, frozenset((column, canonical(value, "any")) for column, value in key.items())


def _refuse_impossible(expectation: Expectation, values: Row, entries: _Entries, start: _Start) -> None:
    schema = start.schema
    table = schema[expectation.table]
    key = table.key_of(values)
    if expectation.action == "insert" and table.key and len(key) == len(table.key) and None not in key.values():
        deleted = _named(table.name, key) in entries.deleted
        if not deleted and start.select(table, key | table.key_of(expectation.values)):
            raise BadInput(f"{expectation.place}: {table.name} has the key {key} at the start; use `update`")
        if entries.keys[_named(table.name, key)] > 1:
            raise BadInput(f"{expectation.place}: two new rows of {table.name} have the key {key}")
    for foreign in table.foreign_keys:
        parent, pairs = schema[foreign.table], zip(foreign.columns, foreign.targets, strict=True)
        target = {to: expectation.values.get(column) for column, to in pairs}
        if None in target.values() or not any(is_renamable(schema, parent, column) for column in target):
            continue
        wanted = values_of(parent, start.recorded(parent, target), target)
        if wanted not in entries.new_values(parent, list(target)) and not start.select(parent, target):
            raise BadInput(
                f"{expectation.place}: {', '.join(foreign.columns)} names no row of {parent.name}, "
                f"at the start or among the inserts; give that insert {target}"
            )


def _warn_if_ignored(expectation: Expectation, table: Table) -> None:
    ignored = [f"{table.name}.{column}" for column in expectation.values if column in table.ignored - table.generated]
    if ignored or not table.graded:
        names = ", ".join(ignored) if table.graded else table.name
        logger.warning("%s: the suite ignores %s, so that is not graded", expectation.place, names)
