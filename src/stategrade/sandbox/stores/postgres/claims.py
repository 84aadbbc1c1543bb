"""A run's claim on its databases, by which other runs tell whether it is alive.

It has two parts. An advisory lock is released however the run ends, but also when the server restarts or the connection
breaks. So the run takes it again, and a comment on its template says which process it is and since when the server had
been up when it last did.
"""

import hashlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import psycopg

from stategrade.sandbox.stores.postgres.cells import text_literal
from stategrade.sandbox.stores.postgres.source import Connection

SECONDS_BETWEEN_RENEWALS = 0.5
SECONDS_TO_RECONNECT = 2.0  # that a run on another machine gets after only its connection broke
SECONDS_TO_RETURN = 600.0  # that it gets after a restart of the server
# Recovery after the crash of a backend leaves the postmaster running, but resets the statistics.
_UP_SINCE = """
    select extract(epoch from since)::float8, extract(epoch from now() - since)::float8
    from greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()) since
"""


@dataclass(frozen=True)
class _Holder:
    machine: str
    pid: int
    started: float
    server_up_since: float


class Claim:
    connection: Connection

    def __init__(self, run: str, template: str, connect: Callable[[], Connection]) -> None:
        self._run, self._template, self._connect = run, template, connect
        self._lock, self.released = threading.Lock(), threading.Event()
        self._reconnections, self._has_template = 0, False

    @contextmanager
    def held(self) -> Iterator[None]:
        self._take()
        threading.Thread(target=self._keep, name="stategrade-claim", daemon=True).start()
        try:
            yield
        finally:
            self.released.set()
            self.connection.close()

    def sign_template(self) -> None:
        """Write the comment on the template, now and after each reconnection."""
        with self._lock:
            self._has_template = True
            self._sign(self.connection)

    def renew(self) -> int:
        """Take the claim again if it was lost. Return how often that has happened. Raises `psycopg.Error`."""
        with self._lock:
            try:
                self.connection.execute("")
            except psycopg.OperationalError:
                if self.released.is_set():
                    raise
                self.connection.close()
                self._take()
                self._reconnections += 1
            return self._reconnections

    def _take(self) -> None:
        connection = self._connect()
        try:
            # Shared, because the server may not yet have noticed that our last connection broke.
            connection.execute("select pg_advisory_lock_shared(%s)", [int(self._run, 16)])
            if self._has_template:
                with suppress(psycopg.errors.InvalidCatalogName):  # it was dropped, which the next clone reports
                    self._sign(connection)
        except BaseException:
            connection.close()
            raise
        self.connection = connection
        if self.released.is_set():
            connection.close()

    def _sign(self, connection: Connection) -> None:
        ((up_since, _),) = connection.execute(_UP_SINCE)
        holder = _Holder(_machine(), os.getpid(), _start_of(psutil.Process()), up_since)
        connection.execute(f"comment on database {self._template} is {text_literal(json.dumps(asdict(holder)))}")

    def _keep(self) -> None:
        while not self.released.wait(SECONDS_BETWEEN_RENEWALS):
            with suppress(psycopg.Error):
                self.renew()


def abandoned(connection: Connection, comments: Mapping[str, str | None]) -> set[str]:
    """Return the runs that are dead, of those given with their templates' comments. Read those before calling this."""
    dead, elsewhere = set(), set()
    ((up_since, seconds_up),) = connection.execute(_UP_SINCE)
    for run in _unlocked(connection, comments):
        holder = _holder_in(comments[run])
        if holder is None or (is_alive := _is_alive(holder)) is False:
            dead.add(run)
        elif is_alive is None and (holder.server_up_since == up_since or seconds_up > SECONDS_TO_RETURN):
            elsewhere.add(run)
    if elsewhere:
        time.sleep(SECONDS_TO_RECONNECT)
    return dead | _unlocked(connection, elsewhere)


def _unlocked(connection: Connection, runs: Collection[str]) -> set[str]:
    locks = connection.execute("select classid::bigint, objid::bigint from pg_locks where locktype = 'advisory'")
    held = {high << 32 | low for high, low in locks}
    return {run for run in runs if int(run, 16) not in held}


def _holder_in(comment: str | None) -> _Holder | None:
    with suppress(ValueError, TypeError):
        return _Holder(**json.loads(comment or ""))
    return None


def _is_alive(holder: _Holder) -> bool | None:
    """Tell whether the holder's process runs, or return None if that cannot be seen from here."""
    if holder.machine != _machine():
        return None
    try:
        process = psutil.Process(holder.pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return True if abs(_start_of(process) - holder.started) < 2 else None
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return None


def _start_of(process: psutil.Process) -> float:
    """Return the process's start in seconds since boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()


def _machine() -> str:
    """Return a digest that is equal for two processes only if each can see the other by its id."""
    parts = [socket.gethostname(), str(os.geteuid())]
    try:
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    except OSError:  # not Linux, so no containers
        parts.append(str(psutil.boot_time()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
