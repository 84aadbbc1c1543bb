"""Serve MCP over standard input and output without threads, and with little overhead for each call.

The MCP libraries read and write their streams in worker threads, which a fork would lose. Here the event loop does that
work.
"""

import asyncio
import contextvars
import inspect
import os
import selectors
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

_KNOWN_PARAMETERS = ["self", "message", "req", "session", "lifespan_context", "raise_exceptions"]
Send = Callable[[str], Awaitable[None]]
_BUSY_TURNS_PER_POLL = 32


def serve_without_threads(anyio: Any, channel: Callable[[], os.stat_result]) -> None:
    """Patch `anyio.wrap_file`, so that the event loop reads and writes the MCP streams itself.

    `channel` returns the status of the file that those streams currently refer to.
    """
    wrap_file, dispatcher = anyio.wrap_file, _DirectDispatcher()
    ends: dict[str, _Channel] = {}

    async def send(text: str) -> None:
        await ends["out"].write(text)
        await ends["out"].flush()

    def wrap_channel(file: Any) -> Any:
        with suppress(OSError, ValueError, AttributeError):
            if file.encoding == "utf-8" and os.path.samestat(os.fstat(file.fileno()), channel()):
                end = _Channel(file, lambda line: "out" in ends and dispatcher.try_handle(line, send))
                ends["out" if file.writable() else "in"] = end
                return end
        return wrap_file(file)

    anyio.wrap_file = wrap_channel


class _Responder:
    """This class imitates the library's `RequestResponder`, and writes the answer directly to the stream."""

    message_metadata, cancelled = None, False

    def __init__(self, request_id: Any, request_meta: Any, send: Send) -> None:
        self.request_id, self.request_meta, self._send = request_id, request_meta, send

    async def respond(self, response: Any) -> None:
        types = sys.modules["mcp.types"]
        if isinstance(response, types.ErrorData):
            message = types.JSONRPCError(jsonrpc="2.0", id=self.request_id, error=response)
        else:
            result = response.model_dump(by_alias=True, mode="json", exclude_none=True)
            message = types.JSONRPCResponse(jsonrpc="2.0", id=self.request_id, result=result)
        await self._send(message.model_dump_json(by_alias=True, exclude_none=True) + "\n")


class _DirectDispatcher:
    """This class passes tool calls directly from the input stream to the server's handler.

    The MCP library sends each call through four tasks and two unions of all message types. In a fresh fork, that costs
    more than the tool. The handler, with the server's validation, middleware and errors, is the same either way.

    This starts working after the library has handled one request itself, and only if the library's handler has the
    expected signature.
    """

    def __init__(self) -> None:
        self._handle: Callable[[_Responder, Any], Any] | None = None
        self._context = contextvars.Context()
        self._tasks: set[asyncio.Task[None]] = set()
        server = getattr(sys.modules.get("mcp.server.lowlevel.server"), "Server", None)
        handle = getattr(server, "_handle_request", None)
        if handle is None or list(inspect.signature(handle).parameters) != _KNOWN_PARAMETERS:
            return

        async def capture_session(server: Any, message: Any, request: Any, *session: Any) -> None:
            if self._handle is None:
                self._handle = lambda responder, call: handle(server, responder, call, *session)
                self._context = contextvars.copy_context()
            await handle(server, message, request, *session)

        server._handle_request = capture_session  # type: ignore[union-attr]

    def try_handle(self, line: str, send: Send) -> bool:
        """Start handling the line if it is a valid tool call. Return False to leave it to the library."""
        if self._handle is None or '"tools/call"' not in line:
            return False
        types = sys.modules["mcp.types"]
        try:
            request = types.JSONRPCRequest.model_validate_json(line)
            call = types.CallToolRequest.model_validate(
                request.model_dump(by_alias=True, mode="json", exclude_none=True)
            )
        except ValueError:
            return False  # let the library report the invalid request
        task = self._context.run(
            asyncio.create_task, self._handle(_Responder(request.id, call.params.meta, send), call)
        )
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return True

    def _on_task_done(self, task: "asyncio.Task[None]") -> None:
        """End the server if an answer could not be written, as the library does."""
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            raise SystemExit(f"{type(error).__name__}: {error}")


class ThrottledSelector(selectors.SelectSelector):
    """This class polls only occasionally while the event loop is busy.

    A request takes dozens of loop iterations, and there is seldom anything to read while work is pending.
    """

    _busy_turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._busy_turns = (self._busy_turns + 1) % _BUSY_TURNS_PER_POLL if timeout == 0 else 0
        return [] if self._busy_turns else super().select(timeout)


class _Channel:
    """This class replaces anyio's threaded file wrapper. It does not yield the lines that `try_handle` has handled."""

    def __init__(self, file: Any, try_handle: Callable[[str], bool]) -> None:
        self._file, self._try_handle, self._received = file, try_handle, bytearray()

    def __aiter__(self) -> "_Channel":
        return self

    async def __anext__(self) -> str:
        while self._try_handle(line := await self._next_line()):
            pass
        return line

    async def _next_line(self) -> str:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            await self._wait_until_readable()
            if not (more := os.read(self._file.fileno(), 65536)):
                raise StopAsyncIteration
            self._received += more
        line = self._received[: end + 1].decode(errors="replace")
        del self._received[: end + 1]
        return line

    async def write(self, text: str) -> None:
        self._file.write(text)

    async def flush(self) -> None:
        self._file.flush()

    async def _wait_until_readable(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._file.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._file.fileno())
