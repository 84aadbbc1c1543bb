"""Give each attempt a SQLite file, for a server or an agent that writes from another process.

Nothing is added to an agent's file. It is compared with the template, so no way of writing can hide a change.
"""

import os
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.base import DatabaseInstance, StartRows
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.disk import FileCopies
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE, ChangeLedger
from stategrade.sandbox.stores.restoring import CannotRestore, Restore
from stategrade.sandbox.stores.sqlite.btree import MALFORMED
from stategrade.sandbox.stores.sqlite.collations import EmulatedCollations
from stategrade.sandbox.stores.sqlite.comparison import count_changed_rows
from stategrade.sandbox.stores.sqlite.instance import SqliteInstance
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.pages import ChangedPages, OriginalPages, PageReader, uses_wal
from stategrade.sandbox.stores.sqlite.restoring import copy_in_place
from stategrade.sandbox.stores.sqlite.schema import KEY_LOG, read_layout
from stategrade.sandbox.stores.sqlite.snapshot import set_wal_mode
from stategrade.sandbox.stores.sqlite.template import Template, connect
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualChanges

_LOCK_WAIT = 0.5  # seconds
_TIMESTAMP_RESOLUTION = 50_000_000  # nanoseconds; two writes this close together may give a file the same timestamp
_LARGEST_UNFLUSHED = 2**28  # bytes


class SqliteFileStore(SqliteStore):
    """This store copies the template to a new file for each attempt."""

    repeatable = False

    def __init__(self, template: Template, folder: Path = Path()) -> None:
        super().__init__(template, folder)
        self.is_blocking = True
        self._pages: OriginalPages | None = None

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with (
            self._keep_copies_on_disk() as files,
            files.original.open("rb", buffering=0) as original,
            closing(
                connect(self._template.now, _make_uri(self._template, files))
            ) as connection,  # keeps the shared schema
        ):
            with suppress(*MALFORMED):  # the file is empty or damaged, so its tables are compared whole
                self._pages = OriginalPages(original.fileno(), connection)
            yield {}

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        files = self._files
        assert files, "the store is not running"
        path = files.make(self._template.file_name)
        try:
            set_wal_mode(path, self._template.uses_wal)
            with closing(PageReader(self._pages)) as reader, closing(_Spare()) as spare:
                if path.stat().st_size > _LARGEST_UNFLUSHED:
                    _flush(reader.open(path))
                copy = FileInstance(self._template, files, path, reader, spare)
                copy.mark_as_fresh()
                if start:
                    self._start_keys.require_same(start, copy.insert_start_rows(start))
                yield copy
        finally:
            files.remove(path)

    def digest_state(self) -> str:
        return self.digest


class _Spare(dict[tuple[int, int], sqlite3.Connection]):
    """This holds the connection of the last comparison, by its file's identity, since a schema is slow to parse."""

    def close(self) -> None:
        while self:
            self.popitem()[1].close()


class FileInstance(SqliteInstance):
    """This is one attempt's database file."""

    def __init__(self, template: Template, files: FileCopies, path: Path, reader: PageReader, spare: _Spare) -> None:
        super().__init__(template, EmulatedCollations(template.collations, shares_order=True))
        self._files, self._path, self._reader, self._spare = files, path, reader, spare
        self.address = DatabaseAddress(f"sqlite:///{path}", str(path))
        self._ledger = ChangeLedger(
            {name: stored.table for name, stored in template.tables.items()}, self._reusing_keys
        )
        self._compared_at: list[tuple[int, ...]] | None = None
        self._written: set[str] = set()  # the tables whose pages have ever differed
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

    def mark_as_fresh(self) -> None:
        """Record that the file is a plain copy of the original, which needs no comparison until it is written."""
        os.utime(self._path, (time.time() - 1,) * 2)  # so that even an immediate write changes the time
        self._compared_at = self._read_file_state()

    def save_state(self, stack: ExitStack) -> Restore:
        def copy(source: Path, target: Path) -> FileInstance:
            if not self._files.count_room():  # for the saved file, or for the journal of a restore
                raise CannotRestore(self._files.describe_lack_of_room())
            copy_in_place(source, target)
            return FileInstance(self.template, self._files, self._path, self._reader, self._spare)

        saved = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._files.folder)), "saved")
        at_start = copy(self._path, saved).collect_changes()

        def restore() -> FileInstance:
            restored = copy(saved, self._path)
            if restored.collect_changes() != at_start:
                raise CannotRestore("it wrote to its database while that was being restored")
            return restored

        return restore

    def mark_start(self) -> None:
        self._compare_if_written()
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
        self._compare_if_written()
        return self._ledger.collect()

    def net_changes(self) -> list[Change]:
        self._compare()
        return self._ledger.net_changes()

    def _compare_if_written(self) -> None:
        if self._read_file_state() != self._compared_at:
            self._compare()

    def _read_file_state(self) -> list[tuple[int, ...]]:
        """Return the files' times and sizes. Skip an empty log, which a reader makes."""
        states: list[tuple[int, ...]] = []
        for suffix in ("", "-wal"):
            with suppress(OSError):
                if (status := Path(f"{self._path}{suffix}").stat()).st_size:
                    states.append((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
        return states

    def _compare(self) -> None:
        """Compare the file with the template, and update the ledger."""
        state = self._read_file_state()
        settled = all(time.time_ns() - written > _TIMESTAMP_RESOLUTION for written, *_ in state)
        try:
            try:
                self._compare_file(self._path)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                # A writer keeps its lock. What it has committed can still be read from a copy of its files.
                with tempfile.TemporaryDirectory(dir=self._files.folder) as folder:
                    for suffix in ("", "-wal", "-journal"):
                        with suppress(FileNotFoundError):
                            self._reader.copy(f"{self._path}{suffix}", f"{folder}/copy{suffix}")
                    self._compare_file(Path(folder, "copy"))
        except (sqlite3.Error, OSError) as error:
            raise InfrastructureError("sandbox", f"the attempt's database cannot be read: {error}") from None
        finally:
            self._reader.close(only_deleted=True)
        self._compared_at = state if settled else None

    @contextmanager
    def _begin_comparison(self, path: Path) -> Iterator[tuple[sqlite3.Connection, ChangedPages | None]]:
        """Open a read transaction on the file, with the original attached."""
        descriptor, pages = self._reader.open(path), None
        identity = ((status := os.fstat(descriptor)).st_dev, status.st_ino)
        with ExitStack() as stack:
            if connection := self._spare.pop(identity, None):
                stack.callback(connection.close)
                with suppress(sqlite3.Error):
                    pages = self._reader.begin(connection, path, descriptor)
            if not (connection and pages and pages.has_same_schema):  # else it may not have noticed the new schema
                stack.close()
                self._spare.close()
                uri = f"{path.as_uri()}?mode=rw"
                connection = sqlite3.connect(uri, _LOCK_WAIT, check_same_thread=False, uri=True)
                stack.callback(connection.close)
                connection.text_factory = _decode_leniently
                self._emulated.register(connection)
                connection.execute("pragma cache_size = -128")  # this also reads the encoding, which attaching needs
                connection.execute("attach ? as original", [_make_uri(self.template, self._files)])
                connection.execute("pragma original.cache_size = -128")
                pages = self._reader.begin(connection, path, descriptor)
            yield connection, pages
            # Even an idle connection locks a file in WAL mode, and a virtual table has a cache of its own.
            may_idle = not (self.template.virtual.tables or uses_wal(connection))
            if may_idle and path == self._path and pages and pages.has_same_schema:
                connection.rollback()
                connection.execute("pragma shrink_memory")  # a file that is overwritten may keep its change counter
                self._spare[identity] = connection
                stack.pop_all()

    def _compare_file(self, path: Path) -> None:
        template = self.template
        with self._begin_comparison(path) as (connection, pages):
            then = template.layout
            now = then if pages and pages.has_same_schema else read_layout(connection, then, template.virtual.storage)

            def is_intact(name: str) -> bool:
                return pages is not None and pages.is_intact(name) and (now is then or now.has_same_table(then, name))

            changed = {
                name: count_changed_rows(connection, template, name, now, pages)
                for name in template.ordinary
                if not is_intact(name)
            }

            def was_written(name: str) -> bool:
                if name in template.virtual.storage:
                    return not is_intact(name)
                return bool(changed.get(name)) or not now.has_same_table(then, name)

            self._ledger.set(SCHEMA_TABLE.name, Counter() if now is then else now.difference(then))
            self._written.update(changed)
            for name in filter(self._written.__contains__, template.ordinary):
                self._ledger.set(name, changed.get(name, Counter()))
            self._virtual.refresh(connection, was_written)


def _flush(descriptor: int) -> None:
    """Write a copy to the disk. Otherwise the first commit would, within the time limit of a call."""
    with suppress(OSError):  # that commit will report it
        os.fsync(descriptor)


def _make_uri(template: Template, files: FileCopies) -> str:
    """Name the original so that connections share its parsed schema, unless a query may call Python in a lock."""
    return f"{files.original.as_uri()}?immutable=1&cache={'private' if template.collations else 'shared'}"


def _decode_leniently(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
