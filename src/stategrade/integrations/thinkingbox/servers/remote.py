"""An `mcp-remote` server. It runs already, and keeps one MCP session apart from another by itself."""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from stategrade.agents.external.address import is_loopback
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.limits import LONGEST_SERVER_MESSAGE
from stategrade.integrations.thinkingbox.datasets.formats import RemoteEntry
from stategrade.integrations.thinkingbox.servers.server import Line, Parent, Process, Server, ServerConfig
from stategrade.models.spec import without_credentials
from stategrade.sandbox.tools.mcp.client import session_over


class RemoteServer(Server):
    def __init__(self, name: str, entry: RemoteEntry, place: str, data: Path) -> None:
        super().__init__(ServerConfig(name, [entry.type], {}, None), "", None, ("", 0), data)
        self._entry, self._place = entry, place

    async def start(self) -> None:
        try:
            async with self.process() as session:
                self.tools = await session.mcp.list_tools()
        except InfrastructureError as fault:
            raise BadInput(f"{self._place}: {fault}") from None

    @asynccontextmanager
    async def process_of(self, parent: Parent | None, *, heir: bool = False) -> AsyncIterator[Process]:
        """A new session. No launcher is at the other end of its line, which therefore never answers."""
        problems: list[str] = []
        with closing(Line(socket.socket(socket.AF_UNIX), 0)) as line:
            try:
                transport = self._transport(problems)
                async with session_over(self.name, transport, self._entry.timeout, str) as mcp:
                    problems = []
                    yield Process(mcp, line, ExitStack())
            except InfrastructureError:
                if not problems:
                    raise
                address = without_credentials(self._entry.endpoint)
                raise InfrastructureError("sandbox", f"the server {self.name} at {address} {problems[0]}") from None

    @asynccontextmanager
    async def _transport(self, problems: list[str]) -> AsyncIterator[Any]:
        async def note_refusal(response: httpx2.Response) -> None:
            if response.status_code >= 400:
                problems.append(
                    f"answered with status {response.status_code}; check its endpoint, transport and headers"
                )

        def new_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
            # The session has its own time limit. A kept connection could be closed just as a call is sent.
            return httpx2.AsyncClient(
                headers=self._entry.headers,
                timeout=httpx2.Timeout(None, connect=self._entry.timeout),
                trust_env=not is_loopback(urlsplit(url).hostname or ""),
                follow_redirects=True,
                verify=self._tls,
                limits=httpx2.Limits(max_keepalive_connections=0),
                event_hooks={"response": [note_refusal]},
            )

        url = self._entry.endpoint
        try:
            if self._entry.transport == "sse":
                async with sse_client(
                    url, httpx_client_factory=new_client, max_sse_event_size=LONGEST_SERVER_MESSAGE
                ) as ends:
                    yield ends
            else:
                async with (
                    new_client() as client,
                    streamable_http_client(
                        url, http_client=client, max_sse_event_size=LONGEST_SERVER_MESSAGE
                    ) as streams,
                ):
                    yield streams
        except* httpx2.HTTPError as failed:
            problems.append(f"cannot be reached ({type(failed.exceptions[0]).__name__})")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()
