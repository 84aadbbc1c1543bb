"""Who may reach the server, and how much they may send."""

import base64
import hmac
import ipaddress
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stategrade.core.errors import BadInput

TOKEN_VARIABLE = "STATEGRADE_SERVE_TOKEN"
SHORTEST_TOKEN = 16
LONGEST_MESSAGE = 2**20  # bytes
_TOO_BIG = 1009  # a WebSocket's closing code


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()  # by which clients elsewhere know this machine

    @classmethod
    def of(cls, host: str, other_names: Sequence[str]) -> "Access":
        """Raises `BadInput` if a server that others can reach would have no token."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        names = [_host_in(name) for name in other_names]
        if None in names:
            raise BadInput("--allow-host takes a host's name, as in envs.example.com")
        if not _is_loopback(host):
            names += [host.lower(), socket.gethostname().lower()]
        if names and token is None:
            raise BadInput(
                f"a server that other machines can reach needs a token: set {TOKEN_VARIABLE} to a secret of "
                f"{SHORTEST_TOKEN} characters or more"
            )
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise BadInput(f"{TOKEN_VARIABLE} must have {SHORTEST_TOKEN} characters or more")
        return cls(token, frozenset(filter(None, names)))

    def refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        authority = headers.get("host", "").lower()
        host = _host_in(authority) or ""
        # Another program, such as uvicorn's own command, may have chosen where to listen.
        is_outside = not _is_loopback((scope.get("server") or ["localhost"])[0])
        is_ours = _is_loopback(host) or host in self.names
        if not is_ours and not (_address(host) and (is_outside or self.names)):  # a page cannot rebind an address
            return PlainTextResponse("This is not the server's name; --allow-host adds one.", 403)
        if "origin" in headers and headers["origin"].lower() not in (f"http://{authority}", f"https://{authority}"):
            return PlainTextResponse("Pages from another origin are not served.", 403)
        if scope["path"] == "/health" or (self.token is None and not is_outside):
            return None
        if self.token is not None and hmac.compare_digest(_offered_token(headers), os.fsencode(self.token)):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        return PlainTextResponse(f"Send the server's {TOKEN_VARIABLE} as a bearer token or a password.", 401, challenge)


def guarded(app: ASGIApp, access: Access) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if refusal := access.refusal(scope):
            await refusal(scope, receive, send)
        elif scope["type"] == "websocket":
            await app(scope, _short_messages(receive, send), send)
        elif (body := await _short_body(receive)) is None:
            await PlainTextResponse(f"A request may have {LONGEST_MESSAGE} bytes.", 413)(scope, receive, send)
        else:
            unread = [{"type": "http.request", "body": body}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await app(scope, replay, send)

    return guard


async def _short_body(receive: Receive) -> bytes | None:
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if len(body) > LONGEST_MESSAGE:
            return None
        if not message.get("more_body"):
            return bytes(body)


def _short_messages(receive: Receive, send: Send) -> Receive:
    """Our own uvicorn stops a long message sooner. One that is started by hand lets it through."""

    async def checked() -> Message:
        message = await receive()
        if len(message.get("text") or message.get("bytes") or "") <= LONGEST_MESSAGE:
            return message
        await send({"type": "websocket.close", "code": _TOO_BIG})
        return {"type": "websocket.disconnect", "code": _TOO_BIG}

    return checked


def _offered_token(headers: Headers) -> bytes:
    """OpenEnv's clients cannot set a header, but they send the password in their URL."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _host_in(authority: str) -> str | None:
    try:
        parts = urlsplit(f"//{authority}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_loopback(host: str) -> bool:
    return host == "localhost" or ((address := _address(host)) is not None and address.is_loopback)
