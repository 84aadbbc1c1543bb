"""Run the gateway's MCP server. It keeps no sessions: the secret in a request's path selects the attempt's tools."""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import ListenHandler, ServerEvent, ToolsListChanged
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import Message, Receive, Scope, Send

from stategrade.agents.external.serving import EmbeddedServer, guard_app, make_http_config
from stategrade.agents.external.toolbox import Toolbox
from stategrade.core.limits import MAX_REQUEST_SIZE

_TOOLBOX = "stategrade.toolbox"
_RAW_ARGUMENTS = "stategrade.arguments"
_TOOLS_CHANGED = "stategrade.tools_changed"
_CHANGE_EVENT = b'event: message\ndata: {"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n\n'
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
        on_subscriptions_listen=_listen,
    )
    server.middleware[:] = [_pass_raw_arguments, _introduce_toolbox]  # replaces the SDK's tracing
    sessions = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_REQUEST_SIZE
    )

    def toolbox_of(scope: Scope) -> Toolbox | None:
        return toolboxes.get(scope["path"].strip("/").removesuffix("/mcp"))

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if (toolbox := toolbox_of(scope)) is None:  # the attempt ended while the body was arriving
            return await _GONE(scope, receive, send)
        # A hand-written client does not have to send an Accept header. It then gets only JSON.
        takes_events = any(name == b"accept" and b"text/event-stream" in value for name, value in scope["headers"])
        headers = [header for header in scope["headers"] if header[0] != b"accept"]
        headers.append((b"accept", b"application/json, text/event-stream"))
        scope = {**scope, "headers": headers, _TOOLBOX: toolbox, _TOOLS_CHANGED: (changed := asyncio.Event())}
        return await sessions.handle_request(
            scope, receive, _announce_in_reply(send, changed) if takes_events else send
        )

    config = make_http_config(
        guard_app(
            route,
            longest=MAX_REQUEST_SIZE,
            names=names,
            hint="The setting agent.listen gives it one.",
            refusal=lambda scope: None if toolbox_of(scope) else _GONE,
        ),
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


async def _introduce_toolbox(ctx: Context, call_next: CallNext) -> HandlerResult:
    """Add the attempt's instructions to the server's description of itself, and say that its tools may change."""
    result = await call_next(ctx)
    if ctx.method not in ("initialize", "server/discover") or result is None:
        return result
    described = result if isinstance(result, dict) else result.model_dump(mode="json", by_alias=True, exclude_none=True)
    described["capabilities"] = {"tools": {"listChanged": True}}
    instructions = _get_scope(ctx)[_TOOLBOX].instructions
    return described | ({"instructions": instructions} if instructions else {})


class _ToolChanges:
    """This is the SDK's `SubscriptionBus` for the changes of one attempt's tools."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def publish(self, event: ServerEvent) -> None:
        self._toolbox.announce_changes()

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        self._toolbox.listeners.append(notify := partial(listener, ToolsListChanged()))
        return partial(self._toolbox.listeners.remove, notify)


async def _listen(context: Context, params: types.SubscriptionsListenRequestParams) -> types.SubscriptionsListenResult:
    return await ListenHandler(_ToolChanges(_get_scope(context)[_TOOLBOX]))(context, params)


def _announce_in_reply(send: Send, changed: asyncio.Event) -> Send:
    """Turn a JSON reply into a stream that starts with `list_changed`, if `changed` is set by then.

    Before 2026-07-28, a client without a session has no other stream on which to hear of it.
    """

    async def send_events(message: Message) -> None:
        if changed.is_set() and message["type"] == "http.response.start":
            message = {**message, "headers": [(b"content-type", b"text/event-stream")]}
        elif changed.is_set() and message.get("body"):
            message = {**message, "body": _CHANGE_EVENT + b"event: message\ndata: " + message["body"] + b"\n\n"}
        await send(message)

    return send_events


async def _list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
    toolbox: Toolbox = _get_scope(context)[_TOOLBOX]
    tools = [
        types.Tool(name=tool.name, description=tool.description, input_schema={**tool.parameters, "type": "object"})
        for tool in toolbox.list_tools()
    ]
    return types.ListToolsResult(tools=tools)


async def _call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
    scope = _get_scope(context)
    toolbox: Toolbox = scope[_TOOLBOX]
    result = await toolbox.call(params.name, scope[_RAW_ARGUMENTS])
    has_handshake = context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
    if toolbox.announce_changes() and has_handshake:
        scope[_TOOLS_CHANGED].set()
    blocks, structured = result.blocks, result.structured
    if not blocks or result.content is None:
        text = result.text.encode(errors="replace").decode()  # an unpaired surrogate cannot be sent
        blocks = [{"type": "text", "text": text}]
    if has_handshake and not isinstance(structured, dict | None):  # those versions allow only an object
        structured = {"result": structured}
    answer = {"content": blocks, "isError": result.error} | (
        {} if structured is None else {"structuredContent": structured}
    )
    return types.CallToolResult.model_validate(answer, by_name=False)
