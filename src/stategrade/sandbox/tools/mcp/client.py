"""An MCP session, and its transport for a server whose standard input and output are sockets."""

import asyncio
import itertools
import json
import socket
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp import ClientSession, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from stategrade.core.errors import InfrastructureError
from stategrade.core.limits import LONGEST_SERVER_MESSAGE, in_mib
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.sandbox.tools.python import reports_error


# MERGED: MCP's messages as lines on a socket, and a session that goes on from an earlier handshake.
class _TooDeep(Exception):
    pass


async def next_message(reader: asyncio.StreamReader, noise: deque[str]) -> types.JSONRPCMessage | None:
    """None at the end. Whatever else the server prints goes to `noise`."""
    try:
        while line := await reader.readline():
            stray, message = _split_line(line)
            if stray.strip():
                noise.append(stray.decode(errors="replace").strip()[:500])
            if message is not None:
                return message
    except _TooDeep:
        noise.append("(a message that is nested too deeply to be read)")
    except ValueError:
        noise.append(f"(a line that is longer than the limit of {in_mib(LONGEST_SERVER_MESSAGE)})")
    except OSError:
        pass
    return None


def _split_line(line: bytes) -> tuple[bytes, types.JSONRPCMessage | None]:
    """A print with no newline fuses with the message that follows it, so look for where that starts."""
    start = line.find(b"{") if b'"jsonrpc"' in line else -1
    for _ in range(50):
        if start < 0:
            break
        try:
            return line[:start], types.jsonrpc_message_adapter.validate_json(line[start:], by_name=False)
        except ValidationError as error:
            # As noise, it would leave its request waiting until the time limit.
            if "recursion limit" in error.errors(include_input=False)[0]["msg"]:
                raise _TooDeep from None
        start = line.find(b"{", start + 1)
    return line, None


class ResumedSession:
    """With a fork of a server, which lives for a few calls. The SDK's session would cost more than they do."""

    def __init__(
        self,
        handshake: types.InitializeResult,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        noise: deque[str],
    ) -> None:
        self._handshake, self._reader, self._writer, self._noise = handshake, reader, writer, noise
        self._ids, self._one_at_a_time = itertools.count(1), asyncio.Lock()

    async def initialize(self) -> types.InitializeResult:
        return self._handshake

    async def list_tools(self, *, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        result = await self._request("tools/list", {"cursor": params.cursor} if params else {})
        return types.ListToolsResult.model_validate(result, by_name=False)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        result = await self._request("tools/call", {"name": name, "arguments": arguments})
        return types.CallToolResult.model_validate(result, by_name=False)

    async def _request(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        """Raises EOFError if the server ends."""
        async with self._one_at_a_time:
            self._write(id=(number := next(self._ids)), method=method, params=params)
            while (message := await next_message(self._reader, self._noise)) is not None:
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


T = TypeVar("T")
Handshake = types.InitializeResult

_MOST_PAGES = 1000
_AGENT_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
# What the SDK's HTTP transport says when an answer is not MCP at all.
_TRANSPORT_ERRORS = ("Server returned an error", "Session terminated", "Unexpected content type", "Failed to parse ")


class McpConnection:
    def __init__(
        self, name: str, session: ClientSession | ResumedSession, timeout: float, last_words: Callable[[], str]
    ) -> None:
        self._name, self._session, self.timeout, self._last_words = name, session, timeout, last_words

    async def initialize(self) -> Handshake:
        """Only the first asks the server."""
        return await self._ask("the handshake", self._session.initialize())

    async def list_tools(self) -> list[ToolSpec]:
        tools: dict[str, ToolSpec] = {}
        cursors: list[str | None] = [None]
        while len(cursors) <= _MOST_PAGES:
            params = None if cursors[-1] is None else types.PaginatedRequestParams(cursor=cursors[-1])
            page = await self._ask("the list of tools", self._session.list_tools(params=params))
            for tool in page.tools:
                destructive = bool(tool.annotations and tool.annotations.destructive_hint)
                tools.setdefault(tool.name, ToolSpec(tool.name, tool.description or "", tool.input_schema, destructive))
            if page.next_cursor in cursors:
                return list(tools.values())
            cursors.append(page.next_cursor)
        raise InfrastructureError(
            "sandbox", f"the server {self._name} lists its tools on more than {_MOST_PAGES} pages"
        )

    async def call(
        self, name: str, arguments: dict[str, Any], error_key: str | None = None, *, throws_to_refuse: bool = False
    ) -> ToolResult:
        async def request() -> ToolResult:
            try:
                json.dumps(arguments, ensure_ascii=False).encode()
                result = await self._session.call_tool(name, arguments)
            except UnicodeEncodeError:
                return ToolResult("Bad arguments. They hold text that is not valid Unicode.", error=True)
            except (ConnectionClosedError, RequestTimeoutError):
                raise
            except MCPError as error:
                refusal = throws_to_refuse and not error.error.message.startswith(_TRANSPORT_ERRORS)
                if error.error.code not in _AGENT_MISTAKES and not refusal:
                    raise
                return ToolResult(error.error.message, error=True)
            text = _text_of(result)
            return ToolResult(text, result.is_error or reports_error(text, error_key))

        return await self._ask(f"a call of {name}", request())

    async def call_raw(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """For a proxy, which passes the answer on as it is. Every refusal in the protocol is a `InfrastructureError`."""
        return await self._ask(f"a call of {name}", self._session.call_tool(name, arguments))

    async def _ask(self, what: str, request: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await request
        except (TimeoutError, RequestTimeoutError):
            problem = f"did not answer {what} within {self.timeout:g} s"
        except (ConnectionClosedError, EOFError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            problem = f"ended during {what}"
        except (MCPError, ValueError, RuntimeError) as error:
            problem = f"failed {what}: {error}"
        raise self.failure(problem)

    def failure(self, problem: str) -> InfrastructureError:
        last_words = self._last_words().strip()
        return InfrastructureError(
            "sandbox", f"the server {self._name} {problem}" + f". It printed:\n{last_words}" * bool(last_words)
        )


def _text_of(result: types.CallToolResult) -> str:
    texts = [block.text if isinstance(block, types.TextContent) else f"[{block.type}]" for block in result.content]
    structured = result.structured_content
    # Beside the text of a success, structured content only says it again.
    if structured is not None and (not texts or result.is_error):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return "\n".join(dict.fromkeys(texts))


@asynccontextmanager
async def session_over(
    name: str, transport: AbstractAsyncContextManager[Any], timeout: float, last_words: Callable[[], str]
) -> AsyncIterator[McpConnection]:
    started: asyncio.Future[ClientSession] = asyncio.get_running_loop().create_future()

    async def keep_session() -> None:
        # In a task of its own, the session's task group cannot wrap the caller's exceptions in groups.
        async with transport as streams, ClientSession(*streams, validate_tool_results=False) as session:
            started.set_result(session)
            await asyncio.Future()

    sink = asyncio.create_task(keep_session())
    try:
        either: list[asyncio.Future[Any]] = [started, sink]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise InfrastructureError(
                "sandbox", f"the server {name} does not speak MCP there. It printed:\n{last_words()}"
            )
        connection = McpConnection(name, started.result(), timeout, last_words)
        await connection.initialize()
        yield connection
    finally:
        sink.cancel()
        await asyncio.gather(sink, return_exceptions=True)


@asynccontextmanager
async def connect(
    name: str,
    channel: socket.socket,
    replies: socket.socket | None = None,
    *,
    timeout: float,
    read_errors: Callable[[], str],
    handshake: Handshake | None = None,
) -> AsyncIterator[McpConnection]:
    """The server answers on `replies`, or else on `channel`.

    `read_errors` gives the end of its standard error, for the message when it fails. With `handshake`, the server is
    a fork of one that has made that handshake already.
    """
    sockets = [channel, replies] if replies else [channel]
    ends = [await asyncio.open_unix_connection(sock=end, limit=LONGEST_SERVER_MESSAGE) for end in sockets]
    noise: deque[str] = deque(maxlen=10)
    reader, writer = ends[-1][0], ends[0][1]

    def last_words() -> str:
        return "\n".join([*noise, read_errors()])

    try:
        if handshake is not None:
            yield McpConnection(name, ResumedSession(handshake, reader, writer, noise), timeout, last_words)
        else:
            async with session_over(name, _transport(reader, writer, noise), timeout, last_words) as connection:
                yield connection
    finally:
        for _, end in ends:
            end.transport.abort()


@asynccontextmanager
async def _transport(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, noise: deque[str]
) -> AsyncIterator[tuple[Any, Any]]:
    to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](16)
    outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](16)
    jobs = [asyncio.create_task(job) for job in (_receive(reader, to_session, noise), _send(from_session, writer))]
    try:
        yield incoming, outgoing
    finally:
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
        for stream in (to_session, incoming, outgoing, from_session):
            stream.close()


async def _receive(
    reader: asyncio.StreamReader, messages: MemoryObjectSendStream[SessionMessage | Exception], noise: deque[str]
) -> None:
    with messages:
        while (message := await next_message(reader, noise)) is not None:
            await messages.send(SessionMessage(message))


async def _send(messages: MemoryObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    with messages, suppress(OSError):
        async for message in messages:
            writer.write(message.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
