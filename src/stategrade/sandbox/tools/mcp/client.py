"""Talk to an MCP server: list and call its tools, and turn its failures into errors of the sandbox."""

from __future__ import annotations

import asyncio
import itertools
import json
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession, types
from mcp.client.session import ClientRequestContext
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from stategrade.core.content import Content
from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import MAX_SERVER_MESSAGE_SIZE, format_mib
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.sandbox.tools.mcp.config import Era
from stategrade.sandbox.tools.mcp.elicitation import NEEDS_A_BROWSER, Elicitations
from stategrade.sandbox.tools.python import reports_error

T = TypeVar("T")
Handshake = types.InitializeResult

_MAX_PAGES = 1000
_POLL_SECONDS = 0.05  # before a call is repeated for a server that is not ready and asks nothing
_AGENT_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
_OUR_FAULTS = (types.MISSING_REQUIRED_CLIENT_CAPABILITY, types.UNSUPPORTED_PROTOCOL_VERSION, types.HEADER_MISMATCH)
# What the Python SDK answers if, after a handshake, a tool returns the `InputRequiredResult` of a later version.
_INVALID_RESULT = "Handler returned an invalid result"
# What the SDK's HTTP transport says when an answer is not MCP at all.
_TRANSPORT_ERRORS = ("Server returned an error", "Session terminated", "Unexpected content type", "Failed to parse ")


class HandshakeRefused(InfrastructureError):
    """The server refused the handshake. A new process of it may still speak a version that has none."""


@asynccontextmanager
async def connect(
    name: str,
    channel: socket.socket,
    replies: socket.socket | None = None,
    *,
    timeout: float,
    read_errors: Callable[[], str],
    handshake: Handshake | None = None,
    has_user: bool = True,
    era: Era | None = None,
) -> AsyncIterator[McpConnection]:
    """Open a session with a server whose standard input is the socket `channel`.

    The server answers on `replies`, or else on `channel`. `read_errors` returns the end of its standard error, for
    error messages. Pass `handshake` if the server is a fork of one that has already done that handshake.
    """
    sockets = [channel, replies] if replies else [channel]
    ends = [await asyncio.open_unix_connection(sock=end, limit=MAX_SERVER_MESSAGE_SIZE) for end in sockets]
    stray_output: deque[str] = deque(maxlen=10)
    reader, writer = ends[-1][0], ends[0][1]

    def read_output() -> str:
        return "\n".join([*stray_output, read_errors()])

    try:
        if handshake is not None:
            yield McpConnection(name, ResumedSession(handshake, reader, writer, stray_output), timeout, read_output)
        else:
            transport = _transport(reader, writer, stray_output)
            async with open_session(name, transport, timeout, read_output, has_user=has_user, era=era) as connection:
                yield connection
    finally:
        for _, end in ends:
            end.transport.abort()


@asynccontextmanager
async def open_session(
    name: str,
    transport: AbstractAsyncContextManager[Any],
    timeout: float,
    read_output: Callable[[], str],
    *,
    has_user: bool = True,
    era: Era | None = None,
) -> AsyncIterator[McpConnection]:
    """Open a session over one of the SDK's transports, and agree on a version of the protocol.

    With `has_user`, the server is told that it may put questions to the user.
    """
    elicitations, tools_changed = Elicitations(), asyncio.Event()

    async def notice(message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed.set()

    started: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()

    async def keep_session() -> None:
        # The session has its own task, so that its task group cannot wrap the caller's errors in exception groups.
        ask = elicitations.answer if has_user else None
        async with (
            transport as (read, write),
            ClientSession(
                read, write, validate_tool_results=False, message_handler=notice, elicitation_callback=ask
            ) as session,
        ):
            started.set_result(session)
            await asyncio.Future()

    session_task = asyncio.create_task(keep_session())
    try:
        either: list[asyncio.Future[Any]] = [started, session_task]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise InfrastructureError(
                "sandbox", f"the server {name} does not speak MCP there. It printed:\n{read_output()}"
            )
        connection = McpConnection(name, started.result(), timeout, read_output, elicitations, tools_changed)
        await connection.negotiate(era or Era())
        yield connection
    finally:
        session_task.cancel()
        await asyncio.gather(session_task, return_exceptions=True)


class McpConnection:
    """This is a session with one server. A failure raises `InfrastructureError`, with the server's last output."""

    def __init__(
        self,
        name: str,
        session: ClientSession | ResumedSession,
        timeout: float,
        read_output: Callable[[], str],
        elicitations: Elicitations | None = None,
        tools_changed: asyncio.Event | None = None,
    ) -> None:
        self._name, self._session, self.timeout, self._read_output = name, session, timeout, read_output
        self._era: Era | None = None
        self._elicitations, self._tools_changed = elicitations or Elicitations(), tools_changed or asyncio.Event()

    @property
    def instructions(self) -> str:
        return (self._session.instructions or "").strip()

    async def negotiate(self, era: Era) -> None:
        """Do the handshake. If the server refuses it, use a version of the protocol that has none, and update `era`.

        The handshake comes first because a server that speaks both can ask questions in the middle of a tool only
        after one, and some older servers end on any other first request.
        """
        session, self._era = self._session, era
        assert isinstance(session, ClientSession)

        async def request() -> object:
            if not era.has_handshake:
                return await session.discover()
            try:
                return await session.initialize()
            except (ConnectionClosedError, RequestTimeoutError):
                raise
            except (MCPError, RuntimeError) as refusal:
                try:
                    await session.discover()
                except (MCPError, ValueError, RuntimeError):
                    raise HandshakeRefused(
                        "sandbox", str(self.make_error(f"failed the handshake: {refusal}"))
                    ) from None
                era.has_handshake = False
                return None

        await self._await_answer("the handshake", request())

    async def initialize(self) -> Handshake:
        """Return the result of the handshake. Only the first call asks the server."""
        return await self._await_answer("the handshake", self._session.initialize())

    async def list_tools(self) -> list[ToolSpec]:
        tools: dict[str, types.Tool] = {}
        cursors: list[str | None] = [None]
        while len(cursors) <= _MAX_PAGES:
            params = None if cursors[-1] is None else types.PaginatedRequestParams(cursor=cursors[-1])
            page = await self._await_answer("the list of tools", self._session.list_tools(params=params))
            for tool in page.tools:
                tools.setdefault(tool.name, tool)
            if page.next_cursor in cursors:
                return _read_tools(list(tools.values()))
            cursors.append(page.next_cursor)
        raise InfrastructureError("sandbox", f"the server {self._name} lists its tools on more than {_MAX_PAGES} pages")

    async def watch_tools(self, on_change: Callable[[], Awaitable[None]]) -> None:
        """Await `on_change` whenever the server announces that its tools have changed, until this is cancelled."""
        session = self._session
        assert isinstance(session, ClientSession)
        if session.discover_result is None:
            while await self._tools_changed.wait():
                self._tools_changed.clear()
                await on_change()
        elif (tools := session.discover_result.capabilities.tools) and tools.list_changed:
            with suppress(MCPError, SubscriptionLost):
                async with listen(session, tools_list_changed=True) as changes:
                    async for _ in changes:
                        await on_change()

    async def call(
        self,
        name: str,
        arguments: dict[str, Any],
        error_key: str | None = None,
        *,
        throws_to_refuse: bool = False,
        read: Callable[[types.CallToolResult], ToolResult] | None = None,
    ) -> ToolResult:
        """Call a tool. An agent's mistake, such as a bad argument, is returned as an error result.

        With `throws_to_refuse`, so is any other protocol error that the server itself sends. `read` converts the
        answer, for a caller that does not want all of it.
        """

        async def request() -> ToolResult:
            try:
                json.dumps(arguments, ensure_ascii=False).encode()
                answer = await self._call_until_complete(name, arguments)
            except UnicodeEncodeError:
                return ToolResult("Bad arguments. They hold text that is not valid Unicode.", error=True)
            except (ConnectionClosedError, RequestTimeoutError):
                raise
            except MCPError as error:
                code, message = error.error.code, error.error.message
                if code == types.URL_ELICITATION_REQUIRED:
                    raise InfrastructureError("user", f"{NEEDS_A_BROWSER}: {message!r:.200}") from None
                if message == _INVALID_RESULT and throws_to_refuse:
                    raise self._explain_invalid_result(name) from None
                refusal = throws_to_refuse and code not in _OUR_FAULTS and not message.startswith(_TRANSPORT_ERRORS)
                if code not in _AGENT_MISTAKES and not refusal:
                    raise
                return ToolResult(message, error=True)
            result = (read or _read_result)(answer)
            return replace(result, error=result.error or any(reports_error(t, error_key) for t in result.data_texts))

        deadline = asyncio.timeout(self.timeout)
        with self._elicitations.during_call(deadline) as answers:
            result = await self._await_answer(f"a call of {name}", request(), deadline)
        return replace(result, forms=answers) if answers else result

    def _explain_invalid_result(self, tool: str) -> InfrastructureError:
        """Build the error for a result that the server could not send, and have later sessions skip the handshake."""
        problem = f"could not send the result of {tool}"
        if self._era is not None and isinstance(self._session, ClientSession) and self._session.initialize_result:
            self._era.has_handshake = False
            problem += ". If that asks for input as in the protocol of 2026-07-28, give the server `handshake: false`"
        return self.make_error(problem)

    async def _call_until_complete(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool, and call it again with the answers for as long as it returns questions instead of a result."""
        session = self._session
        if isinstance(session, ResumedSession):
            return await session.call_tool(name, arguments)
        responses: types.InputResponses = {}
        state = None
        while True:
            result = await session.call_tool(
                name, arguments, input_responses=responses or None, request_state=state, allow_input_required=True
            )
            if isinstance(result, types.CallToolResult):
                return result
            responses, state = {}, result.request_state
            for key, question in (result.input_requests or {}).items():
                context = ClientRequestContext(session=session, request_id=key)
                response = await session.dispatch_input_request(context, question)
                if isinstance(response, types.ErrorData):
                    raise RuntimeError(f"it sent {question.method}, which stategrade does not answer")
                self._elicitations.require_answered()
                responses[key] = response
            if not responses:
                await asyncio.sleep(_POLL_SECONDS)

    async def call_raw(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool and return the answer unchanged, for a proxy. Any protocol error raises `InfrastructureError`."""
        return await self._await_answer(f"a call of {name}", self._session.call_tool(name, arguments))

    async def _await_answer(self, what: str, request: Awaitable[T], deadline: asyncio.Timeout | None = None) -> T:
        try:
            async with deadline or asyncio.timeout(self.timeout):
                return await request
        except (TimeoutError, RequestTimeoutError):
            problem = f"did not answer {what} within {self.timeout:g} s"
        except (ConnectionClosedError, EOFError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            problem = f"ended during {what}"
        except (MCPError, ValueError, RuntimeError) as error:
            problem = f"failed {what}: {error}"
        raise self.make_error(problem)

    def make_error(self, problem: str) -> InfrastructureError:
        """Build the error for a problem with this server."""
        message = f"the server {self._name} {problem}"
        if output := self._read_output().strip():
            message += f". It printed:\n{output}"
        return InfrastructureError("sandbox", message)


def _read_result(result: types.CallToolResult) -> ToolResult:
    blocks = tuple(block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content)
    content = Content(blocks, result.structured_content)
    return ToolResult(content.text, result.is_error, content=content)


def _read_tools(tools: list[types.Tool]) -> list[ToolSpec]:
    """Apply MCP's defaults: a tool is destructive unless it says that it only reads, or that it only adds.

    Many servers annotate nothing, not even their lookups. There, only what a call writes can tell them apart.
    """
    hints = [tool.annotations or types.ToolAnnotations() for tool in tools]
    marks_lookups = any(hint.read_only_hint for hint in hints)
    specs = []
    for tool, hint in zip(tools, hints, strict=True):
        spec = ToolSpec(tool.name, tool.description or "", tool.input_schema)
        if hint.read_only_hint:
            specs.append(spec)
        elif hint.destructive_hint is not None:
            specs.append(replace(spec, irreversible=hint.destructive_hint))
        else:
            is_no_lookup = marks_lookups or hint.read_only_hint is False
            specs.append(replace(spec, presumed_destructive="always" if is_no_lookup else "if it writes"))
    return specs


class ResumedSession:
    """This is a minimal session with a fork of a server that has already done the handshake.

    A fork lives for only a few calls, and the SDK's session would cost more than those calls.
    """

    def __init__(
        self,
        handshake: types.InitializeResult,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        stray_output: deque[str],
    ) -> None:
        self._handshake, self._reader, self._writer, self._stray_output = handshake, reader, writer, stray_output
        self.instructions = handshake.instructions
        self._ids = itertools.count(1)
        self._lock = asyncio.Lock()

    async def initialize(self) -> types.InitializeResult:
        return self._handshake

    async def list_tools(self, *, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        result = await self._request("tools/list", {"cursor": params.cursor} if params else {})
        return types.ListToolsResult.model_validate(result, by_name=False)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        result = await self._request("tools/call", {"name": name, "arguments": arguments})
        return types.CallToolResult.model_validate(result, by_name=False)

    async def _request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Send a request and return its result. Raises EOFError if the server ends."""
        async with self._lock:
            number = next(self._ids)
            self._write(id=number, method=method, params=params)
            while (message := await read_message(self._reader, self._stray_output)) is not None:
                match message:
                    case types.JSONRPCResponse() if message.id == number:
                        return message.result
                    case types.JSONRPCError() if message.id == number:
                        raise MCPError(message.error.code, message.error.message)
                    case types.JSONRPCRequest(method="ping"):
                        self._write(id=message.id, result={})
                    case types.JSONRPCRequest():
                        self._write(id=message.id, error={"code": types.INVALID_REQUEST, "message": "Not supported"})
        raise EOFError

    def _write(self, **message: Any) -> None:
        self._writer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


async def read_message(reader: asyncio.StreamReader, stray_output: deque[str]) -> types.JSONRPCMessage | None:
    """Read the next message, or return None at the end. Add any other output of the server to `stray_output`."""
    try:
        while line := await reader.readline():
            stray, message = _split_line(line)
            if stray.strip():
                stray_output.append(stray.decode(errors="replace").strip()[:500])
            if message is not None:
                return message
    except _TooDeep:
        stray_output.append("(a message that is nested too deeply to be read)")
    except ValueError:
        stray_output.append(f"(a line that is longer than the limit of {format_mib(MAX_SERVER_MESSAGE_SIZE)})")
    except OSError:
        pass
    return None


def _split_line(line: bytes) -> tuple[bytes, types.JSONRPCMessage | None]:
    """Split a line into stray output and a message.

    If a server prints without a newline, the next message is on the same line, so this searches for its start.
    """
    start = line.find(b"{") if b'"jsonrpc"' in line else -1
    for _ in range(50):
        if start < 0:
            break
        try:
            return line[:start], types.jsonrpc_message_adapter.validate_json(line[start:], by_name=False)
        except ValidationError as error:
            # If this counted as stray output, its request would wait until the time limit.
            if "recursion limit" in error.errors(include_input=False)[0]["msg"]:
                raise _TooDeep from None
        start = line.find(b"{", start + 1)
    return line, None


class _TooDeep(Exception):
    """A message is nested too deeply to be parsed."""


@asynccontextmanager
async def _transport(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, stray_output: deque[str]
) -> AsyncIterator[tuple[Any, Any]]:
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](16)
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](16)
    jobs = [
        asyncio.create_task(job) for job in (_receive(reader, to_session, stray_output), _send(from_session, writer))
    ]
    try:
        yield incoming, outgoing
    finally:
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        for stream in (to_session, incoming, outgoing, from_session):
            stream.close()


async def _receive(
    reader: asyncio.StreamReader, messages: MemoryObjectSendStream[SessionMessage | Exception], stray_output: deque[str]
) -> None:
    with messages:
        while (message := await read_message(reader, stray_output)) is not None:
            await messages.send(SessionMessage(message))


async def _send(messages: MemoryObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    with messages, suppress(OSError):
        async for message in messages:
            writer.write(message.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
