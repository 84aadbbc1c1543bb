"""The session proxy's paths. Each takes a JSON object, and answers with a text or an object in one envelope."""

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

from stategrade.core.limits import LONGEST_PROXY_REQUEST
from stategrade.integrations.thinkingbox.proxy.protocol import (
    Call,
    Collection,
    Creation,
    Info,
    OfSession,
    Refused,
    read,
)
from stategrade.integrations.thinkingbox.proxy.sessions import (
    ANY_SERVERS_TOOL,
    Session,
    Sessions,
    first_text,
    structured,
)

# MERGED: `/mcp`: a session's tools for an agent that speaks MCP. A header names the session.
SESSION_HEADER = "X-TB-Session-Id"

Context = ServerRequestContext[Any, Any]


@asynccontextmanager
async def mcp_endpoint(sessions: Sessions) -> AsyncIterator[ASGIApp]:
    def session_of(context: Context) -> Session:
        assert isinstance(context.request, Request)
        if not (session_id := context.request.headers.get(SESSION_HEADER)):
            raise Refused(f"the header {SESSION_HEADER} is missing")
        return sessions[session_id]

    async def list_tools(context: Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            tools = session_of(context).tools.values()
        except Refused as refusal:
            raise MCPError(types.INVALID_REQUEST, str(refusal)) from None
        listed = [types.Tool(name=t.name, description=t.description or None, input_schema=t.parameters) for t in tools]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if params.name == ANY_SERVERS_TOOL:  # through it, an agent could read the expected state
                raise Refused(f"Tool {params.name} does not exist")
            result = await session_of(context).call(params.name, params.arguments or {})
        except Refused as refusal:
            return types.CallToolResult(content=[types.TextContent(type="text", text=str(refusal))], is_error=True)
        # As in ThinkingBox, a tool's own error is an ordinary answer here.
        return types.CallToolResult(content=result.content, structured_content=structured(result))

    server = Server(
        "stategrade",
        version=version("stategrade"),
        get_tool_input_schema=lambda name: None,  # the tool's server alone judges arguments
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    server.middleware.clear()  # the SDK's tracing
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=LONGEST_PROXY_REQUEST
    )
    async with manager.run():
        yield StreamableHTTPASGIApp(manager)


logger = logging.getLogger(__name__)

HEALTH = "/health"
Answer = str | dict[str, Any]
Action = Callable[[Sessions, Any], Awaitable[Answer]]


def router(sessions: Sessions, mcp: ASGIApp) -> ASGIApp:
    routes = [Route(path, _endpoint(sessions, action), methods=["POST"]) for path, action in _ACTIONS.items()]
    return Router([*routes, Route(HEALTH, PlainTextResponse("OK")), Route("/mcp", mcp), Route("/mcp/", mcp)])


def _endpoint(sessions: Sessions, action: Action) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        try:
            return _envelope(await action(sessions, _json_of(await request.body())), HTTPStatus.OK)
        except Refused as refusal:
            logger.warning("%s: %s", request.scope["path"], refusal)
            return _envelope(str(refusal), refusal.status)

    return endpoint


def _json_of(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Refused("Invalid input: the request is not JSON") from None


def _envelope(value: Answer, status: HTTPStatus) -> Response:
    content = {"type": "string" if isinstance(value, str) else "object", "value": value}
    body = json.dumps({"success": status is HTTPStatus.OK, "content": content}, separators=(",", ":"))
    return Response(body, status, media_type="application/json")


async def _create(sessions: Sessions, body: Any) -> Answer:
    return await sessions.create(read(Creation, body))


async def _info(sessions: Sessions, body: Any) -> Answer:
    request = read(Info, body)
    info = sessions[request.session_id].info
    info.update(request.update)
    return info


async def _destroy(sessions: Sessions, body: Any) -> Answer:
    await sessions.destroy(read(OfSession, body).session_id)
    return "Ok"


async def _destroy_all(sessions: Sessions, body: Any) -> Answer:
    await sessions.destroy_all()
    return "Ok"


async def _call(sessions: Sessions, body: Any) -> Answer:
    call = read(Call, body)
    return first_text(await sessions[call.session_id].call(call.tool_name, call.arguments))


async def _effects(sessions: Sessions, body: Any) -> Answer:
    return await sessions[read(OfSession, body).session_id].effects()


async def _tools(sessions: Sessions, body: Any) -> Answer:
    tools = sessions[read(OfSession, body).session_id].tools.values()
    return {"tools": {t.name: {"description": t.description or None, "inputSchema": t.parameters} for t in tools}}


async def _collect(sessions: Sessions, body: Any) -> Answer:
    ended = await sessions.destroy_idle(read(Collection, body).inactivity_minutes * 60)
    return {"count": len(ended), "session_ids": ended}


_ACTIONS: dict[str, Action] = {
    "/session_create": _create,
    "/session_info": _info,
    "/session_destroy": _destroy,
    "/session_destroy_all": _destroy_all,
    "/call_tool": _call,
    "/get_effects": _effects,
    "/list_tools": _tools,
    "/garbage_collect": _collect,
}
