"""Give each attempt a SQLite file, for a server or an agent that writes from another process.

Nothing is added to an agent's file. It is compared with the template, so no way of writing can hide a change.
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
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE, ChangeLedger, Counts, count_rows, subtract_counts
from stategrade.sandbox.stores.sqlite.collations import EmulatedCollations
from stategrade.sandbox.stores.sqlite.instance import SqliteInstance
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.schema import KEY_LOG, Layout, StoredTable, read_layout
from stategrade.sandbox.stores.sqlite.template import Template, connect
from stategrade.sandbox.stores.sqlite.tracking import row_to_json
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualChanges

_LOCK_WAIT = 0.5  # seconds
_TIMESTAMP_RESOLUTION = 50_000_000  # nanoseconds; two writes this close together may give a file the same timestamp


class SqliteFileStore(SqliteStore):
    """This store copies the template to a new file for each attempt."""

    is_blocking = True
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
                self._start_keys.require_same(start, copy.insert_start_rows(start))
            yield copy
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class FileInstance(SqliteInstance):
    """This is one attempt's database file."""

    def __init__(self, template: Template, original: Path, path: Path) -> None:
        super().__init__(template, EmulatedCollations(template.collations, shares_order=True))
        self._original, self._path = original, path
        self.address = DatabaseAddress(f"sqlite:///{path}", str(path))
        self._ledger = ChangeLedger(
            {name: stored.table for name, stored in template.tables.items()}, self._reusing_keys
        )
        self._compared_at: list[tuple[int, int, int]] | None = None
        self._virtual = VirtualChanges(template.virtual, self._ledger)

    @property
    def _reusing_keys(self) -> Collection[str]:
        return [name for name, stored in self.template.tables.items() if stored.reuses_keys]

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        """Open a short-lived connection. A lasting one would block writers, and miss a file that was replaced."""
        with closing(connect(self.template.now, self._path)) as connection:
            connection.text_factory = _decode_leniently
            self._emulated.register(connection)
            yield connection

    def mark_start(self) -> None:
        self._compare()
        self._virtual.mark_start()
        self._ledger.mark_start()

    def watch_keys(self) -> None:
        """Add triggers that log each insert.

        In a `before insert` trigger, a key that SQLite will choose reads as -1.
        """
        with suppress(sqlite3.OperationalError), self._open_connection() as connection:  # a server may keep it locked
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

    def _find_assigned_rowids(self, table: str, values: Collection[Any]) -> Collection[Any] | None:
        query = f"select moment, key from {KEY_LOG} where name = ? order by rowid"
        try:
            with self._open_connection() as connection:
                log = connection.execute(query, [list(self.template.tables).index(table)]).fetchall()
        except sqlite3.Error:  # the writer has replaced the file, or keeps it locked
            return None
        chosen = {key for moment, key in log if moment == "before"}
        return {key for moment, key in log if moment == "after" and key not in chosen}.intersection(values)

    def collect_changes(self) -> list[Change]:
        if self._read_file_state() != self._compared_at:
            self._compare()
        return self._ledger.collect()

    def net_changes(self) -> list[Change]:
        self._compare()
        return self._ledger.net_changes()

    def _read_file_state(self) -> list[tuple[int, int, int]]:
        states = []
        for suffix in ("", "-wal"):
            with suppress(OSError):
                status = Path(f"{self._path}{suffix}").stat()
                states.append((status.st_ctime_ns, status.st_size, status.st_ino))
        return states

    def _compare(self) -> None:
        """Compare the file with the template, and update the ledger."""
        state = self._read_file_state()
        settled = all(time.time_ns() - written > _TIMESTAMP_RESOLUTION for written, _, _ in state)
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
            connection.text_factory = _decode_leniently
            self._emulated.register(connection)
            connection.execute("attach ? as original", [f"{self._original.as_uri()}?immutable=1"])
            connection.execute("begin")
            then = self.template.layout
            now = read_layout(connection, then, self.template.virtual.storage)
            self._ledger.set(SCHEMA_TABLE.name, now.difference(then))
            changed = {name: self._count_changed_rows(connection, name, now) for name in self.template.ordinary}
            for name, counts in changed.items():
                self._ledger.set(name, counts)

            def was_written(name: str) -> bool:
                if name in self.template.virtual.storage:
                    return _differs(connection, name)
                return bool(changed.get(name)) or not now.has_same_table(then, name)

            self._virtual.refresh(connection, was_written)

    def _count_changed_rows(self, connection: sqlite3.Connection, name: str, now: Layout) -> Counts:
        stored, then = self.template.tables[name], self.template.layout
        # A key that uses the application's own collation cannot be looked up.
        if now.has_same_table(then, name) and not (stored.address == stored.table.key and self.template.collations):
            added = _count_rows_only_in(connection, stored, "main", "original")
            return subtract_counts(added, _count_rows_only_in(connection, stored, "original", "main"))
        rows = _count_all_rows(connection, "main", stored, now.shape.get(name))
        return subtract_counts(rows, _count_all_rows(connection, "original", stored, then.shape[name]))


def _decode_leniently(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _differs(connection: sqlite3.Connection, table: str) -> bool:
    a, b = (f"select * from {schema}.{quote(table)}" for schema in ("main", "original"))
    try:
        return bool(connection.execute(f"select exists ({a} except {b}) or exists ({b} except {a})").fetchall()[0][0])
    except sqlite3.OperationalError:  # it is gone
        return True


def _count_rows_only_in(connection: sqlite3.Connection, stored: StoredTable, schema: str, other: str) -> Counts:
    """Count the rows that a table has in `schema` and does not have in `other`."""
    name, columns = quote(stored.table.name), stored.table.columns
    a, b = (", ".join(f"{side}.{quote(column)} collate binary" for column in columns) for side in "ab")
    address = " and ".join(f"b.{quote(column)} = a.{quote(column)}" for column in stored.address)
    same = f"select 1 from {other}.{name} b where {address} and (({a}) is ({b})) is true"
    found = connection.execute(f"select {a} from {schema}.{name} a where not exists ({same})")
    return count_rows(row_to_json(zip(columns, row, strict=True)) for row in found)


def _count_all_rows(
    connection: sqlite3.Connection, schema: str, stored: StoredTable, present: Collection[str] | None
) -> Counts:
    """Count all rows of a table that may have been altered or dropped. A dropped column reads as null."""
    if not present:
        return Counter()
    columns = stored.table.columns
    listed = ", ".join(quote(column) if column in present else "null" for column in columns)
    found = connection.execute(f"select {listed} from {schema}.{quote(stored.table.name)}")
    return count_rows(row_to_json(zip(columns, row, strict=True)) for row in found)
