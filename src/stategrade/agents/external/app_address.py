"""Serve the address at which an agent with its own HTTP tools reaches one attempt's application."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from stategrade.agents.external.address import Address, format_authority, is_loopback
from stategrade.agents.external.serving import EmbeddedServer, guard_app, make_http_config
from stategrade.core.http_messages import HttpRequest, HttpResponse, decode_headers, encode_headers, get_header
from stategrade.core.limits import MAX_REQUEST_SIZE

_IDLE_SECONDS = 86_400  # closing a connection just as the agent reuses it would fail the agent
_UNKNOWN = PlainTextResponse("No attempt has this address.", 404)
_COOKIE_PATH = re.compile(r"(;\s*path=)(?=/)", re.IGNORECASE)


class AppAddress:
    """Each attempt has its own port, so that the application's paths, redirects and cookies need no rewriting.

    Beyond loopback the paths start with `secret`, since the relay adds the suite's credentials to any request.
    """

    def __init__(self, address: Address, secret: str, relay: Callable[[HttpRequest], Awaitable[HttpResponse]]) -> None:
        self._relay = relay
        self._prefix = "" if is_loopback(address.host) else f"/{secret}"
        self._listener = replace(address, port=0).listen()
        self.url = f"http://{format_authority(address.name, self._listener.getsockname()[1])}{self._prefix}"
        app = guard_app(
            self._handle,
            longest=MAX_REQUEST_SIZE,
            names=(address.name, address.host),
            hint="The setting agent.listen gives it one.",
            refusal=lambda scope: None if scope["raw_path"].startswith(f"{self._prefix}/".encode()) else _UNKNOWN,
        )
        config = make_http_config(
            app,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        self._closing = asyncio.Event()
        # The socket already listens, so an early request waits in its backlog.
        self._server = asyncio.create_task(EmbeddedServer(config, self._closing).serve([self._listener]))

    async def close(self) -> None:
        self._closing.set()
        try:
            await asyncio.gather(self._server, return_exceptions=True)
        finally:
            self._listener.close()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        target = scope["raw_path"] + (scope["query_string"] and b"?" + scope["query_string"])
        headers = decode_headers(scope["headers"])
        body = await Request(scope, receive).body()
        request = HttpRequest(scope["method"], target.decode("latin-1").removeprefix(self._prefix), headers, body)
        response = await self._relay(request)
        origin = f"http://{get_header(headers, 'host')}"
        headers = [(name, self._add_prefix(name, value, origin)) for name, value in response.headers]
        if request.method != "HEAD" and response.status not in (204, 304):
            headers = [header for header in headers if header[0] != "content-length"]
            headers.append(("content-length", str(len(response.body))))
        await send({"type": "http.response.start", "status": response.status, "headers": encode_headers(headers)})
        await send({"type": "http.response.body", "body": response.body})

    def _add_prefix(self, name: str, value: str, origin: str) -> str:
        if self._prefix and name == "set-cookie":
            return _COOKIE_PATH.sub(rf"\g<1>{self._prefix}", value)
        if self._prefix and name == "location" and re.match(r"/(?!/)", path := value.removeprefix(origin)):
            return f"{origin}{self._prefix}{path}"
        return value
