"""Carry connections to where they may go, in a thread of their own."""

import asyncio
import contextvars
import os
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from stategrade.sandbox.containment.addresses import LOOPBACK, Endpoint

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Handler = Callable[[socket.socket], Awaitable[None]]

_CHUNK_SIZE = 2**16


class _Reader(asyncio.StreamReader):
    """While `copy_stream` waits for data, this passes it straight on. To wake a task would double a message's cost."""

    writer: asyncio.StreamWriter | None = None

    def feed_data(self, data: Any) -> None:
        if self.writer and not (self.writer.is_closing() or self.writer.transport.get_write_buffer_size()):
            self.writer.write(data)
        else:
            self.writer = None  # what follows must not overtake this
            super().feed_data(data)


@dataclass(frozen=True)
class Route:
    """This says where a connection to an endpoint leads."""

    endpoint: Endpoint
    target: Endpoint | None = None  # None is the endpoint itself
    service: str | None = None  # set if the endpoint is this service's `url`
    tls: ssl.SSLContext | None = None  # ends the client's TLS
    handler: Handler | None = None  # takes the connection, in place of a plain relay


class Relays:
    """This runs tasks in the relays' thread until it is closed. Any thread may use it."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_closed = False

    def start(self, work: Callable[[], Coroutine[Any, Any, None]], owned: socket.socket) -> None:
        """Run `work`, and close the socket when it ends."""

        def begin() -> None:
            if self._is_closed:
                owned.close()
                return
            self._tasks.add(task := asyncio.create_task(_ignore_broken_connection(work)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: owned.close())

        owned.setblocking(False)
        _call_in_thread(begin)

    def serve(self, listener: socket.socket, handler: Handler) -> None:
        listener.listen(socket.SOMAXCONN)
        self.start(lambda: self.accept(listener, handler), listener)

    def serve_on_loopback(self, handler: Handler) -> int:
        """Serve on a free port of the machine, and return it."""
        listener = socket.socket(proto=socket.IPPROTO_TCP)
        listener.bind((LOOPBACK, 0))
        self.serve(listener, handler)
        return int(listener.getsockname()[1])

    async def accept(self, listener: socket.socket, handler: Handler) -> None:
        async def handle(client: socket.socket) -> None:
            await handler(client)

        while True:
            await wait_until_readable(listener)
            try:
                client, _ = listener.accept()
            except OSError:  # the client has gone, or no descriptor is free just now
                await asyncio.sleep(0.01)
            else:
                self.start(lambda client=client: handle(client), client)  # type: ignore[misc]

    def close(self) -> None:
        def cancel() -> None:
            self._is_closed = True
            for task in self._tasks:
                task.cancel()

        if _start_loop.cache_info().currsize:
            _call_in_thread(cancel)


async def wait_until_readable(source: socket.socket) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source.fileno(), is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(source.fileno())


async def open_accepted(client: socket.socket, tls: ssl.SSLContext | None = None) -> Stream:
    """Return a stream that takes the socket over, because it may still have data to send when the handler ends."""
    own = socket.socket(client.family, client.type, client.proto, client.detach())
    return await _open_stream(asyncio.get_running_loop().connect_accepted_socket, own, ssl=tls)


async def connect(target: Endpoint) -> Stream:
    loop = asyncio.get_running_loop()
    if not target.port:
        return await _open_stream(loop.create_unix_connection, target.host)
    if target.host == LOOPBACK:
        with suppress(OSError):
            return await _open_stream(loop.create_connection, LOOPBACK, target.port)
        return await _open_stream(loop.create_connection, "::1", target.port)
    return await _open_stream(loop.create_connection, target.host, target.port)


async def _open_stream(open_transport: Callable[..., Awaitable[Any]], *arguments: Any, **options: Any) -> Stream:
    reader = _Reader()
    transport, protocol = await open_transport(lambda: asyncio.StreamReaderProtocol(reader), *arguments, **options)
    return reader, asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())


async def join_streams(client: Stream, server: Stream) -> None:
    """Copy data both ways until the server has no more, and close the server's end."""
    with closing(server[1]), sending(client, server):
        await copy_stream(server[0], client[1])


@contextmanager
def sending(client: Stream, server: Stream) -> Iterator[None]:
    """Copy the client's data to the server during the block."""

    async def send() -> None:
        with suppress(OSError):
            await copy_stream(client[0], server[1])
            if server[1].can_write_eof():
                server[1].write_eof()
                return
        server[1].close()

    task = asyncio.create_task(send())
    try:
        yield
    finally:
        task.cancel()


async def copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    assert isinstance(reader, _Reader)
    while True:
        reader.writer = writer
        try:
            data = await reader.read(_CHUNK_SIZE)
        finally:
            reader.writer = None
        if not data:
            return
        writer.write(data)
        await writer.drain()


async def _ignore_broken_connection(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    with suppress(OSError, EOFError):
        await work()


def _call_in_thread(function: Callable[[], None]) -> None:
    """Call a function in the relays' thread, without the caller's context, which may be that of a confined tool."""
    context = contextvars.Context()
    context.run(_start_loop, os.getpid()).call_soon_threadsafe(function, context=context)


@cache
def _start_loop(pid: int) -> asyncio.AbstractEventLoop:
    """Start this process's loop for relays. A suite's code may block the run's loop, or that of the stand-ins."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="stategrade relays", daemon=True).start()
    return loop
