"""SQLite in memory, for Python tools. A used database is put back and used again, so its size costs nothing."""

import re
import sqlite3
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.core.files import digest
from stategrade.sandbox.database import Database, quote
from stategrade.sandbox.sqlite import CopyDatabase, SqliteCopy
from stategrade.sandbox.sqlite_definitions import read_layout
from stategrade.sandbox.sqlite_reuse import Reusable
from stategrade.sandbox.sqlite_schema import declared_table
from stategrade.sandbox.sqlite_template import Template
from stategrade.sandbox.sqlite_virtual_changes import VirtualChanges
from stategrade.sandbox.stores import SAMPLE_SIZE, Copy, StartKeys, StartRows, UnfitRows
from stategrade.sandbox.tally import SCHEMA_TABLE, Tally

_ABOUT_ROWS = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/)*+(select|insert|update|delete|replace|with)\b", re.I | re.S)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_DROP_VTABLE)


@lru_cache(4096)
def _nature(statement: str) -> tuple[bool, bool]:
    """Whether it can touch nothing but rows, and whether it may replace one."""
    return bool(_ABOUT_ROWS.match(statement)), "replace" in statement.lower()


class _WatchedDatabase(CopyDatabase):
    def __init__(self, connection: sqlite3.Connection, copy: "MemoryCopy") -> None:
        super().__init__(connection, copy)
        self._copy = copy

    def _run(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        held, (is_about_rows, may_replace) = self._copy.held, _nature(sql)
        if not is_about_rows:
            held.is_spoilt = True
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


class MemoryCopy(SqliteCopy):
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
        stored, self.held.is_spoilt = self._insert(start, any_order=True), False  # that pragma ends with its commit
        if not self.template.virtual.tables:
            self._untriggered = None
            self.held.connection.set_authorizer(None)
        return stored

    @contextmanager
    def reading(self) -> Iterator[Database]:
        reader = None if self.held.is_spoilt else self.held.reader
        source = super().reading() if reader is None else nullcontext(self._database(reader))
        with self._sure_of_collations(), source as db:
            yield db

    def put_back(self, removed: StartRows, added: StartRows) -> None:
        self.held.is_spoilt = True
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
    def copy(self, start: StartRows) -> Iterator[Copy]:
        held = self._spare(start) or Reusable(self._template)
        copy = MemoryCopy(held)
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
