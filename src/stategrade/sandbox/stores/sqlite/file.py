"""A SQLite file for each attempt, for a server or an agent that writes from another process.

Nothing is added to an agent's file. It is compared with the template, so no way of writing hides a change.
"""

import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.base import DatabaseInstance, StartRows
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE, Counts, Tally, counts_of, difference
from stategrade.sandbox.stores.sqlite.collations import StandIns
from stategrade.sandbox.stores.sqlite.instance import SqliteInstance
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.schema import KEY_LOG, Layout, StoredTable, read_layout
from stategrade.sandbox.stores.sqlite.template import Template, connect
from stategrade.sandbox.stores.sqlite.tracking import as_json
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualChanges

_LOCK_WAIT = 0.5  # seconds
_CLOCK_GRAIN = 50_000_000  # nanoseconds within which two writes may leave a file with one time


class SqliteFileStore(SqliteStore):
    blocks = True
    repeatable = False
    _original: Path

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with scratch_folder() as folder:
            self._original = folder / "template"
            try:
                with closing(sqlite3.connect(self._original)) as original:
                    self._template.connection.backup(original)
                    original.execute(f"pragma journal_mode = {'wal' if self._template.uses_wal else 'delete'}")
            except sqlite3.Error as error:
                raise BadInput(f"the database cannot be copied to {folder}: {error}") from None
            yield {}

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        folder = Path(tempfile.mkdtemp(dir=self._original.parent))
        try:
            try:
                path = shutil.copyfile(self._original, folder / self._template.file_name)
            except OSError as error:
                raise InfrastructureError(
                    "sandbox", f"the database cannot be copied to {folder}: {error.strerror}"
                ) from None
            copy = FileInstance(self._template, self._original, path)
            if start:
                self._start_keys.require_same(start, copy.start_with(start))
            yield copy
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class FileInstance(SqliteInstance):
    def __init__(self, template: Template, original: Path, path: Path) -> None:
        super().__init__(template, StandIns(template.collations, shares_order=True))
        self._original, self._path = original, path
        self.address = DatabaseAddress(f"sqlite:///{path}", str(path))
        self._tally = Tally({name: stored.table for name, stored in template.tables.items()}, self._reusing_keys)
        self._compared_at: list[tuple[int, int, int]] | None = None
        self._virtual = VirtualChanges(template.virtual, self._tally)

    @property
    def _reusing_keys(self) -> Collection[str]:
        return [name for name, stored in self.template.tables.items() if stored.reuses_keys]

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Never kept open: it would stand in a writer's way, and miss a file that was replaced."""
        with closing(connect(self.template.now, self._path)) as connection:
            connection.text_factory = _any_text
            self._stand_ins.register(connection)
            yield connection

    def mark_start(self) -> None:
        self._compare()
        self._virtual.mark_start()
        self._tally.mark_start()

    def watch_keys(self) -> None:
        """Add triggers that log each insert. Before one, a key that SQLite is about to choose reads as -1."""
        with suppress(sqlite3.OperationalError), self._connected() as connection:  # a server may keep it locked
            connection.execute("begin")
            connection.execute(f"create table {KEY_LOG} (name, moment, key)")
            for number, (name, stored) in enumerate(self.template.tables.items()):
                for moment in ("before", "after") if stored.key_is_rowid else ():
                    connection.execute(
                        f"create trigger {KEY_LOG}_{moment}_{number} {moment} insert on {quote(name)} begin"
                        f" insert into {KEY_LOG} values ({number}, '{moment}', new.{quote(stored.address[0])}); end"
                    )
            connection.commit()
        self.mark_start()

    def _assigned_rowids(self, table: str, values: Collection[Any]) -> Collection[Any] | None:
        query = f"select moment, key from {KEY_LOG} where name = ? order by rowid"
        try:
            with self._connected() as connection:
                log = connection.execute(query, [list(self.template.tables).index(table)]).fetchall()
        except sqlite3.Error:  # the writer has replaced the file, or keeps it locked
            return None
        chosen = {key for moment, key in log if moment == "before"}
        return {key for moment, key in log if moment == "after" and key not in chosen}.intersection(values)

    def collect(self) -> list[Change]:
        if self._file_state() != self._compared_at:
            self._compare()
        return self._tally.collect()

    def net_changes(self) -> list[Change]:
        self._compare()
        return self._tally.net_changes()

    def _file_state(self) -> list[tuple[int, int, int]]:
        states = []
        for suffix in ("", "-wal"):
            with suppress(OSError):
                status = Path(f"{self._path}{suffix}").stat()
                states.append((status.st_ctime_ns, status.st_size, status.st_ino))
        return states

    def _compare(self) -> None:
        state = self._file_state()
        settled = all(time.time_ns() - written > _CLOCK_GRAIN for written, _, _ in state)
        try:
            try:
                self._compare_file(self._path)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                # A writer keeps its lock. What it has committed can still be read from a copy of its files.
                with tempfile.TemporaryDirectory(dir=self._original.parent) as folder:
                    for suffix in ("", "-wal", "-journal"):
                        with suppress(FileNotFoundError):
                            shutil.copyfile(f"{self._path}{suffix}", f"{folder}/copy{suffix}")
                    self._compare_file(Path(folder, "copy"))
        except (sqlite3.Error, OSError) as error:
            raise InfrastructureError("sandbox", f"the attempt's database cannot be read: {error}") from None
        self._compared_at = state if settled else None

    def _compare_file(self, path: Path) -> None:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", _LOCK_WAIT, uri=True)) as connection:
            connection.text_factory = _any_text
            self._stand_ins.register(connection)
            connection.execute("attach ? as original", [f"{self._original.as_uri()}?immutable=1"])
            connection.execute("begin")
            then = self.template.layout
            now = read_layout(connection, then, self.template.virtual.storage)
            self._tally.set(SCHEMA_TABLE.name, now.difference(then))
            changed = {name: self._changed_rows(connection, name, now) for name in self.template.ordinary}
            for name, counts in changed.items():
                self._tally.set(name, counts)

            def was_written(name: str) -> bool:
                if name in self.template.virtual.storage:
                    return _differs(connection, name)
                return bool(changed.get(name)) or not now.is_as_in(then, name)

            self._virtual.catch_up(connection, was_written)

    def _changed_rows(self, connection: sqlite3.Connection, name: str, now: Layout) -> Counts:
        stored, then = self.template.tables[name], self.template.layout
        # A key in the application's own order cannot be looked up.
        if now.is_as_in(then, name) and not (stored.address == stored.table.key and self.template.collations):
            return difference(*(_only_in(connection, stored, *s) for s in (("main", "original"), ("original", "main"))))
        rows = _all_rows(connection, "main", stored, now.shape.get(name))
        return difference(rows, _all_rows(connection, "original", stored, then.shape[name]))


def _any_text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _differs(connection: sqlite3.Connection, table: str) -> bool:
    a, b = (f"select * from {schema}.{quote(table)}" for schema in ("main", "original"))
    try:
        return bool(connection.execute(f"select exists ({a} except {b}) or exists ({b} except {a})").fetchall()[0][0])
    except sqlite3.OperationalError:  # it is gone
        return True


def _only_in(connection: sqlite3.Connection, stored: StoredTable, schema: str, other: str) -> Counts:
    name, columns = quote(stored.table.name), stored.table.columns
    a, b = (", ".join(f"{side}.{quote(column)} collate binary" for column in columns) for side in "ab")
    address = " and ".join(f"b.{quote(column)} = a.{quote(column)}" for column in stored.address)
    same = f"select 1 from {other}.{name} b where {address} and (({a}) is ({b})) is true"
    found = connection.execute(f"select {a} from {schema}.{name} a where not exists ({same})")
    return counts_of(as_json(zip(columns, row, strict=True)) for row in found)


def _all_rows(
    connection: sqlite3.Connection, schema: str, stored: StoredTable, present: Collection[str] | None
) -> Counts:
    """Of a table that was altered or dropped. A column that is gone reads as null."""
    if not present:
        return Counter()
    columns = stored.table.columns
    listed = ", ".join(quote(column) if column in present else "null" for column in columns)
    found = connection.execute(f"select {listed} from {schema}.{quote(stored.table.name)}")
    return counts_of(as_json(zip(columns, row, strict=True)) for row in found)
