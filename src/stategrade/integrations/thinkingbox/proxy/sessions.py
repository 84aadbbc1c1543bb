"""Keep the proxy's sessions. Each has its own process of each server, and its own list of offered tools."""

import asyncio
import json
import logging
import math
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

from mcp import types

from stategrade.core.errors import InfrastructureError
from stategrade.core.formatting import format_count
from stategrade.core.limits import MAX_PROXY_SESSIONS
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.proxy.pool import OfferedServer, Pool
from stategrade.integrations.thinkingbox.proxy.protocol import CreateRequest, ProxyError, ServerCall, parse_request
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    CALL_LOG,
    EFFECTS,
    HIDDEN_PREFIX,
    INIT,
    TEARDOWN,
    add_session_id,
    parse_json_fast,
    pop_ok_status,
)
from stategrade.sandbox.tools.mcp.client import McpConnection

logger = logging.getLogger(__name__)

SERVER_TOOL_NAME = f"{HIDDEN_PREFIX}server_tool"
_TEARDOWN_SECONDS = 30
_MOST_SECONDS_BETWEEN_SWEEPS = 60


class Session:
    """This class runs one client's requests on its own processes, one request at a time."""

    def __init__(self, request: CreateRequest, servers: Mapping[str, OfferedServer]) -> None:
        self._request, self._servers = request, servers
        owners = {
            tool: name for name, server in servers.items() for tool in server.tools
        }  # of two with one name, the later server wins
        offered = set(request.available_tools)
        if missing := [tool for tool in request.available_tools if tool not in owners]:
            raise ProxyError(f"Tool {missing[0]} does not exist")
        self._owners = {tool: name for tool, name in owners.items() if tool in offered}
        self._connections: dict[str, McpConnection] = {}
        self._processes, self._lock = AsyncExitStack(), asyncio.Lock()
        self._calls: list[dict[str, Any]] = []
        self._last_used = time.monotonic()
        self.tools: dict[str, ToolSpec] = {tool: servers[name].tools[tool] for tool, name in self._owners.items()}
        self.info: dict[str, Any] = {}

    @property
    def idle_seconds(self) -> float:
        return 0 if self._lock.locked() else time.monotonic() - self._last_used

    async def open(self) -> dict[str, Any]:
        """Start and initialise the processes, and return each init result. Call `close` even if this fails."""
        answers = {}
        async with self._exclusive():
            for name, config in self._request.server_config.items():
                try:
                    process = await self._processes.enter_async_context(self._servers[name].server.process())
                except InfrastructureError as fault:
                    raise ProxyError(str(fault)) from None
                process.mcp.timeout = math.inf  # the session applies its own timeout
                self._connections[name] = process.mcp
                text = first_text(await self._call_hidden(name, INIT, config=config))
                if not pop_ok_status(answer := _parse_json_or_none(text)):
                    raise ProxyError(f"the server {name} did not accept its initial state: {text[:1000]}")
                answers[name] = answer
        return answers

    async def close(self) -> None:
        """Tear down and end the processes. A call in progress is not awaited, and ends with its process."""
        async with self._processes:
            for name in () if self._lock.locked() else self._connections:
                with suppress(ProxyError, TimeoutError):
                    async with asyncio.timeout(_TEARDOWN_SECONDS):
                        await self._call_hidden(name, TEARDOWN)

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        target = self._resolve_tool(tool, arguments)
        async with self._exclusive():
            result = await self._call(target.server_name, target.tool_name, target.arguments)
            if self._request.always_json_output:
                result = _ensure_json(result)
            if self._request.geteffects_proxy_info:
                self._calls.append({"tool_name": tool, "arguments": arguments, "response": first_text(result)})
        return result

    async def effects(self) -> dict[str, Any]:
        async with self._exclusive():
            effects = {name: await self._read_effects(name) for name in self._connections}
        return effects | ({CALL_LOG: {"tool_calls": self._calls}} if self._request.geteffects_proxy_info else {})

    def _resolve_tool(self, tool: str, arguments: dict[str, Any]) -> ServerCall:
        if tool != SERVER_TOOL_NAME:
            if tool not in self._owners:
                raise ProxyError(f"Tool {tool} does not exist")
            return ServerCall(server_name=self._owners[tool], tool_name=tool, arguments=arguments)
        target = parse_request(ServerCall, arguments)
        if target.server_name not in self._servers or target.tool_name not in self._servers[target.server_name].tools:
            raise ProxyError(f"Tool {target.server_name} > {target.tool_name} does not exist")
        return target

    async def _read_effects(self, server: str) -> dict[str, Any]:
        result = await self._call_hidden(server, EFFECTS)
        text = first_text(result)
        if result.is_error:  # returning empty effects would make this fault count as the agent's failure
            raise ProxyError(
                f"{EFFECTS} of the server {server} failed: {text[:1000]}", HTTPStatus.INTERNAL_SERVER_ERROR
            )
        if isinstance(effects := _parse_json_or_none(text), dict):
            return effects
        logger.warning(
            "the effects of the server %s are not a JSON object, so they count as empty: %s", server, text[:200]
        )
        return {}

    async def _call_hidden(self, server: str, tool: str, **arguments: Any) -> types.CallToolResult:
        if (spec := self._servers[server].tools.get(tool)) is None:
            return types.CallToolResult(content=[types.TextContent(type="text", text="{}")])
        return await self._call(server, tool, add_session_id(spec, arguments, self._request.session_id))

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            json.dumps(arguments, ensure_ascii=False).encode()  # a server would drop such a request without answering
            async with asyncio.timeout(self._request.timeout):
                return await self._connections[server].call_raw(tool, arguments)
        except UnicodeEncodeError:
            raise ProxyError(f"Invalid input: the arguments of {tool} hold text that is not valid Unicode") from None
        except TimeoutError:
            problem = f"the call of {tool} timed out after {self._request.timeout:g} seconds"
            raise ProxyError(problem, HTTPStatus.GATEWAY_TIMEOUT) from None
        except InfrastructureError as fault:
            raise ProxyError(str(fault)) from None

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        async with self._lock:
            try:
                yield
            finally:
                self._last_used = time.monotonic()


class Sessions:
    """This class holds the open sessions by id."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._open: dict[str, Session] = {}
        self._opening: set[str] = set()

    def __getitem__(self, session_id: str) -> Session:
        if session_id not in self._open:
            raise ProxyError("Session does not exist")
        return self._open[session_id]

    async def create(self, request: CreateRequest) -> dict[str, Any]:
        if request.session_id in self._open or request.session_id in self._opening:
            raise ProxyError("Session already exists")
        if len(self._open) + len(self._opening) >= MAX_PROXY_SESSIONS:  # ThinkingBox's client waits and tries again
            raise ProxyError(f"{MAX_PROXY_SESSIONS:,} sessions are open already", HTTPStatus.SERVICE_UNAVAILABLE)
        self._opening.add(request.session_id)
        try:
            session = Session(request, await self._pool.get_started(request.server_config))
            try:
                answers = await session.open()
            except BaseException:
                await session.close()
                raise
        finally:
            self._opening.discard(request.session_id)
        self._open[request.session_id] = session
        return answers

    async def destroy(self, session_id: str) -> None:
        session = self[session_id]
        del self._open[session_id]
        await session.close()

    async def destroy_all(self) -> None:
        await self._destroy_each(list(self._open))

    async def destroy_idle(self, seconds: float) -> list[str]:
        idle = [session_id for session_id, session in self._open.items() if session.idle_seconds > seconds]
        await self._destroy_each(idle)
        return idle

    async def expire_forever(self, seconds: float) -> None:
        """Destroy sessions that have been idle for `seconds`, until cancelled."""
        while True:
            await asyncio.sleep(min(max(seconds / 4, 0.05), _MOST_SECONDS_BETWEEN_SWEEPS))
            if expired := await self.destroy_idle(seconds):
                logger.info(
                    "Ended %s that had been idle for %g minutes.", format_count(len(expired), "session"), seconds / 60
                )

    async def _destroy_each(self, session_ids: Iterable[str]) -> None:
        closing = [self._open.pop(session_id).close() for session_id in session_ids]
        for problem in filter(None, await asyncio.gather(*closing, return_exceptions=True)):
            logger.warning("a session did not end cleanly: %s", problem)


def first_text(result: types.CallToolResult) -> str:
    """Return the first block of a result, which is all that ThinkingBox shows its agent."""
    if not result.content:
        return ""
    block = result.content[0]
    return block.text if isinstance(block, types.TextContent) else f"[{block.type}]"


def structured_content_of(result: types.CallToolResult) -> Any:
    """Return the result's structured content, or else its text if that is a JSON object."""
    content = (
        _parse_json_or_none(first_text(result)) if result.structured_content is None else result.structured_content
    )
    return content if isinstance(content, dict) else None


def _ensure_json(result: types.CallToolResult) -> types.CallToolResult:
    """Apply `always_json_output`: wrap a result that is not JSON in an object."""
    text, content = first_text(result), result.content
    try:
        value = parse_json_fast(text)
    except (ValueError, RecursionError):
        value = {"result": text}
        content = [types.TextContent(type="text", text=json.dumps(value))]
    return result.model_copy(update={"content": content, "structured_content": value})


def _parse_json_or_none(text: str) -> Any:
    try:
        return parse_json_fast(text)
    except (ValueError, RecursionError):
        return None
