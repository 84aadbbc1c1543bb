"""Provide what all our HTTP servers share: checks of the Host, the Origin, the size and the token, and shutdown."""

import asyncio
import base64
import hmac
import os
import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stategrade.agents.external.address import is_loopback, parse_host, parse_ip
from stategrade.core.errors import BadInput

_CLOSE_TOO_BIG = 1009  # a WebSocket close code

MIN_TOKEN_LENGTH = 16
ALLOW_HOST_HINT = "--allow-host adds one."


def guard_app(
    app: ASGIApp,
    *,
    longest: int,
    names: Collection[str] = (),
    hint: str = "",
    refusal: Callable[[Scope], ASGIApp | None] = lambda scope: None,
) -> ASGIApp:
    """Wrap `app` to answer 403 to requests that a web page could send, and 413 to bodies over `longest` bytes.

    `names` are the host names, besides loopback, by which clients know the server, and `hint` says how to add one.
    `refusal` is the server's own check, for example of a token. It runs before the body is read.
    """
    other_names = frozenset(name.lower() for name in names if not is_loopback(name.lower()))

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif refused := _check_host_and_origin(scope, other_names, hint) or refusal(scope):
            await refused(scope, receive, send)
        elif scope["type"] == "websocket":
            await app(scope, _limit_messages(receive, send, longest), send)
        else:
            await _call_with_limited_body(app, scope, receive, send, longest)

    return guard


def _check_host_and_origin(scope: Scope, names: frozenset[str], hint: str) -> ASGIApp | None:
    """Return a 403 response if the Host or the Origin is not the server's, or else None."""
    headers = Headers(scope=scope)
    authority = ",".join(headers.getlist("host")).lower()
    host = parse_host(authority) or ""
    is_safe_ip = parse_ip(host) is not None and (
        bool(names) or is_beyond_loopback(scope)
    )  # a page cannot rebind an address
    if not (is_loopback(host) or host in names or is_safe_ip):
        return PlainTextResponse(f"This is not the server's name. {hint}".strip(), 403)
    if any(
        origin.lower() not in (f"http://{authority}", f"https://{authority}") for origin in headers.getlist("origin")
    ):
        return PlainTextResponse("Pages from another origin are not served.", 403)
    return None


async def _call_with_limited_body(app: ASGIApp, scope: Scope, receive: Receive, send: Send, longest: int) -> None:
    body, has_more = bytearray(), True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":  # a partial body must not be taken for the whole
            return
        body += message.get("body", b"")
        if len(body) > longest:
            await PlainTextResponse(f"A request may have {longest:,} bytes.", 413)(scope, receive, send)
            return
        has_more = message.get("more_body", False)
    unread = [{"type": "http.request", "body": bytes(body)}]
    del body, message

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    await app(scope, replay, send)


def _limit_messages(receive: Receive, send: Send, longest: int) -> Receive:
    """Close a WebSocket on a message that is too long. A uvicorn that the user starts may have a higher limit."""

    async def checked() -> Message:
        message = await receive()
        if len(message.get("text") or message.get("bytes") or "") <= longest:
            return message
        await send({"type": "websocket.close", "code": _CLOSE_TOO_BIG})
        return {"type": "websocket.disconnect", "code": _CLOSE_TOO_BIG}

    return checked


def is_beyond_loopback(scope: Scope) -> bool:
    """Return whether the request came in on a non-loopback address. Another program may have chosen that address."""
    return not is_loopback((scope.get("server") or ["localhost"])[0])


def list_public_names(host: str, allowed: Sequence[str]) -> frozenset[str]:
    """Return the host names by which other machines know the server. On loopback, these are only the `allowed` ones."""
    names = [parse_host(name) or "" for name in allowed]
    if not all(names):
        raise BadInput("--allow-host takes a host's name, as in tools.example.com")
    return frozenset(names if is_loopback(host) else [*names, host.lower(), socket.gethostname().lower()])


def has_token(scope: Scope, token: str, *, or_as_password: bool = False) -> bool:
    """Return whether the request has the token as a bearer token or, if that is allowed, as a basic password."""
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    offered = value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if or_as_password and scheme.lower() == "basic":
        try:
            offered = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    return hmac.compare_digest(offered, os.fsencode(token))


def make_http_config(app: ASGIApp, **options: Any) -> uvicorn.Config:
    """Return uvicorn's settings for a plain HTTP server of ours. It logs no request, since a path may hold a secret."""
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        **options,
    )


class EmbeddedServer(uvicorn.Server):
    """This uvicorn server runs inside our own event loop, until `closing` is set."""

    def __init__(self, config: uvicorn.Config, closing: asyncio.Event) -> None:
        super().__init__(config)
        self._closing = closing

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone, because the command handles Ctrl-C."""
        yield

    async def main_loop(self) -> None:
        await self._closing.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drop all connections at once. Every attempt has ended, so no client still needs an answer."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=1)
