"""Connect to an `mcp-remote` server, which is already running and keeps its MCP sessions apart by itself."""

import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel, BeforeValidator, Field

from stategrade.agents.external.address import is_loopback
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.limits import MAX_SERVER_MESSAGE_SIZE
from stategrade.integrations.thinkingbox.servers.server import (
    ControlChannel,
    Parent,
    Server,
    ServerConfig,
    ServerProcess,
)
from stategrade.models.spec import strip_credentials
from stategrade.sandbox.tools.mcp.client import open_session

_HeaderName = Annotated[str, Field(pattern=r"^[!-9;-~]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


def _refuse_credential(value: object) -> None:
    if value:
        raise ValueError("stategrade does not support signing in through a browser; give a token under headers")


class RemoteEntry(BaseModel):
    """This class describes a remote server in servers.yaml."""

    type: Literal["mcp-remote"] = "mcp-remote"
    endpoint: str = Field(pattern=r"^https?://[^\s/]+\S*$", repr=False)
    headers: dict[_HeaderName, _HeaderValue] = Field({}, repr=False)
    timeout: float = Field(60.0, gt=0)
    transport: Literal["streamable-http", "sse"] = "streamable-http"
    credential: Annotated[None, BeforeValidator(_refuse_credential)] = None


class RemoteServer(Server):
    """This class gives each attempt its own MCP session in place of its own process."""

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
    async def open_process_from(
        self, parent: Parent | None, *, owns_collection: bool = False
    ) -> AsyncIterator[ServerProcess]:
        """Open a new session. There is no launcher, so its control channel never answers."""
        problems: list[str] = []
        with closing(ControlChannel(socket.socket(socket.AF_UNIX), 0)) as line:
            try:
                transport = self._transport(problems)
                async with open_session(self.name, transport, self._entry.timeout, str, has_user=False) as mcp:
                    problems = []  # the session is open, so later HTTP errors are not about connecting
                    yield ServerProcess(mcp, line, ExitStack())
            except InfrastructureError:
                if not problems:
                    raise
                address = strip_credentials(self._entry.endpoint)
                raise InfrastructureError("sandbox", f"the server {self.name} at {address} {problems[0]}") from None

    @asynccontextmanager
    async def _transport(self, problems: list[str]) -> AsyncIterator[Any]:
        """Open the MCP streams. Append a description of each HTTP failure to `problems`."""

        async def note_refusal(response: httpx2.Response) -> None:
            if response.status_code >= 400:
                problems.append(
                    f"answered with status {response.status_code}; check its endpoint, transport and headers"
                )

        def new_client(headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
            # The session has its own timeout. A kept-alive connection could close just as a call is sent.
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
                    url, httpx_client_factory=new_client, max_sse_event_size=MAX_SERVER_MESSAGE_SIZE
                ) as ends:
                    yield ends
            else:
                async with (
                    new_client() as client,
                    streamable_http_client(
                        url, http_client=client, max_sse_event_size=MAX_SERVER_MESSAGE_SIZE
                    ) as streams,
                ):
                    yield streams
        except* httpx2.HTTPError as failed:
            problems.append(f"cannot be reached ({type(failed.exceptions[0]).__name__})")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()
