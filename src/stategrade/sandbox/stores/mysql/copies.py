"""Create and drop a run's databases on the user's server: one template, and a copy of it for each attempt."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import pymysql

from stategrade.core.errors import InfrastructureError
from stategrade.sandbox.stores.mysql.rights import change_grants, read_grants
from stategrade.sandbox.stores.mysql.source import Connection, Source, get_code, list_sessions
from stategrade.sandbox.stores.mysql.tracking import list_logs
from stategrade.sandbox.stores.run_names import find_run, make_prefix, make_run

logger = logging.getLogger(__name__)

T = TypeVar("T")

_READY_AHEAD, _WORKERS = 2, 3
_SECONDS_BETWEEN_RENEWALS = 0.25
_SECONDS_TO_RECONNECT = 1.0  # the time that another run gets to take its lock again
_SECONDS_TO_COME_BACK = 60.0  # the time to wait for a server that is restarting
_OUTAGES = (1053, 1927, 2003, 2006, 2013)


class Copies(Generic[T]):
    """This names one run's databases, and keeps a few copies ready. `fill` builds one, and returns what tracks it.

    The run holds a named lock, which the server releases however the run ends. Other runs then drop its databases.
    """

    def __init__(self, source: Source, fill: Callable[[Connection, str], T]) -> None:
        self._source, self._fill, self._run = source, fill, make_run()
        self.template = f"{make_prefix(self._run)}_template"
        self._numbers = itertools.count(1)
        self._ready: deque[Future[tuple[str, T]]] = deque()
        self._workers = ThreadPoolExecutor(_WORKERS, "stategrade-copies")
        self._is_over = threading.Event()
        self._down_since: float | None = None

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Claim this run's databases, and drop them after the block. Also drop the databases of killed runs."""
        holder = threading.Thread(target=self._hold, args=[self._claim()], name="stategrade-claim", daemon=True)
        holder.start()
        try:
            self._drop_abandoned()
            yield
        finally:
            self._workers.shutdown(cancel_futures=True)
            try:
                self._drop_runs({self._run})
            except pymysql.Error as error:
                logger.warning("the next run will drop this one's databases: %s", self._source.describe_error(error))
            self._is_over.set()

    def start_making(self) -> None:
        """Make the first copy now, so that a problem stops the run, and more in the background."""
        self._ready.extend(self._workers.submit(self._make) for _ in range(_READY_AHEAD))
        self._ready[0].result()

    @contextmanager
    def take(self) -> Iterator[tuple[str, T]]:
        """Yield a fresh copy, and drop it after the block. Raises `InfrastructureError`."""
        name, made = self._await_copy()
        try:
            yield name, made
        finally:
            with suppress(RuntimeError):  # the run is over, and all that it made is being dropped
                self._workers.submit(self._drop_copy, name)

    def _await_copy(self) -> tuple[str, T]:
        while True:
            self._ready.append(self._workers.submit(self._make))
            try:
                made = self._ready.popleft().result()
            except pymysql.Error as error:
                # Wait once per outage, so that a server that stays down does not cost every attempt a minute.
                down_since = self._down_since = self._down_since or time.monotonic()
                if get_code(error) not in _OUTAGES or time.monotonic() - down_since > _SECONDS_TO_COME_BACK:
                    problem = self._source.describe_error(error)
                    raise InfrastructureError("sandbox", f"the database could not be copied: {problem}") from None
                time.sleep(0.2)
            else:
                self._down_since = None
                return made

    def _make(self) -> tuple[str, T]:
        name = f"{make_prefix(self._run)}_{next(self._numbers)}"
        with self._source.connect() as connection:
            return name, self._fill(connection, name)

    def _claim(self) -> Connection:
        connection = self._source.connect()
        connection.run("do get_lock(%s, 0)", make_prefix(self._run))
        return connection

    def _hold(self, connection: Connection) -> None:
        """Take the lock again whenever a restart or a broken connection has released it."""
        while not self._is_over.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(pymysql.Error):
                connection = connection if connection.open else self._claim()
                connection.run("do if(is_free_lock(%s), get_lock(%s, 0), 0)", *[make_prefix(self._run)] * 2)
        if connection.open:
            connection.close()

    def _drop_abandoned(self) -> None:
        with self._source.connect() as connection:

            def keep_unlocked(runs: set[str]) -> set[str]:
                return {run for run in runs if connection.run("select is_free_lock(%s)", make_prefix(run)) == [("1",)]}

            if unlocked := keep_unlocked(set(self._list_databases(connection).values())):
                time.sleep(_SECONDS_TO_RECONNECT)
                self._drop_runs(keep_unlocked(unlocked))

    def _list_databases(self, connection: Connection) -> dict[str, str]:
        """Return the run of each database that one has made. A template comes after its copies."""
        names = sorted(name for (name,) in connection.run("show databases") if name != self._source.name)
        return {name: run for name in names if (run := find_run(name))}

    def _drop_runs(self, runs: set[str]) -> None:
        with self._source.connect() as connection:
            for name in (name for name, run in self._list_databases(connection).items() if run in runs):
                try:
                    self._drop(connection, name)
                except pymysql.Error as error:
                    logger.warning("the database %s could not be dropped: %s", name, self._source.describe_error(error))

    def _drop_copy(self, name: str) -> None:
        with self._source.connect() as connection:
            self._drop(connection, name)
            connection.run(f"drop table if exists {', '.join(list_logs(self.template, name))}")

    def _drop(self, connection: Connection, name: str) -> None:
        # A session's open transaction would block the drop, and grants would outlive it.
        for session, _ in list_sessions(connection, name):
            with suppress(pymysql.OperationalError):
                connection.run(f"kill {session}")
        change_grants(connection, name, read_grants(self._source, connection, name), revoke=True)
        connection.run(f"set foreign_key_checks = 0; drop database if exists {name}")
