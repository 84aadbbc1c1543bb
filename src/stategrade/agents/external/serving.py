"""What every server of ours refuses: a foreign Host, a foreign Origin, and a request that is too long."""

import base64
import hmac
import ipaddress
import os
import socket
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stategrade.core.errors import BadInput

# MERGED: Where the gateway listens, and the name by which agents reach it.
LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("0.0.0.0", "::")


@dataclass(frozen=True, slots=True)
class Address:
    host: str = LOOPBACK
    port: int = 0  # any that is free
    name: str = LOOPBACK  # in the URLs that agents are given

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From `[NAME@]ADDRESS[:PORT]`."""
        try:
            parts = urlsplit(f"//{text.strip()}")
            host, port = parts.hostname, parts.port or 0
            if host and not (parts.path or parts.query or parts.fragment or parts.password is not None):
                return cls(host, port, parts.username or (socket.gethostname() if host in _EVERY_INTERFACE else host))
        except ValueError:
            pass
        raise BadInput(
            "the setting agent.listen: give [NAME@]ADDRESS[:PORT], as in 10.0.0.5:8700 or host.docker.internal@0.0.0.0"
        )

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except (OSError, TypeError) as error:
            raise BadInput(f"the tools cannot be served at {authority(self.host, self.port)}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
        return listener


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


_TOO_BIG = 1009  # a WebSocket's closing code


def guarded(
    app: ASGIApp,
    *,
    longest: int,
    names: Collection[str] = (),
    hint: str = "",
    refusal: Callable[[Scope], ASGIApp | None] = lambda scope: None,
) -> ASGIApp:
    """Answers 403 to what a web page could send, and 413 to a body of more than `longest` bytes.

    `names` are the hosts, beside loopback, by which clients know the server, and `hint` says how to add one.
    `refusal` is the server's own check, such as of a token. It comes before the body is read.
    """
    ours = frozenset(name.lower() for name in names if not is_loopback(name.lower()))

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await app(scope, receive, send)
        elif refused := _foreign(scope, ours, hint) or refusal(scope):
            await refused(scope, receive, send)
        elif scope["type"] == "websocket":
            await app(scope, _short_messages(receive, send, longest), send)
        else:
            await _with_short_body(app, scope, receive, send, longest)

    return guard


def _foreign(scope: Scope, names: frozenset[str], hint: str) -> ASGIApp | None:
    headers = Headers(scope=scope)
    authority = ",".join(headers.getlist("host")).lower()
    host = host_in(authority) or ""
    is_fixed = _address(host) is not None and (bool(names) or listens_outside(scope))  # a page cannot rebind an address
    if not (is_loopback(host) or host in names or is_fixed):
        return PlainTextResponse(f"This is not the server's name. {hint}".strip(), 403)
    if any(
        origin.lower() not in (f"http://{authority}", f"https://{authority}") for origin in headers.getlist("origin")
    ):
        return PlainTextResponse("Pages from another origin are not served.", 403)
    return None


async def _with_short_body(app: ASGIApp, scope: Scope, receive: Receive, send: Send, longest: int) -> None:
    body, has_more = bytearray(), True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":  # the part that came must not be taken for the whole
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


def _short_messages(receive: Receive, send: Send, longest: int) -> Receive:
    """Our own uvicorn stops a long message sooner. One that is started by hand lets it through."""

    async def checked() -> Message:
        message = await receive()
        if len(message.get("text") or message.get("bytes") or "") <= longest:
            return message
        await send({"type": "websocket.close", "code": _TOO_BIG})
        return {"type": "websocket.disconnect", "code": _TOO_BIG}

    return checked


def listens_outside(scope: Scope) -> bool:
    """Another program, such as uvicorn's own command, may have chosen where to listen."""
    return not is_loopback((scope.get("server") or ["localhost"])[0])


def host_in(authority: str) -> str | None:
    try:
        parts = urlsplit(f"//{authority}")
        parts.port  # noqa: B018  # raises if what follows the host is no port
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


def is_loopback(host: str) -> bool:
    return host == "localhost" or ((address := _address(host)) is not None and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


# MERGED: For a server that other machines may reach: the names by which they know it, and the token that they send.
SHORTEST_TOKEN = 16
NAMES_HINT = "--allow-host adds one."


def names_elsewhere(host: str, allowed: Sequence[str]) -> frozenset[str]:
    """Empty for a server that only this machine reaches."""
    names = [host_in(name) or "" for name in allowed]
    if not all(names):
        raise BadInput("--allow-host takes a host's name, as in tools.example.com")
    return frozenset(names if is_loopback(host) else [*names, host.lower(), socket.gethostname().lower()])


def sends_token(scope: Scope, token: str, *, or_as_password: bool = False) -> bool:
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    offered = value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if or_as_password and scheme.lower() == "basic":
        try:
            offered = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    return hmac.compare_digest(offered, os.fsencode(token))
