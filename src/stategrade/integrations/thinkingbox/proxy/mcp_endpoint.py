"""`/mcp`: a session's tools for an agent that speaks MCP. A header names the session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp, StreamableHTTPSessionManager
from mcp.shared.exceptions import MCPError
from starlette.requests import Request
from starlette.types import ASGIApp

from stategrade.core.limits import LONGEST_PROXY_REQUEST
from stategrade.integrations.thinkingbox.proxy.session import ANY_SERVERS_TOOL, Session, structured
from stategrade.integrations.thinkingbox.proxy.sessions import Sessions
from stategrade.integrations.thinkingbox.proxy.wire import Refused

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
