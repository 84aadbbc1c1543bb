"""A process of a user's MCP server for one attempt, on stdio or on an HTTP port."""

import asyncio
import logging
import os
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import LONGEST_SERVER_MESSAGE
from stategrade.core.processes.environment import last_output
from stategrade.core.processes.supervisor import Process, scratch_folder, supervised
from stategrade.core.protocols import DatabaseAddress, ToolResult, ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.sandbox.stores.base import OUT_OF_CONNECTIONS
from stategrade.sandbox.tools.mcp.client import McpConnection, connect, session_over
from stategrade.sandbox.tools.mcp.config import ServerConfig


# MERGED: An MCP session with a server on a local HTTP port.
def connect_http(
    name: str, url: str, *, timeout: float, read_errors: Callable[[], str]
) -> AbstractAsyncContextManager[McpConnection]:
    """Streamable HTTP, or the older transport for a path that ends in /sse."""
    return session_over(name, _transport(url), timeout, read_errors)


@asynccontextmanager
async def _transport(url: str) -> AsyncIterator[Any]:
    if urlsplit(url).path.rstrip("/").endswith("/sse"):
        async with sse_client(url, httpx_client_factory=_client, max_sse_event_size=LONGEST_SERVER_MESSAGE) as streams:
            yield streams
        return
    async with (
        _client() as client,
        streamable_http_client(
            url,
            http_client=client,
            terminate_on_close=False,
            max_sse_event_size=LONGEST_SERVER_MESSAGE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


def _client(headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
    # The connection has its own time limit. Loopback needs no proxy, nor certificates, which are slow to load.
    # A connection is not kept, because a server that closes an idle one could do so just as a call is sent.
    return httpx2.AsyncClient(
        timeout=None,
        trust_env=False,
        follow_redirects=True,
        verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        limits=httpx2.Limits(max_keepalive_connections=0),
    )


logger = logging.getLogger(__name__)

START_TIMEOUT = 60.0  # seconds, unless the server's own `timeout` is longer
_PORT_TRIES = 3
_CLOCK_NOT_SET = (
    "reads the real clock and not the suite's `now`, which can be set only in Python and Node. If its tools go by the "
    "date, pass {now} in its `command` or `env`, and have it take the time from there"
)
_ports_in_use: set[int] = set()
_starting: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


class ServerProcess:
    def __init__(self, name: str, connection: McpConnection, process: Process, secrets: Secrets) -> None:
        self._name, self._connection, self._process, self._secrets = name, connection, process, secrets

    async def list_tools(self) -> list[ToolSpec]:
        with _hiding(self._secrets):
            return await self._connection.list_tools()

    async def call(self, name: str, arguments: dict[str, Any], error_key: str | None) -> ToolResult:
        with _hiding(self._secrets):
            # Many servers refuse a call by throwing, which reaches us as an error of the protocol.
            result = await self._connection.call(name, arguments, error_key, throws_to_refuse=True)
            if OUT_OF_CONNECTIONS.search(result.text):
                advice = "lower -j, or raise PostgreSQL's max_connections"
                raise InfrastructureError(
                    "sandbox", f"the server {self._name} got no connection to its database; {advice}"
                )
        return result

    def require_alive(self) -> None:
        if (code := self._process.poll()) is not None:
            with _hiding(self._secrets):
                raise self._connection.failure(f"ended with the exit code {code} before the attempt was over")


@asynccontextmanager
async def started(
    config: ServerConfig, address: DatabaseAddress | None, secrets: Secrets
) -> AsyncIterator[ServerProcess]:
    """Raises `InfrastructureError`, with what the server printed."""
    # Starting takes CPU. Dozens at once would all run into their time limit together.
    turn = _starting.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(2 * (os.cpu_count() or 2)))
    async with AsyncExitStack() as stack:
        with _hiding(secrets):
            try:
                asks_for_receipts = config.starts_at_now and not config.clock_reach.is_known
                receipts = stack.enter_context(scratch_folder()) if asks_for_receipts else None
                start = _on_http if config.url else _on_stdio
                async with turn:
                    connection, process = await start(config, address, receipts, stack)
            except (OSError, ValueError) as error:
                raise InfrastructureError(
                    "sandbox", f"the server {config.name} could not be started: {error}"
                ) from None
        if receipts:
            await config.clock_reach.learn(process.pid, receipts, has_sqlite_file=bool(address and address.path))
            if not (config.clock_reach.is_set or config.mentions("{now}")):
                logger.warning("%s: the server %s %s", config.place, config.name, _CLOCK_NOT_SET)
        connection.timeout = config.timeout
        yield ServerProcess(config.name, connection, process, secrets)


async def _on_stdio(
    config: ServerConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack
) -> tuple[McpConnection, Process]:
    command, env, _ = config.filled(address, None, receipts)
    output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    # Two sockets, because a runtime that makes its output blocking would do that to its input too.
    requests, stdin, replies, stdout = map(stack.enter_context, (*socket.socketpair(), *socket.socketpair()))
    with stdin, stdout:
        process = await stack.enter_async_context(
            supervised(command, env=env, cwd=config.folder, stdin=stdin, stdout=stdout, stderr=output)
        )
    timeout = max(config.timeout, START_TIMEOUT)
    session = connect(config.name, requests, replies, timeout=timeout, read_errors=partial(last_output, output))
    return await stack.enter_async_context(session), process


async def _on_http(
    config: ServerConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack
) -> tuple[McpConnection, Process]:

    timeout = max(config.timeout, START_TIMEOUT)
    for _ in range(_PORT_TRIES):
        command, env, url = config.filled(address, stack.enter_context(_free_port()), receipts)
        assert url is not None
        output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Its input stays open and empty: some servers end when it closes.
        process = await stack.enter_async_context(
            supervised(command, env=env, cwd=config.folder, stdin=subprocess.PIPE, stdout=output, stderr=output)
        )
        if await _listens(process, url, timeout):
            session = connect_http(config.name, url, timeout=timeout, read_errors=partial(last_output, output))
            return await stack.enter_async_context(session), process
        printed = last_output(output)
        if "eaddrinuse" not in printed.lower() and "address already in use" not in printed.lower():
            break  # else another program took the port between our choosing it and the server's start
    code = process.poll()
    problem = f"did not listen within {timeout:g} s" if code is None else f"ended with the exit code {code}"
    raise InfrastructureError(
        "sandbox", f"the server {config.name} {problem}" + f". It printed:\n{printed}" * bool(printed)
    )


async def _listens(process: Process, url: str, timeout: float) -> bool:
    where, deadline = urlsplit(url), time.monotonic() + timeout
    while not await process.has_ended(within=0.02) and time.monotonic() < deadline:
        try:
            _, writer = await asyncio.open_connection(where.hostname, where.port)
        except OSError:
            continue
        reached_itself = writer.get_extra_info("sockname") == writer.get_extra_info("peername")
        writer.close()
        if not reached_itself:
            return True
    return False


@contextmanager
def _free_port() -> Iterator[int]:
    """The system offers a port again until its server has bound it, so ours are remembered."""
    with ExitStack() as tried:
        while True:
            probe = tried.enter_context(socket.socket())
            probe.bind(("127.0.0.1", 0))
            if (port := probe.getsockname()[1]) not in _ports_in_use:
                break
    _ports_in_use.add(port)
    try:
        yield port
    finally:
        _ports_in_use.discard(port)


@contextmanager
def _hiding(secrets: Secrets) -> Iterator[None]:
    try:
        yield
    except InfrastructureError as fault:
        raise InfrastructureError(fault.party, secrets.hide(str(fault))) from None
