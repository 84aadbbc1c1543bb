"""Changes to a copy's virtual tables. No trigger can watch one, so those that were written are read in full."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from stategrade.core.changes import Row
from stategrade.sandbox.sqlite_mirrors import Mirror, MirrorState, find_mirror
from stategrade.sandbox.sqlite_schema import StoredTable
from stategrade.sandbox.sqlite_tracking import as_json, from_json
from stategrade.sandbox.sqlite_virtual import Entries, VirtualTable
from stategrade.sandbox.stores import UnfitRows
from stategrade.sandbox.tally import Counts, Tally, counts_of, difference


class VirtualTables:
    """Those of the template, with what they hold there."""

    def __init__(
        self, connection: sqlite3.Connection, tables: Mapping[str, VirtualTable], ordinary: Mapping[str, StoredTable]
    ) -> None:
        self.tables = tables
        self.storage = frozenset(name for table in tables.values() for name in table.storage)
        sources = {name: stored.table for name, stored in ordinary.items()}
        found = {name: find_mirror(connection, table, sources) for name, table in tables.items()}
        self.mirrors: Mapping[str, Mirror] = {name: mirror for name, mirror in found.items() if mirror}
        self.states = {name: mirror.read(connection) for name, mirror in self.mirrors.items()}
        self.entries = {name: table.read(connection) for name, table in tables.items() if name not in self.mirrors}
        self._ordinary = frozenset(ordinary)

    def depends_on(self, name: str) -> frozenset[str]:
        """Return the tables whose writes can change how a virtual table is graded."""
        sources = self.mirrors[name].sources.keys() if name in self.mirrors else frozenset()
        # A view may read any table.
        return self.tables[name].storage.union([name], sources if sources <= self._ordinary else self._ordinary)

    def rows(self, connection: sqlite3.Connection, name: str) -> list[Row]:
        return _as_rows(self.tables[name], _flat(self.tables[name].read(connection)))

    def recorded(self, name: str, values: Row) -> Row:
        """Return a task file's values as the table would keep them. Raises `UnfitRows`."""
        table, row = self.tables[name], dict(values)
        if name in self.mirrors:
            sources = " and ".join(self.mirrors[name].sources)
            raise UnfitRows(f"{name} only indexes {sources}, and is checked against that; remove this entry")
        for position, column in enumerate(table.columns):
            if row.get(column) is not None and (column in table.coordinates or not table.keeps_values):
                cells = [row[column] if c == column or c in table.coordinates else None for c in table.columns]
                (stored,) = table.as_stored([cells])
                row[column] = stored[position] if stored else None
        return row

    def put_back(self, connection: sqlite3.Connection, name: str, removed: Sequence[Row], added: Sequence[Row]) -> None:
        table = self.tables[name]
        entries = table.read(connection)
        for row in removed:
            if entries.pop(row[table.key], None) is None:
                raise UnfitRows(f"a row of {name} that it changed is not there at the start")
        entries |= {row[table.key]: tuple(from_json(row[column]) for column in table.columns) for row in added}
        table.refill(connection, _flat(entries))


class VirtualChanges:
    def __init__(self, virtual: VirtualTables, tally: Tally) -> None:
        self._virtual, self._tally = virtual, tally
        self._start: dict[str, MirrorState] = dict(virtual.states)
        self._latest = dict(self._start)
        self._written: set[str] = set()

    def catch_up(self, connection: sqlite3.Connection, was_written: Callable[[str], bool]) -> None:
        """Read those that may differ from the template into the tally."""
        for name, table in self._virtual.tables.items():
            if name not in self._written and not any(map(was_written, self._virtual.depends_on(name))):
                continue
            self._written.add(name)
            if mirror := self._virtual.mirrors.get(name):
                self._latest[name] = mirror.read(connection)
                went, came = mirror.damage(self._latest[name], self._start[name])
            else:
                now, then = table.read(connection), self._virtual.entries[name]
                went, came = _flat(dict(then.items() - now.items())), _flat(dict(now.items() - then.items()))
            self._tally.set(name, difference(_counts(table, came), _counts(table, went)))

    def mark_start(self) -> None:
        """Hold each index to what it and its content were at the last reading."""
        self._start = dict(self._latest)
        for name in self._start:
            self._tally.set(name, Counter())


def _flat(entries: Entries) -> list[tuple[Any, ...]]:
    return [(rowid, *entries[rowid]) for rowid in sorted(entries)]


def _as_rows(table: VirtualTable, rows: Iterable[Sequence[Any]]) -> list[Row]:
    return [as_json(zip((table.key, *table.columns), row, strict=True)) for row in rows]


def _counts(table: VirtualTable, rows: Iterable[Sequence[Any]]) -> Counts:
    return counts_of(_as_rows(table, rows))
