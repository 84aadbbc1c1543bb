"""Adapt `Connection` to OpenEnv's environment class and HTTP server.

Call `serving.load_openenv` before importing this.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any, NoReturn

from fastapi import FastAPI
from openenv.core.env_server import Environment, HTTPEnvServer, State
from openenv.core.env_server.types import EnvironmentMetadata
from starlette.datastructures import QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from stategrade.core.formatting import format_count
from stategrade.integrations.openenv.catalogue import Catalogue
from stategrade.integrations.openenv.connection import Connection
from stategrade.integrations.openenv.protocol import (
    ACTIONS,
    RESETS,
    Action,
    ClientError,
    ListTools,
    Observation,
    make_sendable,
    parse_message,
)

PROTOCOL_VERSION = "1.0.0"  # of OpenEnv's HTTP interface
_GOING_AWAY = 1001  # a WebSocket's closing code


class _AnyAction:
    """This class parses any of our actions. OpenEnv accepts only one action class."""

    @staticmethod
    def model_validate(sent: object) -> Action:
        return parse_message("action", ACTIONS, sent)

    @staticmethod
    def model_json_schema() -> dict[str, Any]:
        return ACTIONS.json_schema()


class _McpTools:
    """This class answers OpenEnv's JSON-RPC `tools/list` and `tools/call`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def is_connected(self) -> bool:
        return True

    async def list_tools(self) -> list[dict[str, Any]]:
        listed = (await self._connection.step(ListTools(type="list_tools"))).model_dump()
        if listed["done"]:
            raise ClientError("the episode is over; send reset")
        return [{**tool, "inputSchema": tool["input_schema"]} for tool in listed["tools"]]

    async def call_tool(self, name: str, arguments: object) -> dict[str, Any]:
        action = parse_message("call", ACTIONS, {"type": "call_tool", "tool_name": name, "arguments": arguments})
        observation = await self._connection.step(action, allow_before_reset=True)
        text = make_sendable(
            "The episode is over; `finish` returns its verdict." if observation.done else observation.tool_result
        )
        is_error = observation.system_error or observation.tool_error is not None
        return {
            "content": [{"type": "text", "text": text}],
            "isError": is_error,
            "data": text,
            "done": observation.done,
        }


class SuiteEnvironment(Environment):
    """This class presents one client's `Connection` as an OpenEnv environment."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    mcp_session = nullcontext  # there is nothing to connect to

    def __init__(self, catalogue: Catalogue, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._catalogue, self.connection = catalogue, Connection(catalogue, loop)
        self.mcp_client = _McpTools(self.connection)

    async def reset_async(self, **request: object) -> Observation:
        return await self.connection.reset(parse_message("reset", RESETS, request))

    async def step_async(self, action: Action) -> Observation:
        return await self.connection.step(action)

    def reset(self, *arguments: object, **named: object) -> NoReturn:
        raise TypeError("episodes run on the server's event loop; use reset_async and step_async")

    step = reset

    @property
    def state(self) -> State:
        return State(**make_sendable(self.connection.state()))

    def close(self) -> None:
        self.connection.close()

    def get_metadata(self) -> EnvironmentMetadata:
        tasks = format_count(len(self._catalogue.tasks), "task")
        description = f"{tasks} with tools and a simulated user, graded by what is left in the database."
        return EnvironmentMetadata(name=self._catalogue.name, description=description, version=version("stategrade"))

    def list_splits(self) -> list[str]:
        return [self._catalogue.split]

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        return self._catalogue.list_tasks(split)

    def num_tasks(self, split: str) -> int:
        return len(self.list_tasks(split))

    def get_task(self, split: str, index: int) -> dict[str, Any]:
        if index < 0:
            raise IndexError(index)
        return self.list_tasks(split)[index]

    def get_task_range(self, split: str, start: int | None, stop: int | None) -> list[dict[str, Any]]:
        return self.list_tasks(split)[start:stop]


@dataclass(eq=False, slots=True)
class _Socket:
    send: Send
    session: str | None  # the session that the client asked to join, if any


_socket: ContextVar[_Socket | None] = ContextVar("socket", default=None)


class _Server(HTTPEnvServer):
    """This class ties each WebSocket to its session.

    It uses private members of its base class, whose release is pinned.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        environment = partial(SuiteEnvironment, catalogue, asyncio.get_running_loop())
        super().__init__(environment, _AnyAction, Observation, catalogue.capacity, env_name=catalogue.name)
        self.sockets: dict[_Socket, Connection] = {}

    async def _create_session(self) -> tuple[str, SuiteEnvironment]:
        """Create a session, or join the one that the WebSocket names.

        Newer MCP clients open a session over HTTP, reset it over a WebSocket, and call its tools over HTTP.
        """
        socket = _socket.get()
        if socket is None or socket.session is None:
            session, environment = await super()._create_session()
        else:
            session, environment = socket.session, self._sessions.get(socket.session)
            if environment is None or environment.connection in self.sockets.values():
                raise ClientError("there is no such session, or it has a WebSocket already")
        if socket is not None:
            self.sockets[socket] = environment.connection
        return session, environment

    async def expire(self, idle: float) -> NoReturn:
        """Close idle sessions and their WebSockets, until cancelled.

        OpenEnv's own expiry would end a session in the middle of a slow step, and leave its WebSocket open.
        """
        while True:
            await asyncio.sleep(min(idle / 4, 5))
            for session, environment in list(self._sessions.items()):
                if environment is not None and environment.connection.idle_seconds > idle:
                    environment.close()  # first, so that no new step can start
                    await self._destroy_session(session)
            reason = f"the session was closed, or idle for {idle:g} s"
            for socket in [socket for socket, connection in self.sockets.items() if connection.is_closed]:
                with suppress(RuntimeError, OSError):  # the client has disconnected, or is not reading
                    async with asyncio.timeout(1):
                        await socket.send({"type": "websocket.close", "code": _GOING_AWAY, "reason": reason})


@asynccontextmanager
async def openenv_app(catalogue: Catalogue, idle: float) -> AsyncIterator[ASGIApp]:
    """Yield the ASGI application. A session expires after `idle` seconds without a request."""
    api = FastAPI(
        title=catalogue.name,
        version=PROTOCOL_VERSION,
        docs_url=None,  # these two pages load scripts from elsewhere
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers={ClientError: lambda request, refused: JSONResponse({"detail": str(refused)}, 422)},
    )
    server = _Server(catalogue)
    server.register_routes(api)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            await api(scope, receive, send)
            return
        socket = _Socket(send, QueryParams(scope["query_string"]).get("session_id"))
        _socket.set(socket)
        try:
            with suppress(RuntimeError, WebSocketDisconnect):  # OpenEnv writes to a client that has gone
                await api(scope, receive, send)
        finally:
            server.sockets.pop(socket, None)

    expiring = asyncio.create_task(server.expire(idle))
    try:
        yield app
    finally:
        expiring.cancel()
