"""Give each attempt a SQLite database for Python tools: in memory, or in a private file if it is large.

After an attempt, the touched rows are restored and the database is reused, so a large database costs no more.
"""

from __future__ import annotations

import re
import sqlite3
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from stategrade.core.changes import Change, Row
from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest, read_text
from stategrade.core.limits import MAX_DATA_SIZE
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.sandbox.source.file_watch import save_backup, watch_file
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.source.names import FileNames
from stategrade.sandbox.stores import disk
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, RowsRejected, StartKeys, StartRows, Store
from stategrade.sandbox.stores.database import Database, quote
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE, ChangeLedger
from stategrade.sandbox.stores.sqlite.collations import EmulatedCollations
from stategrade.sandbox.stores.sqlite.instance import InstanceDatabase, SqliteInstance
from stategrade.sandbox.stores.sqlite.schema import StoredTable, read_declared_table, read_layout
from stategrade.sandbox.stores.sqlite.snapshot import FOR_SCRATCH_FILES, measure_size, write_file
from stategrade.sandbox.stores.sqlite.template import Template, connect, list_changed_tables
from stategrade.sandbox.stores.sqlite.tracking import Images, Tracker, make_address_condition, value_from_json
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualChanges

_LARGEST_QUICK = 2**25  # bytes; copying or scanning more would hold up the event loop
_PROGRESS_HANDLER_STEPS = 1_000_000
_INFINITIES = ("inf", "-inf")  # in a row's JSON, these numbers look the same as text


_ABOUT_ROWS = re.compile(r"(\s|--[^\n]*\n|/\*.*?\*/)*+(select|insert|update|delete|replace|with)\b", re.I | re.S)
_WRITES = (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_DROP_VTABLE)


class SqliteStore(Store):
    """This store gives each attempt a copy that only this process opens, and reuses the copies of finished attempts."""

    tools_write_directly = False
    repeatable = True
    real_clock_in = None
    placeholders = ("database_url", "database_path")

    def __init__(self, template: Template, folder: Path = Path()) -> None:
        self._template, self._folder = template, folder
        self.tables = {name: stored.table for name, stored in template.tables.items()}
        self.declared = {name: read_declared_table(template.connection, table) for name, table in self.tables.items()}
        self._start_keys = StartKeys(self.tables)
        self._spares: deque[ReusableDatabase] = deque()
        self.untracked = template.unreadable
        self.digest = template.compute_digest()
        self.is_blocking = measure_size(template.connection) > _LARGEST_QUICK
        self._files: disk.FileCopies | None = None

    def describe_source(self) -> GuardedSource | None:
        template = self._template
        if template.is_script:
            return None
        names = FileNames.for_suite(template.path, self._folder)
        return GuardedSource(
            names,
            identify=names.identify,
            watching=watch_file,
            list_changes=partial(list_changed_tables, template, names.path),
            save_content=partial(save_backup, template.connection, names.path),
            client="sqlite3",
            may_watch_early=True,
        )

    def compute_pin(self) -> str:
        """Pin a script by its text. The database that it builds depends on SQLite's version and on the clock."""
        return digest(read_text(self._template.path, MAX_DATA_SIZE)) if self._template.is_script else self.digest

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        query = f"select {quote(column)} from {quote(table)} where {quote(column)} is not null limit {most}"
        return [value for (value,) in self._template.connection.execute(query)]

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with self._keep_copies_on_disk() if self._template.file else nullcontext():
            try:
                yield {}
            finally:
                while self._spares:
                    self._spares.pop().close()

    @contextmanager
    def _keep_copies_on_disk(self) -> Iterator[disk.FileCopies]:
        original = self._template.file
        with scratch_folder(original and original.parents[1]) as folder:
            if original is None:
                try:
                    write_file(self._template.connection, original := folder / "template")
                except sqlite3.Error as error:
                    raise BadInput(f"the database cannot be copied to {folder}: {error}") from None
            files = disk.FileCopies(original, folder)
            if not files.count_room() and disk.inherited_files is None:  # a worker waits for the others' copies
                raise BadInput(f"{self._template.path}: {files.describe_lack_of_room()}")
            self._files = files
            try:
                yield files
            finally:
                self._files = None

    def count_copies_on_disk(self) -> int | None:
        return None if self._files is None else self._files.count_room() + len(self._spares)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        database = self._take_spare(start) or ReusableDatabase(self._template, self._files)
        copy = MemoryInstance(database)
        try:
            if database.start is not start:
                is_confirmed = self._start_keys.require_same(start, copy.insert_start_rows(start))
                database.mark_task_start(start if is_confirmed else None)
            yield copy
        finally:
            copy.release()
            # On a full disk, another process may be waiting for the room.
            if database.may_be_reused and (self._files is None or self._files.count_room()):
                self._spares.append(database)
            else:
                database.close()

    def _take_spare(self, start: StartRows) -> ReusableDatabase | None:
        """Return a used database, rewound to `start` if it has those rows and else to the template, or None."""
        try:
            spare = self._spares.pop()
        except IndexError:
            return None
        if spare.rewind(to_task=spare.start is start):
            return spare
        spare.close()
        return None


class MemoryInstance(SqliteInstance):
    """This lends a database to one attempt. Code that keeps it afterwards cannot reach the next attempt's rows."""

    def __init__(self, database: ReusableDatabase) -> None:
        super().__init__(database.template, database.emulated)
        self._database_in_use: ReusableDatabase | None = database
        self._schema_tracker = _SchemaTracker(database) if database.template.virtual.tables else None

    def watch_definitions(self) -> None:
        """Prepare for a statement that may change the schema."""
        self._schema_tracker = self._schema_tracker or _SchemaTracker(self.database)
        self._schema_tracker.may_be_redefined = True

    @property
    def database(self) -> ReusableDatabase:
        if self._database_in_use is None:
            raise sqlite3.ProgrammingError("this database's attempt is over")
        return self._database_in_use

    def release(self) -> None:
        self._database_in_use = None

    def _open_connection(self) -> AbstractContextManager[sqlite3.Connection]:
        return nullcontext(self.database.connection)

    def _make_database(self, connection: sqlite3.Connection) -> Database:
        return _WatchedDatabase(connection, self)

    def _on_rollback(self) -> None:
        self.database.tracker.discard()

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        # Deferring foreign keys takes a pragma, which makes SQLite recompile every statement. So try without it first.
        with suppress(RowsRejected):
            return self._insert(start, any_order=False)
        stored = self._insert(start, any_order=True)
        self.database.dirty = False  # the pragma that defers foreign keys ended with the commit
        if not self.template.virtual.tables:
            self._schema_tracker = None
            self.database.connection.set_authorizer(None)
        return stored

    @contextmanager
    def reading(self) -> Iterator[Database]:
        reader = None if self.database.dirty else self.database.reader
        source = super().reading() if reader is None else nullcontext(self._make_database(reader))
        with self._require_certain_collations(), source as db:
            yield db

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        self.database.dirty = True
        super().apply_changes(removed, added)

    def mark_start(self) -> None:
        if self._schema_tracker:
            self._schema_tracker.refresh()
            self._schema_tracker.virtual.mark_start()
            self._schema_tracker.ledger.mark_start()
        if self.database.tracker.mark_start():
            self.database.start = None

    def watch_keys(self) -> None:
        """Do nothing, because the tracker always records assigned keys."""

    def _find_assigned_rowids(self, table: str, values: Collection[Any]) -> Collection[Any] | None:
        return [value for value in values if self.database.tracker.was_assigned(table, value)]

    def collect_changes(self) -> list[Change]:
        if self._schema_tracker is None:
            return self.database.tracker.collect()
        self._schema_tracker.refresh()
        return self._schema_tracker.ledger.collect() + self.database.tracker.collect()

    def net_changes(self) -> list[Change]:
        others = self._schema_tracker.ledger.net_changes() if self._schema_tracker else []
        return others + self.database.tracker.net_changes()


class _WatchedDatabase(InstanceDatabase):
    """This `Database` notices the statements whose effects the tracker's triggers would miss."""

    def __init__(self, connection: sqlite3.Connection, copy: MemoryInstance) -> None:
        super().__init__(connection, copy)
        self._copy = copy

    def _run(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        database = self._copy.database
        is_about_rows, may_replace = _classify_statement(sql)
        if not is_about_rows:
            database.dirty = True
            self._copy.watch_definitions()
        database.tracker.may_have_replaced |= may_replace
        return super()._run(sql, parameters)


@lru_cache(4096)
def _classify_statement(statement: str) -> tuple[bool, bool]:
    """Return whether a statement can affect only rows, and whether it may replace a row."""
    return bool(_ABOUT_ROWS.match(statement)), "replace" in statement.lower()


class _SchemaTracker:
    """This tracks the changes that triggers cannot see: those to the schema and to virtual tables."""

    def __init__(self, database: ReusableDatabase) -> None:
        self._database_in_use, self._template = database, database.template
        virtual = database.template.virtual
        self.ledger = ChangeLedger({name: table.table for name, table in virtual.tables.items()}, virtual.entries)
        self.virtual = VirtualChanges(virtual, self.ledger)
        self.may_be_redefined = False
        self._written: set[str] = set()
        self._altered: set[str] = set()
        self._changes_seen = database.connection.total_changes
        database.connection.set_authorizer(self._authorize)

    def refresh(self) -> None:
        connection, then = self._database_in_use.connection, self._template.layout
        if self.may_be_redefined:
            now = read_layout(connection, then, self._template.virtual.storage)
            self.ledger.set(SCHEMA_TABLE.name, now.difference(then))
            self._altered.update(name for name in then.shape if not now.has_same_table(then, name))
            self._database_in_use.tracker.scan_in_full(self._altered.intersection(self._template.ordinary))
        if self.may_be_redefined or connection.total_changes != self._changes_seen:
            self.virtual.refresh(connection, (self._written | self._altered).__contains__)
        self.may_be_redefined = False
        self._changes_seen = connection.total_changes

    def _authorize(self, action: int, first: str | None, second: str | None, *_: str | None) -> int:
        """Record each table that a statement may write, directly or through triggers, as SQLite compiles it."""
        if action in _WRITES:
            self._written.add(first or "")
            self.may_be_redefined |= first == "sqlite_master"
        elif action == sqlite3.SQLITE_ALTER_TABLE:
            self._altered.add(second or "")
        return sqlite3.SQLITE_OK


class ReusableDatabase:
    """This is a database that can be rewound to a task's start, or to the suite's.

    Reading and rewinding have their own connections, because a pragma would discard the compiled statements.
    """

    def __init__(self, template: Template, files: disk.FileCopies | None) -> None:
        """Copy the template to one of `files`, or else into memory."""
        self._is_shared = not template.virtual.tables and not template.unreadable
        self._is_on_disk = files is not None
        self._cleanup = ExitStack()
        self.emulated = EmulatedCollations(template.collations, shares_order=False)
        self.template = template
        self._name: Path | str
        if files is None:
            self._name = f"file:/stategrade-{uuid4().hex}?vfs=memdb" if self._is_shared else ":memory:"
            self.connection, source = self._connect(self._name), template.connection
            _copy_template(template, self.connection)
        else:
            self._name = files.make(template.file_name)
            self._cleanup.callback(files.remove, self._name)
            # Each copy has its own connection to the original, because it may have its own thread.
            self.connection, source = self._connect(self._name), self._connect(f"{files.original.as_uri()}?immutable=1")
        self.connection.execute(f"pragma foreign_keys = {template.foreign_keys}")
        self.tracker = Tracker(self.connection, source, template.ordinary)
        self.start: StartRows | None = None  # the task's start rows, if the database has them
        self.dirty = False  # true after a change that restoring rows would not undo
        self._triggers = source.execute("select name, sql from sqlite_schema where type = 'trigger'").fetchall()
        self._has_counters = bool(
            source.execute("select 1 from sqlite_schema where name = 'sqlite_sequence'").fetchall()
        )
        self._suite_counters = self._task_counters = self._read_counters()

    @cached_property
    def reader(self) -> sqlite3.Connection | None:
        if not self._is_shared:
            return None
        reader = self._connect(self._name)
        reader.execute("pragma query_only = on")
        return reader

    @property
    def may_be_reused(self) -> bool:
        return self._is_shared and not self.dirty and not self.connection.in_transaction

    def mark_task_start(self, start: StartRows | None) -> None:
        """Mark the current state as the task's start. Pass None if later attempts must not reuse these start rows."""
        self.tracker.mark_start()
        self.start = start
        self._task_counters = self._read_counters()

    def rewind(self, *, to_task: bool) -> bool:
        """Restore the task's start, or else the suite's. Return False if that fails, and the database is unusable."""
        try:
            images = self.tracker.rewind(to_mark=to_task)
            counters = self._task_counters if to_task else self._suite_counters
            if any(images.values()) or counters != self._read_counters():
                self._restore(images, counters)
        except (sqlite3.Error, ValueError):
            return False
        self.start = self.start if to_task else None
        return True

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _writer(self) -> sqlite3.Connection:
        writer = self._connect(self._name)
        writer.execute("pragma foreign_keys = off")
        return writer

    def _connect(self, name: Path | str) -> sqlite3.Connection:
        connection = self._cleanup.enter_context(closing(connect(self.template.now, name, timeout=0)))
        self.emulated.register(connection)
        if self._is_on_disk:
            connection.executescript(FOR_SCRATCH_FILES)
        connection.set_progress_handler(lambda: None, _PROGRESS_HANDLER_STEPS)  # lets Ctrl-C and time limits interrupt
        return connection

    def _read_counters(self) -> list[Any]:
        """Read the AUTOINCREMENT counters."""
        return self.connection.execute("select * from sqlite_sequence").fetchall() if self._has_counters else []

    def _restore(self, images: Images, counters: list[Any]) -> None:
        writer = self._writer
        writer.execute("begin")
        with writer:
            for name, _ in self._triggers:
                writer.execute(f"drop trigger {quote(name)}")
            for name, rows in images.items():
                stored = self.template.tables[name]
                writer.executemany(f"delete from {quote(name)} where {make_address_condition(stored.address)}", rows)
                kept = [
                    (*at[: len(_get_hidden_rowid(stored))], *row.values())
                    for at, row in rows.items()
                    if row is not None
                ]
                if any(value in _INFINITIES for row in kept for value in row):
                    raise ValueError
                if kept:
                    columns = [*_get_hidden_rowid(stored), *stored.table.columns]
                    target = (
                        f"{quote(name)} ({', '.join(map(quote, columns))}) values ({', '.join('?' * len(columns))})"
                    )
                    writer.executemany(
                        f"insert or abort into {target}", (list(map(value_from_json, row)) for row in kept)
                    )
            if self._has_counters:
                writer.execute("delete from sqlite_sequence")
                writer.executemany("insert into sqlite_sequence values (?, ?)", counters)
            for _, definition in self._triggers:
                writer.execute(definition)


def _get_hidden_rowid(stored: StoredTable) -> tuple[str, ...]:
    """Return the rowid's name if no column holds the rowid. It must be restored too, because it orders the rows."""
    return () if stored.key_is_rowid or stored.address == stored.table.key else stored.address


def _copy_template(template: Template, target: sqlite3.Connection) -> None:
    if not template.uses_wal or not template.tables:
        return template.connection.backup(target)
    pages = bytearray(template.connection.serialize())
    pages[18:20] = b"\1\1"  # a shared in-memory database cannot be opened if its header says WAL
    with closing(sqlite3.connect(":memory:")) as unmarked:
        unmarked.deserialize(pages)
        return unmarked.backup(target)
