"""Find the changes to a copy's virtual tables. Triggers cannot watch them, so each written one is read in full.

A virtual table that only indexes the rows of other tables is called a mirror here, and those rows are its content. A
mirror holds no data of its own, so keeping up with its content is not a change. Losing or gaining any other entry is
a change.
"""

from __future__ import annotations

import re
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

from stategrade.core.changes import Row, Table
from stategrade.sandbox.stores.base import RowsRejected
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.net_changes import ChangeLedger, Counts, count_rows, subtract_counts
from stategrade.sandbox.stores.sqlite.schema import StoredTable, is_unreadable
from stategrade.sandbox.stores.sqlite.tokens import split_list, tokenize, unquote
from stategrade.sandbox.stores.sqlite.tracking import row_to_json, value_from_json
from stategrade.sandbox.stores.sqlite.virtual_tables import Entries, VirtualTable, as_text

_SAMPLE = 50  # the number of documents that `is_verbatim` compares
_NAMED_AS_AN_INDEX = re.compile(r"fts|search|index|idx|rtree", re.IGNORECASE)
_FULL_READ = threading.Lock()  # so that only one attempt at a time has a whole table in memory
Cells = tuple[Any, ...]
V = TypeVar("V")


class VirtualChanges:
    """This records the changes to one copy's virtual tables in its ledger."""

    def __init__(self, virtual: VirtualTables, ledger: ChangeLedger) -> None:
        self._virtual, self._ledger = virtual, ledger
        self._start: dict[str, MirrorState] = dict(virtual.states)
        self._latest = dict(self._start)
        self._written: set[str] = set()

    def refresh(self, connection: sqlite3.Connection, was_written: Callable[[str], bool]) -> None:
        """Read the virtual tables that may differ from the template, and update the ledger."""
        for name, table in self._virtual.tables.items():
            if name not in self._written and not any(map(was_written, self._virtual.depends_on(name))):
                continue
            self._written.add(name)
            with _FULL_READ:
                removed, added = self._compare(connection, name)
            self._ledger.set(name, subtract_counts(_count_entries(table, added), _count_entries(table, removed)))

    def _compare(self, connection: sqlite3.Connection, name: str) -> tuple[list[Cells], list[Cells]]:
        """Return the entries that were removed, and those that were added."""
        if mirror := self._virtual.mirrors.get(name):
            state, first = mirror.read(connection), self._virtual.states[name]
            self._latest[name] = MirrorState(
                _Overlay(first.entries, state.entries), _Overlay(first.content, state.content)
            )
            return mirror.find_damage(state, self._start[name])
        now, then = self._virtual.tables[name].read(connection), self._virtual.entries[name]
        return _flatten(dict(then.items() - now.items())), _flatten(dict(now.items() - then.items()))

    def mark_start(self) -> None:
        """Take the last `refresh` as the starting state of each mirror and its content."""
        self._start = dict(self._latest)
        for name in self._start:
            self._ledger.set(name, Counter())


class _Overlay(Mapping[Hashable, V]):
    """This equals `whole`, but holds only how that differs from `base`."""

    def __init__(self, base: Mapping[Hashable, V], whole: Mapping[Hashable, V]) -> None:
        self._base, self._length = base, len(whole)
        self._removed = base.keys() - whole.keys()
        self._changed = {key: value for key, value in whole.items() if base.get(key) != value}

    def __getitem__(self, key: Hashable) -> V:
        return (self._changed if key in self._changed or key in self._removed else self._base)[key]

    def __iter__(self) -> Iterator[Hashable]:
        yield from (key for key in self._base if key not in self._removed)
        yield from (key for key in self._changed if key not in self._base)

    def __len__(self) -> int:
        return self._length


class VirtualTables:
    """This holds the template's virtual tables and their starting rows."""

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
        return _as_rows(self.tables[name], _flatten(self.tables[name].read(connection)))

    def recorded(self, name: str, values: Row) -> Row:
        """Convert a task file's values to the form in which the table stores them. Raises `RowsRejected`."""
        table, row = self.tables[name], dict(values)
        if name in self.mirrors:
            sources = " and ".join(self.mirrors[name].sources)
            raise RowsRejected(f"{name} only indexes {sources}, and is checked against that; remove this entry")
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
                raise RowsRejected(f"a row of {name} that it changed is not there at the start")
        entries |= {row[table.key]: tuple(value_from_json(row[column]) for column in table.columns) for row in added}
        table.refill(connection, _flatten(entries))


@dataclass(frozen=True)
class Mirror:
    """This is a virtual table that only indexes the rows of other tables."""

    index: VirtualTable
    sources: Mapping[str, Mapping[str, str]]  # by table: SQL for the index's columns, of a row named `new`
    link: str | None  # the column that identifies a document; with None, all its values do
    indexes_every_row: bool = False  # triggers index every row

    def read(self, connection: sqlite3.Connection) -> MirrorState:
        entries: dict[Hashable, Entries] = defaultdict(dict)
        for rowid, values in self.index.read(connection).items():
            entries[self._identify_document(rowid, values)][rowid] = values
        content: dict[Hashable, list[Cells]] = defaultdict(list)
        for query in self.queries:
            try:
                for row in connection.execute(query):
                    content[self._identify_document(row[0], self._values(row))].append(row)
            except sqlite3.DatabaseError as error:
                if not is_unreadable(error):
                    raise
        return MirrorState(dict(entries), dict(content))

    @property
    def queries(self) -> Iterator[str]:
        for table, cells in self.sources.items():
            listed = ", ".join(cells.get(column, "null") for column in (self.index.key, *self.index.columns))
            yield f"select {listed}, new.* from main.{quote(table)} as new"

    def find_damage(self, now: MirrorState, start: MirrorState) -> tuple[list[Cells], list[Cells]]:
        """Return the removed and the added entries, with their rowids, that changes to the content do not explain."""
        changed = [d for d in {**start.entries, **now.entries} if now.entries.get(d) != start.entries.get(d)]
        unindexed = [
            d for d in now.content if self.indexes_every_row and d not in start.content and d not in now.entries
        ]
        expected = self._compute_expected(now, changed + unindexed)
        removed: list[Cells] = [
            (row[0], *values) for d in unindexed for row, values in zip(now.content[d], expected[d], strict=False)
        ]
        added: list[Cells] = []
        is_verbatim = None
        for document in changed:
            found = now.entries.get(document, {})
            if _sort_entries(found) == expected[document]:
                continue
            if document in now.content and now.content[document] != start.content.get(document):
                # An application may take an edited row out of its index, or index it in a form of its own.
                is_verbatim = self.is_verbatim(start) if is_verbatim is None else is_verbatim
                is_excused = not is_verbatim if found else not self.indexes_every_row
                if is_excused:
                    continue
            removed += [(rowid, *values) for rowid, values in start.entries.get(document, {}).items()]
            added += [(rowid, *values) for rowid, values in found.items()]
        return removed, added

    def is_verbatim(self, state: MirrorState) -> bool:
        """Return whether the index has entries, and a sample of them equals their content."""
        expected = self._compute_expected(state, list(islice(state.entries, _SAMPLE)))
        return bool(expected) and all(
            _sort_entries(state.entries[document]) == rows for document, rows in expected.items()
        )

    def refresh(self, connection: sqlite3.Connection, start: MirrorState) -> None:
        """Rebuild the index from the current content, except the rows that were not indexed at the start."""
        content = self.read(connection).content
        if content != start.content:
            indexed = (rows for d, rows in content.items() if d in start.entries or d not in start.content)
            self.index.refill(connection, [(row[0], *self._values(row)) for rows in indexed for row in rows])

    def _compute_expected(self, state: MirrorState, documents: Sequence[Hashable]) -> dict[Hashable, list[Cells]]:
        rows = [(document, row) for document in documents for row in state.content.get(document, ())]
        stored = self.index.as_stored(self._values(row) for _, row in rows) if rows else []
        expected: dict[Hashable, list[Cells]] = {document: [] for document in documents}
        for (document, _), values in zip(rows, stored, strict=True):
            expected[document] += [] if values is None else [tuple(map(as_text, values))]
        return {document: sorted(found, key=repr) for document, found in expected.items()}

    def _values(self, row: Cells) -> Cells:
        return row[1 : 1 + len(self.index.columns)]

    def _identify_document(self, rowid: Any, values: Cells) -> Hashable:
        if self.link is None:
            return tuple(map(as_text, values))
        return str(rowid if self.link == self.index.key else values[self.index.columns.index(self.link)])


@dataclass(frozen=True)
class MirrorState:
    """This holds a mirror's entries and its content at one moment, both grouped by document."""

    entries: Mapping[Hashable, Entries]
    content: Mapping[Hashable, list[Cells]]  # the rowid and the values to index, and then the whole row


def find_mirror(connection: sqlite3.Connection, index: VirtualTable, tables: Mapping[str, Table]) -> Mirror | None:
    """Return the mirror that a virtual table is, or None if it holds its own data.

    The evidence is the triggers that fill it, its definition, or else its columns and rows.
    """
    if (by_triggers := _find_mirror_by_triggers(connection, index, tables)) and _can_be_read(connection, by_triggers):
        return by_triggers
    if content := index.option("content"):
        cells = {column: f"new.{quote(column)}" for column in index.columns}
        return Mirror(
            index, {content: cells | {"rowid": f"new.{quote(index.option('content_rowid') or 'rowid')}"}}, "rowid"
        )
    candidates = [mirror for table in tables.values() for mirror in _find_mirrors_by_columns(index, table)]
    candidates = [mirror for mirror in candidates if _can_be_read(connection, mirror)]
    if index.read(connection):
        return next((mirror for mirror in candidates if mirror.is_verbatim(mirror.read(connection))), None)
    # With no rows to compare, only the name is evidence. Prefer to link by values, and not by rowid.
    last = {source: mirror for mirror in candidates for source in mirror.sources}
    named = [source for source in last if source.lower().removesuffix("s") in index.name.lower()]
    if named or (len(last) == 1 and (_NAMED_AS_AN_INDEX.search(index.name) or not index.keeps_values)):
        return last[max(named or last, key=len)]
    return None


def _find_mirror_by_triggers(
    connection: sqlite3.Connection, index: VirtualTable, tables: Mapping[str, Table]
) -> Mirror | None:
    spellings = {name.lower(): name for name in tables}
    sources, indexes_every_row = {}, True
    for table, sql in connection.execute("select tbl_name, sql from sqlite_schema where type = 'trigger'").fetchall():
        tokens = tokenize(sql)
        words = [unquote(token).lower() for token in tokens]
        body = words.index("begin")
        if index.name.lower() not in words[body:] or table.lower() not in spellings:
            continue
        indexes_every_row &= "when" not in words[:body] and "select" not in words[body:]
        if "insert" in words[:body] and (cells := _parse_insert(index, tokens, words)):
            sources[spellings[table.lower()]] = cells
        elif "update" in words[:body]:
            indexes_every_row &= _parse_insert(index, tokens, words) is not None or "update" in words[body:]
    if not sources:
        return None
    if all(index.key in cells for cells in sources.values()):
        return Mirror(index, sources, index.key, indexes_every_row)
    if not (index.is_text and index.keeps_values):
        return None
    (table, cells), *others = sources.items()
    keys = [f"new.{key.lower()}" for key in tables[table].key] if len(tables[table].key) == 1 and not others else []
    links = (column for column, cell in cells.items() if re.sub(r'[\s"`\[\]]', "", cell).lower() in keys)
    return Mirror(index, sources, next(links, None), indexes_every_row)


def _parse_insert(index: VirtualTable, tokens: Sequence[str], words: Sequence[str]) -> dict[str, str] | None:
    """Return the SQL of each value in a trigger's `insert into INDEX … values (…)`, by column."""
    known = {column.lower(): column for column in (index.key, *index.columns)} | {"docid": index.key}
    for at in range(len(words) - 3):
        if words[at] != "into" or words[at + 1] != index.name.lower():
            continue
        names, after = [*(() if index.key == "rowid" else (index.key,)), *index.columns], at + 2
        if tokens[after] == "(":
            listed, after = split_list(tokens, after)
            names = [unquote(name[0]) for name in listed]
        if words[after] == "values" and all(name.lower() in known for name in names):  # otherwise it is an FTS command
            cells = zip(names, split_list(tokens, after + 1)[0], strict=False)
            return {known[name.lower()]: " ".join(cell) for name, cell in cells}
    return None


def _find_mirrors_by_columns(index: VirtualTable, table: Table) -> Iterator[Mirror]:
    """Yield the ways in which the index could mirror the table. One column may hold its key under another name."""
    own = {column.lower() for column in table.columns}
    cells = {column: f"new.{quote(column)}" for column in index.columns if column.lower() in own}
    others = [column for column in index.columns if column not in cells]
    key = table.key[0] if len(table.key) == 1 else None
    if not cells or (others and not (key and len(others) == 1 and others[0].lower().endswith(("id", key.lower())))):
        return
    link = next(iter(others), None) or next((c for c in cells if key and c.lower() == key.lower()), None)
    if link and key and index.keeps_values:
        yield Mirror(index, {table.name: cells | {link: f"new.{quote(key)}"}}, link)
    elif not others:
        by_rowid = Mirror(index, {table.name: cells | {index.key: "new.rowid"}}, index.key)
        yield by_rowid
        if index.is_text and index.keeps_values:
            yield replace(by_rowid, link=None)


def _can_be_read(connection: sqlite3.Connection, mirror: Mirror) -> bool:
    with suppress(sqlite3.OperationalError):
        return all(connection.execute(f"{query} limit 0") for query in mirror.queries)
    return False


def _sort_entries(entries: Entries) -> list[Cells]:
    return sorted((tuple(map(as_text, values)) for values in entries.values()), key=repr)


def _flatten(entries: Entries) -> list[tuple[Any, ...]]:
    return [(rowid, *entries[rowid]) for rowid in sorted(entries)]


def _as_rows(table: VirtualTable, rows: Iterable[Sequence[Any]]) -> list[Row]:
    return [row_to_json(zip((table.key, *table.columns), row, strict=True)) for row in rows]


def _count_entries(table: VirtualTable, rows: Iterable[Sequence[Any]]) -> Counts:
    return count_rows(_as_rows(table, rows))
