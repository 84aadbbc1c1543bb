"""Watch a MySQL source for writes by the run's processes, in any language.

The server shows a statement only while it runs. So the watcher notes which of the run's sessions are in the source,
and then looks for a change to its tables. It takes no lock on the source and changes nothing there.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pymysql

from stategrade.core.errors import BadInput
from stategrade.sandbox.source.ownership import RunProcesses, Throttle
from stategrade.sandbox.source.shim.hooks import GUARDED, MYSQL_IDENTITY, OTHERS, UNTRACED, WRITES, Target
from stategrade.sandbox.stores.mysql.source import Connection, Source, list_sessions
from stategrade.sandbox.stores.mysql.statements import quote

_BETWEEN_SAMPLES, _BETWEEN_CHECKS = 0.01, 0.25  # seconds
_TABLES = """
    select table_name, update_time, auto_increment from information_schema.tables
    where table_schema = %s and table_type in ('BASE TABLE', 'SYSTEM VERSIONED') order by 1
"""


def identify_source(source: Source) -> str:
    """Return a number that identifies the database on its server, and its name."""
    with source.reading() as connection:
        ((_, number),) = connection.run(MYSQL_IDENTITY, source.name)
    return f"{number} {source.name}"


class Watcher:
    """This watches one source, and knows how its tables were when that began."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._checksums: dict[str, str] | None = None

    def list_changes(self) -> list[str]:
        with suppress(BadInput), self._source.reading() as connection:
            now = self._read_checksums(connection)
            before = now if self._checksums is None else self._checksums
            return [table for table in now | before if now.get(table) != before.get(table)]
        return []

    @contextmanager
    def watching(self, target: Target, processes: RunProcesses) -> Iterator[None]:
        """Run the watcher's thread during the block. It records each write in the target's report folder."""
        with self._source.reading() as connection:
            self._checksums = self._read_checksums(connection)
        is_over = threading.Event()
        arguments = [target, processes, is_over]
        thread = threading.Thread(target=self._watch, args=arguments, name="stategrade-source-watch", daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _watch(self, target: Target, processes: RunProcesses, is_over: threading.Event) -> None:
        owners: dict[str, str | None] = {}  # by session; None for other people's
        throttle, checked_at, times = Throttle(), 0.0, None
        while not is_over.is_set():
            with suppress(pymysql.Error), self._source.connect() as connection:
                while not is_over.wait(_BETWEEN_SAMPLES):
                    for session, host in list_sessions(connection, self._source.name):
                        if session not in owners and throttle.is_due:
                            port = host.rpartition(":")[2]
                            with throttle.measure():
                                owners[session] = processes.find_by_port(int(port)) if port.isdigit() else None
                    if time.monotonic() - checked_at > _BETWEEN_CHECKS and _find_writer(target, owners):
                        earlier, times = times, connection.run(_TABLES, self._source.name)
                        if times != earlier and self._report_change(target, owners):
                            return
                        checked_at = time.monotonic()
            is_over.wait(0.1)  # the server is restarting, so nothing can write
        self._report_change(target, owners)

    def _report_change(self, target: Target, owners: dict[str, str | None]) -> bool:
        """Report it if the source has changed, and return whether it has."""
        if not self.list_changes():
            return False
        if writer := _find_writer(target, owners):
            target.append_report(WRITES, f"{writer} had a session there that could write, and its rows changed")
        elif all(target.has_pid(GUARDED, int(session)) for session in owners):
            target.append_report(UNTRACED, "changed")
        return True

    def _read_checksums(self, connection: Connection) -> dict[str, str]:
        names = [name for name, *_ in connection.run(_TABLES, self._source.name)]
        listed = ", ".join(f"{quote(self._source.name)}.{quote(name)}" for name in names)
        sums = connection.run(f"checksum table {listed}") if names else []
        return {name: checksum for name, (_, checksum) in zip(names, sums, strict=True)}


def _find_writer(target: Target, owners: dict[str, str | None]) -> str | None:
    """Describe a process of the run that has had a session in the source which was not made read-only."""
    for session, owner in owners.items():
        if owner and not (target.has_pid(GUARDED, int(session)) or target.has_pid(OTHERS, int(session))):
            return owner
    return None
