"""Define what all stand-ins share: their listening sockets, their rows, and the thread that serves them."""

import asyncio
import os
import socket
import ssl
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from functools import cache
from typing import Any, TypeVar

from stategrade.core.changes import SERVICE_KEY, Change, Row
from stategrade.core.limits import MAX_SERVICE_ROWS, MAX_SERVICE_SIZE, format_mib
from stategrade.sandbox.services.config import ServiceConfig

T = TypeVar("T")


class StandIn(ABC):
    """This stands in for one service in one attempt. Only the serving thread writes to it."""

    host = "127.0.0.1"
    starttls: ssl.SSLContext | None = None  # if set, a mail server offers STARTTLS to later connections
    on_receive: Callable[[str, Any], None] | None = None  # gets the service's name, and all of each request or mail
    function: Callable[..., Any] | None = None  # the suite's, which answers the requests that no reply covers

    def __init__(self, config: ServiceConfig, problems: list[str]) -> None:
        self.config = config
        self.port = 0  # on loopback
        self.rows: list[Change] = []
        self._problems = problems  # what the suite did not provide for; the attempt's stand-ins share it
        self._size = 0
        self._servers: list[asyncio.Server] = []
        self._transports: set[asyncio.WriteTransport] = set()

    @property
    def url(self) -> str:
        return f"{self.config.protocol}://{self.host}:{self.port}"

    @property
    def is_answering(self) -> bool:
        return False

    async def listen(self, listener: socket.socket, tls: ssl.SSLContext | None = None) -> None:
        """Serve on a bound socket too, and close it with the attempt. With `tls`, connections start with TLS."""
        self._servers.append(await _run_in_serving_thread(self._serve(listener, tls)))

    async def mark_start(self) -> None:
        """Forget what was sent so far, such as a server's requests at startup."""
        await _run_in_serving_thread(self._reset())

    async def close(self) -> None:
        await _run_in_serving_thread(self._close())

    @abstractmethod
    async def _serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server: ...

    async def _reset(self) -> None:
        self.rows, self._size = [], 0

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        for transport in list(self._transports):
            transport.abort()

    def _add_row(self, row: Row, size: int) -> Change:
        """Record a row. After a problem nothing is recorded, because it may only be the reaction to our error."""
        change = Change(self.config.name, {SERVICE_KEY: f"{self.config.name}-{len(self.rows) + 1}"}, None, row)
        self._size += size
        if len(self.rows) >= MAX_SERVICE_ROWS or self._size > MAX_SERVICE_SIZE:
            self._report(f"got more than {MAX_SERVICE_ROWS:,} rows or {format_mib(MAX_SERVICE_SIZE)} in one attempt")
        if not self._problems:
            self.rows.append(change)
        return change

    def _report(self, problem: str) -> None:
        if not self._problems:
            self._problems.append(f"{self.config.place}: the service {self.config.name} {problem}")


async def _run_in_serving_thread(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.shield(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _start_loop(os.getpid()))))


@cache
def _start_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop for stand-ins. A Python tool may block the run's own loop while it awaits a reply."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stategrade services", daemon=True).start()
    return loop
