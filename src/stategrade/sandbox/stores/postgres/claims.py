"""Claim a run's databases, so that other runs can tell whether it is alive before they drop them.

A claim has two parts. The first is an advisory lock, which is released however the run ends. But a server restart or
a broken connection releases it too, so the run then takes it again. The second is a comment on the run's template. It
names the run's process, and the server's start time when the lock was last taken.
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

from stategrade.sandbox.stores.postgres.cells import quote_text
from stategrade.sandbox.stores.postgres.source import Connection

SECONDS_BETWEEN_RENEWALS = 0.5
SECONDS_TO_RECONNECT = 2.0  # the time that a run on another machine gets to reconnect
SECONDS_TO_RETURN = 600.0  # the time that it gets after a restart of the server
# Recovery after the crash of a backend leaves the postmaster running, but resets the statistics.
_UP_SINCE = """
    select extract(epoch from since)::float8, extract(epoch from now() - since)::float8
    from greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()) since
"""


@dataclass(frozen=True)
class _Holder:
    """This is the content of the comment on a template."""

    machine: str
    pid: int
    started: float
    server_up_since: float


class Claim:
    """This holds one run's claim, and renews it in a background thread."""

    connection: Connection

    def __init__(self, run: str, template: str, connect: Callable[[], Connection]) -> None:
        self._run, self._template, self._connect = run, template, connect
        self._lock = threading.Lock()
        self.released = threading.Event()
        self._reconnections = 0
        self._has_template = False

    @contextmanager
    def held(self) -> Iterator[None]:
        self._take()
        threading.Thread(target=self._keep_renewing, name="stategrade-claim", daemon=True).start()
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
        """Take the claim again if it was lost. Return the number of reconnections so far. Raises `psycopg.Error`."""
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
        holder = _Holder(_identify_machine(), os.getpid(), _get_start_time(psutil.Process()), up_since)
        connection.execute(f"comment on database {self._template} is {quote_text(json.dumps(asdict(holder)))}")

    def _keep_renewing(self) -> None:
        while not self.released.wait(SECONDS_BETWEEN_RENEWALS):
            with suppress(psycopg.Error):
                self.renew()


def find_abandoned_runs(connection: Connection, comments: Mapping[str, str | None]) -> set[str]:
    """Return the runs that are dead. `comments` maps each run to its template's comment, read before this call."""
    dead, elsewhere = set(), set()
    ((up_since, seconds_up),) = connection.execute(_UP_SINCE)
    for run in _find_unlocked(connection, comments):
        holder = _parse_holder(comments[run])
        if holder is None or (is_alive := _is_alive(holder)) is False:
            dead.add(run)
        elif is_alive is None and (holder.server_up_since == up_since or seconds_up > SECONDS_TO_RETURN):
            elsewhere.add(run)
    if elsewhere:
        time.sleep(SECONDS_TO_RECONNECT)
    return dead | _find_unlocked(connection, elsewhere)


def _find_unlocked(connection: Connection, runs: Collection[str]) -> set[str]:
    locks = connection.execute("select classid::bigint, objid::bigint from pg_locks where locktype = 'advisory'")
    held = {high << 32 | low for high, low in locks}
    return {run for run in runs if int(run, 16) not in held}


def _parse_holder(comment: str | None) -> _Holder | None:
    with suppress(ValueError, TypeError):
        return _Holder(**json.loads(comment or ""))
    return None


def _is_alive(holder: _Holder) -> bool | None:
    """Return whether the holder's process is running, or None if that cannot be seen from here."""
    if holder.machine != _identify_machine():
        return None
    try:
        process = psutil.Process(holder.pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        return True if abs(_get_start_time(process) - holder.started) < 2 else None
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return None


def _get_start_time(process: psutil.Process) -> float:
    """Return the process's start in seconds since boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()


def _identify_machine() -> str:
    """Return a digest that is equal for two processes only if each can see the other by its id."""
    parts = [socket.gethostname(), str(os.geteuid())]
    try:
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    except OSError:  # not Linux, so no containers
        parts.append(str(psutil.boot_time()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
