"""One server for a whole run, with a secret address for each attempt."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

import uvicorn
from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from stategrade.agents.external.serving import Address, authority, guarded
from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import LONGEST_REQUEST
from stategrade.core.protocols import ToolResult, ToolSpec


@dataclass(frozen=True, slots=True)
class Toolbox:
    """All that an address leads to."""

    tools: Sequence[ToolSpec]
    call: Callable[[str, Any], Awaitable[ToolResult]]
    secret: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)


class Gateway:
    """Nothing listens, and MCP's libraries are not imported, until an address is asked for."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._open: dict[str, Toolbox] = {}
        self._listener: socket.socket | None = None
        self._server: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    @contextmanager
    def offering(self, toolbox: Toolbox) -> Iterator[None]:
        self._open[toolbox.secret] = toolbox
        try:
            yield
        finally:
            del self._open[toolbox.secret]

    def listen(self) -> socket.socket:
        self._listener = self._listener or self._address.listen()
        return self._listener

    def url_of(self, toolbox: Toolbox) -> str:
        if self._server is not None and self._server.done():
            raise InfrastructureError(
                "sandbox", f"the server that offers the tools has stopped: {self._server.exception()!r}"
            )
        listener = self.listen()
        if self._server is None:
            names = (self._address.name, self._address.host)
            # The socket already listens, so an early request waits in its backlog.
            self._server = asyncio.create_task(serve(listener, names, self._open, self._closing))
        return f"http://{authority(self._address.name, listener.getsockname()[1])}/{toolbox.secret}/mcp"

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._server is not None:
                await asyncio.gather(self._server, return_exceptions=True)
        finally:
            if self._listener is not None:
                self._listener.close()


# MERGED: The gateway's MCP server. It keeps no sessions: the secret in a request's path says whose tools are meant.
_TOOLBOX = "stategrade.toolbox"
_RAW_ARGUMENTS = "stategrade.arguments"
_IDLE_SECONDS = 86_400  # a connection that we close just as the agent uses it again would fail the agent
_GONE = PlainTextResponse("No attempt has this address. It may have ended.", 404)

Context = ServerRequestContext[Any, Any]


async def serve(
    listener: socket.socket, names: Sequence[str], toolboxes: Mapping[str, Toolbox], closing: asyncio.Event
) -> None:
    server = Server(
        "stategrade",
        version=version("stategrade"),
        get_tool_input_schema=lambda name: None,  # the sandbox alone judges arguments
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
    )
    server.middleware[:] = [_let_any_arguments_through]  # without the SDK's tracing
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=LONGEST_REQUEST
    )

    def toolbox_of(scope: Scope) -> Toolbox | None:
        return toolboxes.get(scope["path"].strip("/").removesuffix("/mcp"))

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if (toolbox := toolbox_of(scope)) is None:  # it ended while the body was on its way
            return await _GONE(scope, receive, send)
        # Every reply is JSON, so a client that is written by hand need not say what it accepts.
        headers = [header for header in scope["headers"] if header[0] != b"accept"]
        headers.append((b"accept", b"application/json, text/event-stream"))
        return await sessions.handle_request({**scope, "headers": headers, _TOOLBOX: toolbox}, receive, send)

    config = uvicorn.Config(
        guarded(
            route,
            longest=LONGEST_REQUEST,
            names=names,
            hint="The setting agent.listen gives it one.",
            refusal=lambda scope: None if toolbox_of(scope) else _GONE,
        ),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a path holds a secret
        proxy_headers=False,
        timeout_keep_alive=_IDLE_SECONDS,
    )
    async with sessions.run():
        await EmbeddedServer(config, closing).serve([listener])


class EmbeddedServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, closing: asyncio.Event) -> None:
        super().__init__(config)
        self._closing = closing

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Ctrl-C belongs to the run."""
        yield

    async def main_loop(self) -> None:
        await self._closing.wait()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Every attempt has ended, so no client is owed an answer."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        if self.server_state.tasks:
            await asyncio.wait(self.server_state.tasks, timeout=1)


def _scope(context: Context) -> Scope:
    assert isinstance(context.request, Request)
    return context.request.scope


async def _let_any_arguments_through(ctx: Context, call_next: CallNext) -> HandlerResult:
    """The SDK refuses arguments that are no object. The episode repairs or records them, as in the built-in loop."""
    if ctx.method == "tools/call" and ctx.params is not None:
        _scope(ctx)[_RAW_ARGUMENTS] = ctx.params.get("arguments")
        ctx = replace(ctx, params={**ctx.params, "arguments": {}})
    return await call_next(ctx)


async def _list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    toolbox: Toolbox = _scope(context)[_TOOLBOX]
    tools = [
        types.Tool(name=tool.name, description=tool.description, input_schema={**tool.parameters, "type": "object"})
        for tool in toolbox.tools
    ]
    return types.ListToolsResult(tools=tools)


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    scope = _scope(context)
    toolbox: Toolbox = scope[_TOOLBOX]
    result = await toolbox.call(params.name, scope[_RAW_ARGUMENTS])
    text = result.text.encode(errors="replace").decode()  # half a character cannot be sent
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=result.error)
