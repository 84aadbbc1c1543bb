"""The open sessions, by id."""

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
from stategrade.core.limits import MOST_PROXY_SESSIONS
from stategrade.core.phrases import counted
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.proxy.pool import OfferedServer, Pool
from stategrade.integrations.thinkingbox.proxy.protocol import Creation, Refused, ServerCall, read
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    CALL_LOG,
    EFFECTS,
    HIDDEN,
    INIT,
    TEARDOWN,
    is_accepted,
    parsed,
    with_session,
)
from stategrade.sandbox.tools.mcp.client import McpConnection

# MERGED: One session: its own process of each server, and the tools that its agent is offered.
logger = logging.getLogger(__name__)

ANY_SERVERS_TOOL = f"{HIDDEN}server_tool"
_TEARDOWN_SECONDS = 30


class Session:
    def __init__(self, wanted: Creation, servers: Mapping[str, OfferedServer]) -> None:
        self._wanted, self._servers = wanted, servers
        owners = {tool: name for name, server in servers.items() for tool in server.tools}  # the later server's
        offered = set(wanted.available_tools)
        if missing := [tool for tool in wanted.available_tools if tool not in owners]:
            raise Refused(f"Tool {missing[0]} does not exist")
        self._owners = {tool: name for tool, name in owners.items() if tool in offered}
        self._connections: dict[str, McpConnection] = {}
        self._processes, self._turn = AsyncExitStack(), asyncio.Lock()
        self._calls: list[dict[str, Any]] = []
        self._last_used = time.monotonic()
        self.tools: dict[str, ToolSpec] = {tool: servers[name].tools[tool] for tool, name in self._owners.items()}
        self.info: dict[str, Any] = {}

    @property
    def idle_seconds(self) -> float:
        return 0 if self._turn.locked() else time.monotonic() - self._last_used

    async def open(self) -> dict[str, Any]:
        """What each server said to its initial state. It must be closed even if this fails."""
        answers = {}
        async with self._in_turn():
            for name, config in self._wanted.server_config.items():
                try:
                    process = await self._processes.enter_async_context(self._servers[name].server.process())
                except InfrastructureError as fault:
                    raise Refused(str(fault)) from None
                process.mcp.timeout = math.inf  # the session has its own limit
                self._connections[name] = process.mcp
                text = first_text(await self._call_hidden(name, INIT, config=config))
                if not is_accepted(answer := _json_in(text)):
                    raise Refused(f"the server {name} did not accept its initial state: {text[:1000]}")
                answers[name] = answer
        return answers

    async def close(self) -> None:
        """A call that is under way is not waited for: it ends with its process."""
        async with self._processes:
            for name in () if self._turn.locked() else self._connections:
                with suppress(Refused, TimeoutError):
                    async with asyncio.timeout(_TEARDOWN_SECONDS):
                        await self._call_hidden(name, TEARDOWN)

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        target = self._target(tool, arguments)
        async with self._in_turn():
            result = await self._call(target.server_name, target.tool_name, target.arguments)
            if self._wanted.always_json_output:
                result = _as_json(result)
            if self._wanted.geteffects_proxy_info:
                self._calls.append({"tool_name": tool, "arguments": arguments, "response": first_text(result)})
        return result

    async def effects(self) -> dict[str, Any]:
        async with self._in_turn():
            effects = {name: await self._effects_of(name) for name in self._connections}
        return effects | ({CALL_LOG: {"tool_calls": self._calls}} if self._wanted.geteffects_proxy_info else {})

    def _target(self, tool: str, arguments: dict[str, Any]) -> ServerCall:
        if tool != ANY_SERVERS_TOOL:
            if tool not in self._owners:
                raise Refused(f"Tool {tool} does not exist")
            return ServerCall(server_name=self._owners[tool], tool_name=tool, arguments=arguments)
        target = read(ServerCall, arguments)
        if target.server_name not in self._servers or target.tool_name not in self._servers[target.server_name].tools:
            raise Refused(f"Tool {target.server_name} > {target.tool_name} does not exist")
        return target

    async def _effects_of(self, server: str) -> dict[str, Any]:
        result = await self._call_hidden(server, EFFECTS)
        text = first_text(result)
        if result.is_error:  # with empty effects in their place, a fault would be graded as the agent's failure
            raise Refused(f"{EFFECTS} of the server {server} failed: {text[:1000]}", HTTPStatus.INTERNAL_SERVER_ERROR)
        if isinstance(effects := _json_in(text), dict):
            return effects
        logger.warning("the effects of the server %s are no JSON object, and count as none: %s", server, text[:200])
        return {}

    async def _call_hidden(self, server: str, tool: str, **arguments: Any) -> types.CallToolResult:
        if (spec := self._servers[server].tools.get(tool)) is None:
            return types.CallToolResult(content=[types.TextContent(type="text", text="{}")])
        return await self._call(server, tool, with_session(spec, arguments, self._wanted.session_id))

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            json.dumps(arguments, ensure_ascii=False).encode()  # a server drops such a request without an answer
            async with asyncio.timeout(self._wanted.timeout):
                return await self._connections[server].call_raw(tool, arguments)
        except UnicodeEncodeError:
            raise Refused(f"Invalid input: the arguments of {tool} hold text that is not valid Unicode") from None
        except TimeoutError:
            problem = f"the call of {tool} timed out after {self._wanted.timeout:g} seconds"
            raise Refused(problem, HTTPStatus.GATEWAY_TIMEOUT) from None
        except InfrastructureError as fault:
            raise Refused(str(fault)) from None

    @asynccontextmanager
    async def _in_turn(self) -> AsyncIterator[None]:
        async with self._turn:
            try:
                yield
            finally:
                self._last_used = time.monotonic()


def first_text(result: types.CallToolResult) -> str:
    """ThinkingBox's agent is shown no more than this."""
    if not result.content:
        return ""
    block = result.content[0]
    return block.text if isinstance(block, types.TextContent) else f"[{block.type}]"


def structured(result: types.CallToolResult) -> Any:
    """The server's own structured content, or else its text if that is a JSON object."""
    content = _json_in(first_text(result)) if result.structured_content is None else result.structured_content
    return content if isinstance(content, dict) else None


def _as_json(result: types.CallToolResult) -> types.CallToolResult:
    text, content = first_text(result), result.content
    try:
        value = parsed(text)
    except (ValueError, RecursionError):
        value = {"result": text}
        content = [types.TextContent(type="text", text=json.dumps(value))]
    return result.model_copy(update={"content": content, "structured_content": value})


def _json_in(text: str) -> Any:
    try:
        return parsed(text)
    except (ValueError, RecursionError):
        return None


_MOST_SECONDS_BETWEEN_SWEEPS = 60


class Sessions:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._open: dict[str, Session] = {}
        self._opening: set[str] = set()

    def __getitem__(self, session_id: str) -> Session:
        if session_id not in self._open:
            raise Refused("Session does not exist")
        return self._open[session_id]

    async def create(self, wanted: Creation) -> dict[str, Any]:
        if wanted.session_id in self._open or wanted.session_id in self._opening:
            raise Refused("Session already exists")
        if len(self._open) + len(self._opening) >= MOST_PROXY_SESSIONS:  # ThinkingBox's client waits and tries again
            raise Refused(f"{MOST_PROXY_SESSIONS:,} sessions are open already", HTTPStatus.SERVICE_UNAVAILABLE)
        self._opening.add(wanted.session_id)
        try:
            session = Session(wanted, await self._pool.started(wanted.server_config))
            try:
                answers = await session.open()
            except BaseException:
                await session.close()
                raise
        finally:
            self._opening.discard(wanted.session_id)
        self._open[wanted.session_id] = session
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

    async def keep_expiring(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(min(max(seconds / 4, 0.05), _MOST_SECONDS_BETWEEN_SWEEPS))
            if expired := await self.destroy_idle(seconds):
                logger.info(
                    "Ended %s that had been idle for %g minutes.", counted(len(expired), "session"), seconds / 60
                )

    async def _destroy_each(self, session_ids: Iterable[str]) -> None:
        closing = [self._open.pop(session_id).close() for session_id in session_ids]
        for problem in filter(None, await asyncio.gather(*closing, return_exceptions=True)):
            logger.warning("a session did not end cleanly: %s", problem)
