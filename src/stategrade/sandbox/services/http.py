"""Stand in for an HTTP service: choose each reply, and decide which requests count as rows."""

import asyncio
import inspect
import json
import re
import socket
import ssl
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from http.client import responses
from typing import Any
from urllib.parse import urlsplit

import h11

from stategrade.core.changes import SERVICE_KEY, Change, Row
from stategrade.core.errors import describe_crash
from stategrade.core.limits import MAX_SERVICE_MESSAGE_SIZE, format_mib
from stategrade.sandbox.services.base import StandIn
from stategrade.sandbox.services.bodies import parse_body, parse_form, unquote_text
from stategrade.sandbox.services.config import Reply, Route, ServiceConfig
from stategrade.sandbox.services.request import ServiceRequest

ReplyFunction = Callable[[ServiceRequest], Any]  # returns a `Reply` or None, or an awaitable of either

_KEY_HEADERS = ("idempotency-key", "x-idempotency-key", "paypal-request-id")
# These say on whose account a request acts, as Stripe-Account and Xero-Tenant-Id do. Other headers are not stored.
_ACCOUNT_HEADER = re.compile(
    r"(.*-)?((sub)?account|tenant|org|organi[sz]ation|workspace|company|merchant|customer|project|shop|store"
    r"|on-behalf-of|stripe-context)(-?(id|name|slug|code))?"
)
_OWN_HEADERS = ("content-length", "transfer-encoding", "connection")
_KEY_REUSED = "This idempotency key was used before, with other parameters."


@dataclass
class _KeyUse:
    """This is what became of the first request with one idempotency key."""

    sent: Row
    n: int
    change: Change | None = None  # its row, once it has counted
    reply: Reply | None = None  # once it has got a final one


class HttpStandIn(StandIn):
    def __init__(self, config: ServiceConfig, problems: list[str], function: ReplyFunction | None) -> None:
        super().__init__(config, problems)
        self.function = function
        self._turns = Counter[Route]()
        self._numbers = Counter[Hashable]()  # the last {n} of each route
        self._numbers_at_start: Counter[Hashable] | None = None
        self._keys: dict[Hashable, _KeyUse] = {}
        self._deciding = asyncio.Lock()
        self._handlers: set[asyncio.Task[None]] = set()

    @property
    def is_answering(self) -> bool:
        return bool(self._handlers)

    async def _serve(self, listener: socket.socket, tls: ssl.SSLContext | None) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._handlers.add(handler := asyncio.create_task(self._handle(reader, writer)))
            handler.add_done_callback(self._handlers.discard)

        return await asyncio.start_server(accept, sock=listener, ssl=tls)

    async def _reset(self) -> None:
        await super()._reset()
        if self._numbers_at_start is None:
            self._numbers_at_start = self._numbers
        self._numbers = self._numbers_at_start.copy()
        self._turns.clear()
        self._keys.clear()

    async def _close(self) -> None:
        await super()._close()
        for handler in self._handlers:
            handler.cancel()

    async def _handle(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one request, and close the connection. A client retries on its own when a kept one is dropped."""
        connection = h11.Connection(h11.SERVER)
        self._transports.add(writer.transport)
        try:
            if (received := await self._receive(connection, reader, writer)) is None:
                return
            async with self._deciding:
                reply = await self._answer(*received)
            await asyncio.sleep(reply.delay)
            if not reply.drop:
                writer.writelines(connection.send(event) or b"" for event in _build_response(reply, received[0].method))
                await writer.drain()
        except OSError:
            pass  # the client has gone, as after a timeout
        except (h11.ProtocolError, ValueError, TypeError, zlib.error) as error:
            # The text of a protocol error may quote a header.
            cause = "it is not plain HTTP/1.1" if isinstance(error, h11.RemoteProtocolError) else error
            if not (isinstance(error, h11.RemoteProtocolError) and reader.at_eof()):
                self._report(f"could not answer a request: {cause}")
        finally:
            self._transports.discard(writer.transport)
            writer.close()

    async def _receive(
        self, connection: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> tuple[ServiceRequest, str, int] | None:
        """Return the request, its query as text and its size, or None if the client sent none."""
        head, content = None, bytearray()
        while not isinstance(event := connection.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                if connection.they_are_waiting_for_100_continue:
                    writer.write(connection.send(h11.InformationalResponse(status_code=100, headers=[])))
                connection.receive_data(await reader.read(2**16))
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                _check_size(len(content) + len(event.data))
                content += event.data
            else:
                return None
        assert head is not None
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        body = bytes(content)
        if headers.get("content-encoding") in ("gzip", "deflate"):
            body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_SERVICE_MESSAGE_SIZE + 1)
            _check_size(len(body))
        target = head.target.decode(errors="replace")
        parts = urlsplit(f"//service{target}" if target.startswith("/") else target)  # a proxy is sent a whole URL
        parsed = parse_body(body, headers.get("content-type", ""))
        request = ServiceRequest(
            head.method.decode(), unquote_text(parts.path) or "/", parse_form(parts.query.encode()), parsed, headers
        )
        if self.on_receive:
            fields = [f"{name.decode()}: {value.decode(errors='replace')}" for name, value in head.headers]
            self.on_receive(self.config.name, [target, request.query, fields, parsed, body.decode(errors="replace")])
        return request, unquote_text(parts.query), len(body) + len(target)

    async def _answer(self, request: ServiceRequest, query: str, size: int) -> Reply:
        sent = {"method": request.method, "path": request.path, "query": request.query, "body": request.body}
        if account := {name: value for name, value in request.headers.items() if _ACCOUNT_HEADER.fullmatch(name)}:
            sent["headers"] = account
        route = next((r for r in self.config.routes if r.matches(request.method, request.path, query)), None)
        counter = route  # None for the function
        key = next(filter(None, map(request.headers.get, _KEY_HEADERS)), None)
        scope = (key, request.method, request.path, frozenset(account.items()))
        use = self._keys.get(scope) or _KeyUse(sent, self._numbers[counter] + 1)
        if use.sent != sent:
            return Reply(400, json={"error": {"type": "idempotency_error", "message": _KEY_REUSED}})
        if use.reply is not None:
            return replace(use.reply, headers={**use.reply.headers, "Idempotent-Replayed": "true"}, delay=0, drop=False)

        template = self._take_turn(route) if route else await self._ask_function(replace(request, n=use.n))
        if template is None:
            return self._refuse(request, sent, size)
        reply = template.number(use.n)
        if use.change is None and reply.makes_row(request.method):
            use.change = self._add_row(sent, size)
        if use.change is not None or reply.is_final:
            self._numbers[counter] = max(self._numbers[counter], use.n)
            if key and request.method not in ("GET", "HEAD", "OPTIONS"):
                self._keys[scope] = use
        if reply.is_final:
            use.reply = reply
            if use.change is not None:
                self._name_row(use.change, template, use.n, is_scripted=route is not None)
        return reply

    def _take_turn(self, route: Route) -> Reply:
        self._turns[route] += 1
        return route.replies[min(self._turns[route], len(route.replies)) - 1]

    async def _ask_function(self, request: ServiceRequest) -> Reply | None:
        if self.function is None:
            return None
        own = replace(request, query=json.loads(json.dumps(request.query)), body=json.loads(json.dumps(request.body)))
        try:
            # In a thread, so that a function that sleeps does not hold up the stand-ins of other attempts.
            reply = await asyncio.to_thread(self.function, own)
            checked: Reply | None = await reply if inspect.isawaitable(reply) else reply
        except (Exception, SystemExit) as error:
            self._report(f"has a function that failed on {request.method} {request.path}: {describe_crash(error)}")
            return None
        return checked

    def _refuse(self, request: ServiceRequest, sent: Row, size: int) -> Reply:
        """Answer a request that no reply covers. It still counts, so that a wrong action cannot hide behind it."""
        if Reply().makes_row(request.method):
            self._add_row(sent, size)
        line = f"{request.method} {request.path:.200}"
        self._report(f"has no reply for {line}; under its `replies`, add `{line}: {{status: 200, json: {{}}}}`")
        return Reply(404, json={"error": {"message": f"The stand-in has no reply for {line}."}})

    def _name_row(self, change: Change, template: Reply, n: int, *, is_scripted: bool) -> None:
        """Make the id in a reply the key of its row, so that a record that stores the id links to the row.

        The key changes in place, because the id may only come with a retry, after a call has reported the row.
        """
        found = template.find_numbered_id(n)
        if found is None and not is_scripted and isinstance(template.json, dict):
            found = template.json.get("id")
        if type(found) in (str, int) and all(row.key[SERVICE_KEY] != found for row in self.rows):
            change.key[SERVICE_KEY] = found


def _check_size(size: int) -> None:
    if size > MAX_SERVICE_MESSAGE_SIZE:
        raise ValueError(f"it is larger than {format_mib(MAX_SERVICE_MESSAGE_SIZE)}")


def _build_response(reply: Reply, method: str) -> Iterator[h11.Event]:
    status = reply.status or 200
    is_json = reply.json is not None
    content = b"" if status in (204, 304) else (json.dumps(reply.json) if is_json else reply.text or "").encode()
    headers = {"content-type": "application/json" if is_json else "text/plain; charset=utf-8"}
    headers |= {name.lower(): value for name, value in reply.headers.items() if name.lower() not in _OWN_HEADERS}
    headers |= {"content-length": str(len(content)), "connection": "close"}
    yield h11.Response(status_code=status, headers=list(headers.items()), reason=responses.get(status, ""))
    if content and method != "HEAD":
        yield h11.Data(content)
    yield h11.EndOfMessage()
