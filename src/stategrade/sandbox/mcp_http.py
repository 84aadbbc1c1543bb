"""An MCP session with a server on a local HTTP port."""

import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from stategrade.core.limits import LONGEST_SERVER_MESSAGE
from stategrade.sandbox.mcp_client import McpConnection, session_over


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
