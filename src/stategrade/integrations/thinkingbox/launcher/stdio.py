"""The MCP libraries read and write their channel in worker threads, which a fork would lose. Here the loop does it."""

import asyncio
import contextvars
import inspect
import os
import selectors
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

# MERGED: Takes a tool call from the channel to the server's handler, and its answer back.
#
# The MCP library passes each through four tasks and two unions of every kind of message, which in a fresh fork costs more
# than the tool. The handler, with the server's validation, middleware and errors, is the same either way.
_KNOWN_PARAMETERS = ["self", "message", "req", "session", "lifespan_context", "raise_exceptions"]

Send = Callable[[str], Awaitable[None]]


class _Responder:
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


class Shortcut:
    """Open once the library has handled a request itself, and only in a library whose handler is as expected."""

    def __init__(self) -> None:
        self._handle: Callable[[_Responder, Any], Any] | None = None
        self._context = contextvars.Context()
        self._under_way: set[asyncio.Task[None]] = set()
        server = getattr(sys.modules.get("mcp.server.lowlevel.server"), "Server", None)
        handle = getattr(server, "_handle_request", None)
        if handle is None or list(inspect.signature(handle).parameters) != _KNOWN_PARAMETERS:
            return

        async def noting_session(server: Any, message: Any, request: Any, *session: Any) -> None:
            if self._handle is None:
                self._handle = lambda responder, call: handle(server, responder, call, *session)
                self._context = contextvars.copy_context()
            await handle(server, message, request, *session)

        server._handle_request = noting_session  # type: ignore[union-attr]

    def takes(self, line: str, send: Send) -> bool:
        if self._handle is None or '"tools/call"' not in line:
            return False
        types = sys.modules["mcp.types"]
        try:
            request = types.JSONRPCRequest.model_validate_json(line)
            call = types.CallToolRequest.model_validate(
                request.model_dump(by_alias=True, mode="json", exclude_none=True)
            )
        except ValueError:
            return False  # the library has its own answer to that
        task = self._context.run(
            asyncio.create_task, self._handle(_Responder(request.id, call.params.meta, send), call)
        )
        self._under_way.add(task)
        task.add_done_callback(self._ended)
        return True

    def _ended(self, task: "asyncio.Task[None]") -> None:
        """An answer that cannot be written ends the server, as it does in the library."""
        self._under_way.discard(task)
        if not task.cancelled() and (error := task.exception()):
            raise SystemExit(f"{type(error).__name__}: {error}")


_BUSY_TURNS_BETWEEN_LOOKS = 32


class ThriftySelector(selectors.SelectSelector):
    """A request takes dozens of turns of the loop, and on a turn with work at hand there is seldom anything to read."""

    _busy_turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._busy_turns = (self._busy_turns + 1) % _BUSY_TURNS_BETWEEN_LOOKS if timeout == 0 else 0
        return [] if self._busy_turns else super().select(timeout)


def serve_without_threads(anyio: Any, channel: Callable[[], os.stat_result]) -> None:
    wrap_file, shortcut = anyio.wrap_file, Shortcut()
    ends: dict[str, _Channel] = {}

    async def send(text: str) -> None:
        await ends["out"].write(text)
        await ends["out"].flush()

    def wrap_channel(file: Any) -> Any:
        with suppress(OSError, ValueError, AttributeError):
            if file.encoding == "utf-8" and os.path.samestat(os.fstat(file.fileno()), channel()):
                end = _Channel(file, lambda line: "out" in ends and shortcut.takes(line, send))
                ends["out" if file.writable() else "in"] = end
                return end
        return wrap_file(file)

    anyio.wrap_file = wrap_channel


class _Channel:
    def __init__(self, file: Any, is_taken: Callable[[str], bool]) -> None:
        self._file, self._is_taken, self._received = file, is_taken, bytearray()

    def __aiter__(self) -> "_Channel":
        return self

    async def __anext__(self) -> str:
        while self._is_taken(line := await self._next_line()):
            pass
        return line

    async def _next_line(self) -> str:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            await self._readable()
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

    async def _readable(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._file.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._file.fileno())
