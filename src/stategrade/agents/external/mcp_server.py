"""Run the gateway's MCP server. It keeps no sessions: the secret in a request's path selects the attempt's tools."""

import asyncio
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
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

from stategrade.agents.external.serving import EmbeddedServer, guard_app
from stategrade.agents.external.toolbox import Toolbox
from stategrade.core.limits import MAX_REQUEST_SIZE

_TOOLBOX = "stategrade.toolbox"
_RAW_ARGUMENTS = "stategrade.arguments"
_IDLE_SECONDS = 86_400  # closing a connection just as the agent reuses it would fail the agent
_GONE = PlainTextResponse("No attempt has this address. It may have ended.", 404)

Context = ServerRequestContext[Any, Any]


async def serve(
    listener: socket.socket, names: Sequence[str], toolboxes: Mapping[str, Toolbox], closing: asyncio.Event
) -> None:
    """Serve the toolboxes on `listener` until `closing` is set. `names` are the host names that clients may use."""
    server = Server(
        "stategrade",
        version=version("stategrade"),
        get_tool_input_schema=lambda name: None,  # only the sandbox validates arguments
        on_list_tools=_list_tools,
        on_call_tool=_call_tool,
    )
    server.middleware[:] = [_pass_raw_arguments]  # replaces the SDK's tracing
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_REQUEST_SIZE
    )

    def toolbox_of(scope: Scope) -> Toolbox | None:
        return toolboxes.get(scope["path"].strip("/").removesuffix("/mcp"))

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if (toolbox := toolbox_of(scope)) is None:  # the attempt ended while the body was arriving
            return await _GONE(scope, receive, send)
        # Every reply is JSON, so a hand-written client does not have to send an Accept header.
        headers = [header for header in scope["headers"] if header[0] != b"accept"]
        headers.append((b"accept", b"application/json, text/event-stream"))
        return await sessions.handle_request({**scope, "headers": headers, _TOOLBOX: toolbox}, receive, send)

    config = uvicorn.Config(
        guard_app(
            route,
            longest=MAX_REQUEST_SIZE,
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


def _get_scope(context: Context) -> Scope:
    assert isinstance(context.request, Request)
    return context.request.scope


async def _pass_raw_arguments(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Hide the arguments from the SDK, which refuses non-objects. The episode repairs or records them itself."""
    if ctx.method == "tools/call" and ctx.params is not None:
        _get_scope(ctx)[_RAW_ARGUMENTS] = ctx.params.get("arguments")
        ctx = replace(ctx, params={**ctx.params, "arguments": {}})
    return await call_next(ctx)


async def _list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    toolbox: Toolbox = _get_scope(context)[_TOOLBOX]
    tools = [
        types.Tool(name=tool.name, description=tool.description, input_schema={**tool.parameters, "type": "object"})
        for tool in toolbox.tools
    ]
    return types.ListToolsResult(tools=tools)


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    scope = _get_scope(context)
    toolbox: Toolbox = scope[_TOOLBOX]
    result = await toolbox.call(params.name, scope[_RAW_ARGUMENTS])
    text = result.text.encode(errors="replace").decode()  # an unpaired surrogate cannot be sent
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=result.error)
