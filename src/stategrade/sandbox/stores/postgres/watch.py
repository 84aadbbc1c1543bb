"""Watch a PostgreSQL source for writes by the run's processes, in any language.

The watcher reads the server's list of sessions, so it takes no lock on the source and changes nothing there.
"""

import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.source.environment import APPLICATION_NAME
from stategrade.sandbox.source.ownership import RunProcesses, Throttle
from stategrade.sandbox.source.shim.hooks import GUARDED, OTHERS, UNTRACED, WRITES, Target
from stategrade.sandbox.stores.postgres.source import APPLICATION, Connection, Source

_BETWEEN_SAMPLES = 0.003  # seconds; a session that connects, writes and leaves takes longer
_SAMPLES = 30  # in one query
# The server takes the samples, to save round trips. Each step refers to the one before, which keeps them in order.
# While the source has no session, a sample asks for the pid 0, which spares it the rows of all others.
_SESSIONS = f"""
    select distinct pid, application_name, case when client_addr = inet_client_addr() then client_port end,
        backend_xid is not null, query
    from generate_series(1, %(samples)s) sample,
        lateral (select pg_sleep({_BETWEEN_SAMPLES} + 0 * sample), pg_stat_clear_snapshot() offset 0) waited (slept),
        pg_stat_get_activity(case when slept is null or pg_stat_get_db_numbackends(%(database)s) = 0 then 0 end)
    where datid = %(database)s and backend_type = 'client backend' and state_change >= %(since)s
        and application_name not in ('{APPLICATION}', 'pg_dump')
"""
_OTHER_SESSIONS = "select pid from pg_stat_activity where datid = %s and usesysid > 0 and application_name <> all(%s)"
_ROWS_WRITTEN = """
    select pg_stat_get_db_tuples_inserted(%(database)s) + pg_stat_get_db_tuples_updated(%(database)s)
        + pg_stat_get_db_tuples_deleted(%(database)s)
"""
_WRITE = re.compile(
    r"(^|[;()]|\*/)\s*(insert\s+into|update\s+\S+(\s+\S+){0,2}\s+set|delete\s+from|merge\s+into|truncate)\s", re.I
)
_COMMIT = re.compile(r"\s*(commit|end)\b", re.IGNORECASE)


def identify_source(source: Source) -> str:
    """Return the server's start time and the database's name, which together identify the source."""
    with source.reading() as connection:
        ((started,),) = connection.execute("select extract(epoch from pg_postmaster_start_time())::bigint")
    return f"{started} {source.name}"


def count_writes(connection: Connection) -> dict[str, list[int]]:
    """Return the rows inserted, updated and deleted in each table, as the server's statistics have them."""
    query = "select relname, array[n_tup_ins, n_tup_upd, n_tup_del] from pg_stat_user_tables"
    return dict(connection.execute(query))


def list_changed_tables(source: Source, before: Mapping[str, list[int]]) -> list[str]:
    """Describe the writes to each table. The statistics may lack the writes of a session that is still open."""
    changes = []
    with suppress(BadInput), source.reading() as connection:
        for table, counts in count_writes(connection).items():
            pairs = zip(counts, before.get(table, [0, 0, 0]), ("inserted", "updated", "deleted"), strict=True)
            if words := [f"{now - then:,} {verb}" for now, then, verb in pairs if now > then]:
                changes.append(f"{table} ({', '.join(words)})")
    return changes


@contextmanager
def watch_database(source: Source, target: Target, processes: RunProcesses) -> Iterator[None]:
    """Run the watcher thread during the block. It records each write in the target's report folder."""
    with source.explain_errors("cannot be watched"):
        watch = _Watcher(source, target, processes)
    thread = threading.Thread(target=watch.run, name="stategrade-source-watch", daemon=True)
    thread.start()
    try:
        yield
    finally:
        watch.is_over.set()
        thread.join()


class _Watcher:
    def __init__(self, source: Source, target: Target, processes: RunProcesses) -> None:
        self._source, self._target, self._processes = source, target, processes
        self.is_over = threading.Event()
        self._throttle = Throttle()
        self._connection = self._connect()
        query = "select oid, now() from pg_database where datname = %s"
        ((database, since),) = self._connection.execute(query, [source.name])
        self._parameters = {"database": database, "since": since}
        self._rows_written = self._rows_at_start = self._count_rows_written()
        self._owners: dict[tuple[int, int | None], str | None] = {}  # by backend and port; None for other people's
        self._committer: str | None = None  # a process of the run that committed, but whose statements were missed

    def run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self.is_over.is_set()
            try:
                if self._connection.closed:
                    self._connection = self._connect()
                if write := self._find_write(1 if is_last else _SAMPLES):
                    self._target.append_report(WRITES, write)
                    break
                if is_last and self._rows_written > self._rows_at_start and not self._is_used_by_others():
                    self._target.append_report(UNTRACED, "changed")
            except psycopg.Error:  # the server is restarting, so nothing can write
                self.is_over.wait(0.1)
        self._connection.close()

    def _find_write(self, samples: int) -> str | None:
        """Sample the source's sessions, and describe a write by the run if there is one."""
        sessions = self._connection.execute(_SESSIONS, self._parameters | {"samples": samples}).fetchall()
        # Sessions that show the text of a write come first, because they give the best message.
        sessions.sort(key=lambda session: (not _WRITE.search(session[4] or ""), not session[3]))
        for pid, application, port, has_written, query in sessions:
            is_write = has_written or _WRITE.search(query or "")
            if not (is_write or _COMMIT.match(query or "")) or self._target.has_pid(OTHERS, pid):
                continue
            if self._target.has_pid(GUARDED, pid):
                if has_written:
                    return f"a session of the run made itself writable, and ran this there: {query}"
                continue
            owner = self._owners.get((pid, port)) or self._find_owner(pid, application, port)
            if owner and is_write:
                return f"{owner} ran this there: {query}"
            self._committer = owner or self._committer
        previous, self._rows_written = self._rows_written, self._count_rows_written()
        if self._committer and self._rows_written > previous:
            return f"{self._committer} committed a transaction there, and its rows changed"
        return None

    def _find_owner(self, pid: int, application: str, port: int | None) -> str | None:
        """Describe the run's process that has this session, or return None if the session is somebody else's."""
        if port and (pid, port) not in self._owners and (application == APPLICATION_NAME or self._throttle.is_due):
            with self._throttle.measure():
                self._owners[pid, port] = self._processes.find_by_port(port)
        return self._owners.get((pid, port)) or ("a process of the run" if application == APPLICATION_NAME else None)

    def _is_used_by_others(self) -> bool:
        sessions = self._connection.execute(
            _OTHER_SESSIONS, [self._parameters["database"], [APPLICATION, APPLICATION_NAME]]
        )
        return any(not self._target.has_pid(GUARDED, pid) for (pid,) in sessions)

    def _count_rows_written(self) -> int:
        ((count,),) = self._connection.execute(_ROWS_WRITTEN, self._parameters)
        return int(count)

    def _connect(self) -> Connection:
        connection = self._source.connect_to_server()
        connection.execute("set jit = off")
        return connection
