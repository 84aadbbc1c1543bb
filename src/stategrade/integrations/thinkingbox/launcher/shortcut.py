"""Takes a tool call from the channel to the server's handler, and its answer back.

The MCP library passes each through four tasks and two unions of every kind of message, which in a fresh fork costs more
than the tool. The handler, with the server's validation, middleware and errors, is the same either way.
"""

import asyncio
import contextvars
import inspect
import sys
from collections.abc import Awaitable, Callable
from typing import Any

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
