"""Route the proxy's HTTP requests.

Each path of ThinkingBox's protocol takes a JSON object, and answers with a string or an object in a common envelope.
`/mcp` serves a session's tools to an agent that speaks MCP.
"""

import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from stategrade.core.limits import MAX_PROXY_REQUEST_SIZE
from stategrade.integrations.thinkingbox.proxy.protocol import (
    CallRequest,
    CollectRequest,
    CreateRequest,
    InfoRequest,
    ProxyError,
    SessionRequest,
    parse_request,
)
from stategrade.integrations.thinkingbox.proxy.sessions import (
    SERVER_TOOL_NAME,
    Session,
    Sessions,
    first_text,
    structured_content_of,
)

logger = logging.getLogger(__name__)

SESSION_HEADER = "X-TB-Session-Id"
Context = ServerRequestContext[Any, Any]
HEALTH = "/health"
Answer = str | dict[str, Any]
Action = Callable[[Sessions, Any], Awaitable[Answer]]


def build_router(sessions: Sessions, mcp: ASGIApp) -> ASGIApp:
    routes = [Route(path, _build_endpoint(sessions, action), methods=["POST"]) for path, action in _ACTIONS.items()]
    return Router([*routes, Route(HEALTH, PlainTextResponse("OK")), Route("/mcp", mcp), Route("/mcp/", mcp)])


@asynccontextmanager
async def open_mcp_endpoint(sessions: Sessions) -> AsyncIterator[ASGIApp]:
    """Yield the application for `/mcp`. A header of each request names the session."""

    def session_of(context: Context) -> Session:
        assert isinstance(context.request, Request)
        if not (session_id := context.request.headers.get(SESSION_HEADER)):
            raise ProxyError(f"the header {SESSION_HEADER} is missing")
        return sessions[session_id]

    async def list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            tools = session_of(context).tools.values()
        except ProxyError as refusal:
            raise MCPError(types.INVALID_REQUEST, str(refusal)) from None
        listed = [types.Tool(name=t.name, description=t.description or None, input_schema=t.parameters) for t in tools]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name == SERVER_TOOL_NAME:  # through it, an agent could read the expected state
                raise ProxyError(f"Tool {params.name} does not exist")
            result = await session_of(context).call(params.name, params.arguments or {})
        except ProxyError as refusal:
            return types.CallToolResult(content=[types.TextContent(type="text", text=str(refusal))], is_error=True)
        # As in ThinkingBox, a tool's own error is an ordinary answer here.
        return types.CallToolResult(content=result.content, structured_content=structured_content_of(result))

    server = Server(
        "stategrade",
        version=version("stategrade"),
        get_tool_input_schema=lambda name: None,  # only the tool's own server validates arguments
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.clear()  # turn off the SDK's tracing
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_PROXY_REQUEST_SIZE
    )
    async with manager.run():
        yield StreamableHTTPASGIApp(manager)


def _build_endpoint(sessions: Sessions, action: Action) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            return _wrap_response(await action(sessions, _parse_body(await request.body())), HTTPStatus.OK)
        except ProxyError as refusal:
            logger.warning("%s: %s", request.scope["path"], refusal)
            return _wrap_response(str(refusal), refusal.status)

    return endpoint


def _parse_body(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise ProxyError("Invalid input: the request is not JSON") from None


def _wrap_response(value: Answer, status: HTTPStatus) -> Response:
    content = {"type": "string" if isinstance(value, str) else "object", "value": value}
    body = json.dumps({"success": status is HTTPStatus.OK, "content": content}, separators=(",", ":"))
    return Response(body, status, media_type="application/json")


async def _create(sessions: Sessions, body: Any) -> Answer:
    return await sessions.create(parse_request(CreateRequest, body))


async def _update_info(sessions: Sessions, body: Any) -> Answer:
    request = parse_request(InfoRequest, body)
    info = sessions[request.session_id].info
    info.update(request.update)
    return info


async def _destroy(sessions: Sessions, body: Any) -> Answer:
    await sessions.destroy(parse_request(SessionRequest, body).session_id)
    return "Ok"


async def _destroy_all(sessions: Sessions, body: Any) -> Answer:
    await sessions.destroy_all()
    return "Ok"


async def _call(sessions: Sessions, body: Any) -> Answer:
    call = parse_request(CallRequest, body)
    return first_text(await sessions[call.session_id].call(call.tool_name, call.arguments))


async def _get_effects(sessions: Sessions, body: Any) -> Answer:
    return await sessions[parse_request(SessionRequest, body).session_id].effects()


async def _list_tools(sessions: Sessions, body: Any) -> Answer:
    tools = sessions[parse_request(SessionRequest, body).session_id].tools.values()
    return {"tools": {t.name: {"description": t.description or None, "inputSchema": t.parameters} for t in tools}}


async def _collect_idle(sessions: Sessions, body: Any) -> Answer:
    ended = await sessions.destroy_idle(parse_request(CollectRequest, body).inactivity_minutes * 60)
    return {"count": len(ended), "session_ids": ended}


_ACTIONS: dict[str, Action] = {
    "/session_create": _create,
    "/session_info": _update_info,
    "/session_destroy": _destroy,
    "/session_destroy_all": _destroy_all,
    "/call_tool": _call,
    "/get_effects": _get_effects,
    "/list_tools": _list_tools,
    "/garbage_collect": _collect_idle,
}
