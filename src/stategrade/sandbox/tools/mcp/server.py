"""Start a user's MCP server for one attempt, on stdio or on an HTTP port."""

from __future__ import annotations

import asyncio
import socket
import ssl
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from stategrade.core.errors import InfrastructureError
from stategrade.core.forms import Form, FormAnswer, filling_forms, get_form_filler
from stategrade.core.limits import MAX_SERVER_MESSAGE_SIZE
from stategrade.core.processes.environment import read_last_output
from stategrade.core.processes.supervisor import Process
from stategrade.core.protocols import DatabaseAddress, ToolResult, ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.sandbox.stores.restoring import CannotRestore
from stategrade.sandbox.tools.mcp.client import HandshakeRefused, McpConnection, connect, open_session
from stategrade.sandbox.tools.mcp.config import Era, ServerConfig
from stategrade.sandbox.tools.process import (
    START_TIMEOUT,
    mask_errors,
    start_listening,
    start_process,
    start_with_clock,
)


@asynccontextmanager
async def run_server(
    config: ServerConfig, database: DatabaseInstance, secrets: Secrets
) -> AsyncIterator[ServerProcess]:
    """Run a server during the block. If it does not start, raise `InfrastructureError` with its output."""
    async with AsyncExitStack() as stack:
        start = partial(_start, config, database.address, stack=stack)
        connection, process = await start_with_clock(config, database.address, secrets, stack, start)
        server = ServerProcess(config.name, connection, process, database, secrets)
        await server.refresh_tools()
        server.first_tools = server.tools
        connection.timeout = config.timeout
        watcher = asyncio.create_task(server.watch_tools())
        try:
            yield server
        finally:
            watcher.cancel()
            await asyncio.gather(watcher, return_exceptions=True)


class ServerProcess:
    """This is a running server. Secrets are masked in its instructions, its forms and the errors that it raises."""

    def __init__(
        self, name: str, connection: McpConnection, process: Process, database: DatabaseInstance, secrets: Secrets
    ) -> None:
        self._database = database
        self._name, self._connection, self._process, self._secrets = name, connection, process, secrets
        self.instructions = secrets.mask_credentials(connection.instructions)
        self.tools: list[ToolSpec] = []
        self.first_tools = self.tools
        self.on_tools_changed: Callable[[], None] = lambda: None
        self._listing = asyncio.Lock()  # so that an older list cannot replace a newer one

    async def refresh_tools(self) -> None:
        async with self._listing:
            with mask_errors(self._secrets):
                tools = await self._connection.list_tools()
            if tools != self.tools:
                earlier, self.tools = self.tools, tools
                try:
                    self.on_tools_changed()
                except InfrastructureError:
                    self.tools = earlier
                    raise

    async def watch_tools(self) -> None:
        """Follow the changes that the server announces between calls."""

        async def refresh() -> None:
            with suppress(InfrastructureError):  # the next call meets the same error
                await self.refresh_tools()

        await self._connection.watch_tools(refresh)

    async def call(self, name: str, arguments: dict[str, Any], error_key: str | None) -> ToolResult:
        fill = get_form_filler()

        async def fill_masked(form: Form) -> FormAnswer:
            return await fill(replace(form, message=self._secrets.mask_credentials(form.message)))

        with mask_errors(self._secrets), filling_forms(fill_masked):
            # Many servers refuse a call by throwing, which reaches us as an error of the protocol.
            result = await self._connection.call(name, arguments, error_key, throws_to_refuse=True)
            if advice := self._database.advise_on_outage(result.text):
                raise InfrastructureError(
                    "sandbox", f"the server {self._name} got no connection to its database; {advice}"
                )
        # An announcement may arrive after the result, and the agent's next turn must not depend on that race.
        await self.refresh_tools()
        return result

    def end_attempt(self) -> None:
        if self.tools != self.first_tools:
            raise CannotRestore("an attempt changed its tools")

    def require_alive(self) -> None:
        """Raise `InfrastructureError` if the server has ended."""
        if (code := self._process.poll()) is not None:
            with mask_errors(self._secrets):
                raise self._connection.make_error(f"ended with the exit code {code} before the attempt was over")


async def _start(
    config: ServerConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack
) -> tuple[McpConnection, Process]:
    """Start the server and open a session. A server may hold to the era of its first request, even if it refused it."""
    start = _start_on_http if config.url else _start_on_stdio
    first_try = await stack.enter_async_context(AsyncExitStack())
    try:
        return await start(config, address, receipts, first_try)
    except HandshakeRefused as refusal:
        await first_try.aclose()
        try:
            started = await start(replace(config, era=Era(has_handshake=False)), address, receipts, stack)
        except InfrastructureError:
            raise refusal from None
    config.era.has_handshake = False
    return started


async def _start_on_stdio(
    config: ServerConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack
) -> tuple[McpConnection, Process]:
    output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    # Two sockets, because a runtime that makes its output blocking would do that to its input too.
    requests, stdin, replies, stdout = map(stack.enter_context, (*socket.socketpair(), *socket.socketpair()))
    with stdin, stdout:
        process = await start_process(config, address, None, receipts, stack, stdin=stdin, stdout=stdout, stderr=output)
    timeout = max(config.timeout, START_TIMEOUT)
    session = connect(
        config.name, requests, replies, timeout=timeout, read_errors=partial(read_last_output, output), era=config.era
    )
    return await stack.enter_async_context(session), process


async def _start_on_http(
    config: ServerConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack
) -> tuple[McpConnection, Process]:
    assert config.url is not None
    host = urlsplit(config.url).hostname or ""
    listener = await start_listening(config, address, receipts, stack, host)
    url = config.url.replace("{port}", str(listener.port))
    access = _HttpAccess(url, config.build_headers(address, listener.port), listener.read_output)
    timeout = max(config.timeout, START_TIMEOUT)
    session = open_session(config.name, _open_http_transport(access), timeout, access.read_output, era=config.era)
    return await stack.enter_async_context(session), listener.process


class _HttpAccess:
    """This makes the HTTP clients for one server, and notices when the server denies them access."""

    def __init__(self, url: str, headers: Mapping[str, str], read_output: Callable[[], str]) -> None:
        self.url, self._headers, self._read_output = url, headers, read_output
        self._denial = ""

    def read_output(self) -> str:
        return self._read_output() + self._denial

    def make_client(self, headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        # `McpConnection` has its own time limit. Loopback needs no proxy and no certificates, which are slow to load.
        # Keep-alive is off, because a server could close an idle connection just as a call is sent.
        return httpx2.AsyncClient(
            timeout=None,
            trust_env=False,
            follow_redirects=True,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            limits=httpx2.Limits(max_keepalive_connections=0),
            event_hooks={"request": [self._set_headers], "response": [self._note_denial]},
        )

    async def _set_headers(self, request: httpx2.Request) -> None:
        """Send the suite's headers to the server alone, wherever it redirects."""
        if request.url.netloc == httpx2.URL(self.url).netloc:
            request.headers.update(self._headers)
        else:
            for name in self._headers:
                request.headers.pop(name, None)

    async def _note_denial(self, response: httpx2.Response) -> None:
        if response.status_code in (401, 403):
            self._denial = f"\n(It answered {response.status_code}. Give its credentials under `headers`.)"


@asynccontextmanager
async def _open_http_transport(access: _HttpAccess) -> AsyncIterator[Any]:
    """Open the streamable HTTP transport, or the older SSE transport if the path ends in /sse."""
    url = access.url
    if urlsplit(url).path.rstrip("/").endswith("/sse"):
        async with sse_client(
            url, httpx_client_factory=access.make_client, max_sse_event_size=MAX_SERVER_MESSAGE_SIZE
        ) as streams:
            yield streams
        return
    async with (
        access.make_client() as client,
        streamable_http_client(
            url,
            http_client=client,
            terminate_on_close=False,
            max_sse_event_size=MAX_SERVER_MESSAGE_SIZE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
