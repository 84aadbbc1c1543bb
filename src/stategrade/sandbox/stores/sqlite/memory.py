"""SQLite in memory, for Python tools. A used database is put back and used again, so its size costs nothing."""

import re
import sqlite3
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache
from typing import Any
from uuid import uuid4

from stategrade.core.changes import Change, Row
from stategrade.core.io.text import digest
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, StartKeys, StartRows, UnfitRows
from stategrade.sandbox.stores.database import Database, quote
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE, Tally
from stategrade.sandbox.stores.sqlite.collations import StandIns
from stategrade.sandbox.stores.sqlite.instance import CopyDatabase, SqliteInstance
from stategrade.sandbox.stores.sqlite.schema import StoredTable, declared_table, read_layout
from stategrade.sandbox.stores.sqlite.template import Template, connect
from stategrade.sandbox.stores.sqlite.tracking import Images, Tracker, at_address, from_json
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualChanges

# MERGED: A database in memory that can be put back to a task's start, or to the suite's, by the rows that were touched.
_LARGEST_SHARED = 2**29  # bytes; a database that several connections share cannot grow past twice this
_STEPS_BETWEEN_BREATHS = 1_000_000
_INFINITIES = ("inf", "-inf")  # an image does not tell these numbers from that text


class Reusable:
    """Reading and putting back have connections of their own, because a pragma would throw compiled statements away."""

    def __init__(self, template: Template) -> None:
        source = template.connection
        (size,) = source.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
        self._is_shared = size < _LARGEST_SHARED and not template.virtual.tables and not template.unreadable
        self._name = f"file:/stategrade-{uuid4().hex}?vfs=memdb" if self._is_shared else ":memory:"
        self._connections: list[sqlite3.Connection] = []
        self.stand_ins = StandIns(template.collations, shares_order=False)
        self.template, self.connection = template, self._connect(template)
        _copy(template, self.connection)
        self.connection.execute(f"pragma foreign_keys = {template.foreign_keys}")
        self.tracker = Tracker(self.connection, source, template.ordinary)
        self.start: StartRows | None = None  # the task's rows that it holds
        self.dirty = False  # by something that putting rows back would not undo
        self._triggers = source.execute("select name, sql from sqlite_schema where type = 'trigger'").fetchall()
        self._has_counters = bool(
            source.execute("select 1 from sqlite_schema where name = 'sqlite_sequence'").fetchall()
        )
        self._suites_counters = self._tasks_counters = self._counters()

    @cached_property
    def reader(self) -> sqlite3.Connection | None:
        if not self._is_shared:
            return None
        reader = self._connect(self.template)
        reader.execute("pragma query_only = on")
        return reader

    @property
    def may_be_reused(self) -> bool:
        return self._is_shared and not self.dirty and not self.connection.in_transaction

    def began_with(self, start: StartRows | None) -> None:
        self.tracker.mark_start()
        self.start, self._tasks_counters = start, self._counters()

    def rewind(self, *, to_task: bool) -> bool:
        """False if it cannot be done, and the database is of no more use."""
        try:
            images = self.tracker.rewind(to_mark=to_task)
            counters = self._tasks_counters if to_task else self._suites_counters
            if any(images.values()) or counters != self._counters():
                self._write(images, counters)
        except (sqlite3.Error, ValueError):
            return False
        self.start = self.start if to_task else None
        return True

    def close(self) -> None:
        for connection in self._connections:
            connection.close()

    @cached_property
    def _writer(self) -> sqlite3.Connection:
        writer = self._connect(self.template)
        writer.execute("pragma foreign_keys = off")
        return writer

    def _connect(self, template: Template) -> sqlite3.Connection:
        self._connections.append(connection := connect(template.now, self._name, timeout=0))
        self.stand_ins.register(connection)
        connection.set_progress_handler(lambda: None, _STEPS_BETWEEN_BREATHS)  # lets Ctrl-C and time limits in
        return connection

    def _counters(self) -> list[Any]:
        return self.connection.execute("select * from sqlite_sequence").fetchall() if self._has_counters else []

    def _write(self, images: Images, counters: list[Any]) -> None:
        writer = self._writer
        writer.execute("begin")
        with writer:
            for name, _ in self._triggers:
                writer.execute(f"drop trigger {quote(name)}")
            for name, rows in images.items():
                stored = self.template.tables[name]
                writer.executemany(f"delete from {quote(name)} where {at_address(stored.address)}", rows)
                kept = [(*at[: len(_hidden(stored))], *row.values()) for at, row in rows.items() if row is not None]
                if any(value in _INFINITIES for row in kept for value in row):
                    raise ValueError
                if kept:
                    columns = [*_hidden(stored), *stored.table.columns]
                    target = (
                        f"{quote(name)} ({', '.join(map(quote, columns))}) values ({', '.join('?' * len(columns))})"
                    )
                    writer.executemany(f"insert or abort into {target}", (list(map(from_json, row)) for row in kept))
            if self._has_counters:
                writer.execute("delete from sqlite_sequence")
                writer.executemany("insert into sqlite_sequence values (?, ?)", counters)
            for _, definition in self._triggers:
                writer.execute(definition)


def _hidden(stored: StoredTable) -> tuple[str, ...]:
    """The rowid, where no column holds it. Rows come back in its order."""
    return () if stored.key_is_rowid or stored.address == stored.table.key else stored.address


def _copy(template: Template, target: sqlite3.Connection) -> None:
    if not template.uses_wal or not template.tables:
        return template.connection.backup(target)
    pages = bytearray(template.connection.serialize())
    pages[18:20] = b"\1\1"  # a shared database in memory cannot be opened with the mark of a write-ahead log
    with closing(sqlite3.connect(":memory:")) as unmarked:
        unmarked.deserialize(pages)
        return unmarked.backup(target)


_ABOUT_ROWS = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/)*+(select|insert|update|delete|replace|with)\b", re.I | re.S)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_DROP_VTABLE)


@lru_cache(4096)
def _nature(statement: str) -> tuple[bool, bool]:
    """Whether it can touch nothing but rows, and whether it may replace one."""
    return bool(_ABOUT_ROWS.match(statement)), "replace" in statement.lower()


class _WatchedDatabase(CopyDatabase):
    def __init__(self, connection: sqlite3.Connection, copy: "MemoryInstance") -> None:
        super().__init__(connection, copy)
        self._copy = copy

    def _run(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        held, (is_about_rows, may_replace) = self._copy.held, _nature(sql)
        if not is_about_rows:
            held.dirty = True
            self._copy.watch_definitions()
        held.tracker.may_have_replaced |= may_replace
        return super()._run(sql, parameters)


class _Untriggered:
    """Follows what the tracker's triggers cannot: definitions and virtual tables."""

    def __init__(self, held: Reusable) -> None:
        self._held, self._template = held, held.template
        virtual = held.template.virtual
        self.tally = Tally({name: table.table for name, table in virtual.tables.items()}, virtual.entries)
        self.virtual = VirtualChanges(virtual, self.tally)
        self.may_be_redefined = False
        self._written: set[str] = set()
        self._altered: set[str] = set()
        self._changes_seen = held.connection.total_changes
        held.connection.set_authorizer(self._note)

    def catch_up(self) -> None:
        connection, then = self._held.connection, self._template.layout
        if self.may_be_redefined:
            now = read_layout(connection, then, self._template.virtual.storage)
            self.tally.set(SCHEMA_TABLE.name, now.difference(then))
            self._altered.update(name for name in then.shape if not now.is_as_in(then, name))
            self._held.tracker.distrust(self._altered.intersection(self._template.ordinary))
        if self.may_be_redefined or connection.total_changes != self._changes_seen:
            self.virtual.catch_up(connection, (self._written | self._altered).__contains__)
        self.may_be_redefined, self._changes_seen = False, connection.total_changes

    def _note(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        """Note each table that a statement may write, itself or through triggers, as SQLite compiles it."""
        if action in _WRITES:
            self._written.add(first or "")
            self.may_be_redefined |= first == "sqlite_master"
        elif action == sqlite3.SQLITE_ALTER_TABLE:
            self._altered.add(second or "")
        return sqlite3.SQLITE_OK


class MemoryInstance(SqliteInstance):
    """One attempt's hold on a database. Whatever keeps it longer cannot reach the next attempt's rows."""

    def __init__(self, held: Reusable) -> None:
        super().__init__(held.template, held.stand_ins)
        self._held: Reusable | None = held
        self._untriggered = _Untriggered(held) if held.template.virtual.tables else None

    def watch_definitions(self) -> None:
        """Prepare for a statement that may change one."""
        self._untriggered = self._untriggered or _Untriggered(self.held)
        self._untriggered.may_be_redefined = True

    @property
    def held(self) -> Reusable:
        if self._held is None:
            raise sqlite3.ProgrammingError("this database's attempt is over")
        return self._held

    def let_go(self) -> None:
        self._held = None

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        return nullcontext(self.held.connection)

    def _database(self, connection: sqlite3.Connection) -> Database:
        return _WatchedDatabase(connection, self)

    def _rolled_back(self) -> None:
        self.held.tracker.discard()

    def start_with(self, start: StartRows) -> list[tuple[str, Row]]:
        # A pragma makes SQLite compile every statement again, so it is tried without one first.
        with suppress(UnfitRows):
            return self._insert(start, any_order=False)
        stored, self.held.dirty = self._insert(start, any_order=True), False  # that pragma ends with its commit
        if not self.template.virtual.tables:
            self._untriggered = None
            self.held.connection.set_authorizer(None)
        return stored

    @contextmanager
    def reading(self) -> Iterator[Database]:
        reader = None if self.held.dirty else self.held.reader
        source = super().reading() if reader is None else nullcontext(self._database(reader))
        with self._sure_of_collations(), source as db:
            yield db

    def put_back(self, removed: StartRows, added: StartRows) -> None:
        self.held.dirty = True
        super().put_back(removed, added)

    def mark_start(self) -> None:
        if self._untriggered:
            self._untriggered.catch_up()
            self._untriggered.virtual.mark_start()
            self._untriggered.tally.mark_start()
        if self.held.tracker.mark_start():
            self.held.start = None

    def watch_keys(self) -> None:
        """The tracker always does."""

    def _assigned_rowids(self, table: str, values: Collection[Any]) -> Collection[Any] | None:
        return [value for value in values if self.held.tracker.was_assigned(table, value)]

    def collect(self) -> list[Change]:
        if self._untriggered is None:
            return self.held.tracker.collect()
        self._untriggered.catch_up()
        return self._untriggered.tally.collect() + self.held.tracker.collect()

    def net_changes(self) -> list[Change]:
        others = self._untriggered.tally.net_changes() if self._untriggered else []
        return others + self.held.tracker.net_changes()


class SqliteStore:
    secrets = ()
    blocks = one_at_a_time = False
    repeatable = True

    def __init__(self, template: Template) -> None:
        self._template = self.template = template
        self.tables = {name: stored.table for name, stored in template.tables.items()}
        self.declared = {name: declared_table(template.connection, table) for name, table in self.tables.items()}
        self._start_keys = StartKeys(self.tables)
        self._spares: deque[Reusable] = deque()
        self.untracked = template.unreadable
        # The header holds SQLite's own version. A database with no table has no pages to serialize.
        self.digest = digest(template.connection.serialize()[100:] if template.tables else b"")

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        query = f"select {quote(column)} from {quote(table)} where {quote(column)} is not null limit {most}"
        return [value for (value,) in self._template.connection.execute(query)]

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        try:
            yield {}
        finally:
            while self._spares:
                self._spares.pop().close()

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        held = self._spare(start) or Reusable(self._template)
        copy = MemoryInstance(held)
        try:
            if held.start is not start:
                is_confirmed = self._start_keys.require_same(start, copy.start_with(start))
                held.began_with(start if is_confirmed else None)
            yield copy
        finally:
            copy.let_go()
            if held.may_be_reused:
                self._spares.append(held)
            else:
                held.close()

    def _spare(self, start: StartRows) -> Reusable | None:
        try:
            spare = self._spares.pop()
        except IndexError:
            return None
        if spare.rewind(to_task=spare.start is start):
            return spare
        spare.close()
        return None
