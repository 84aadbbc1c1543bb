"""An MCP session, and its transport for a server whose standard input and output are sockets."""

import asyncio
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

from stategrade.core.errors import Fault
from stategrade.core.limits import LONGEST_SERVER_MESSAGE
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.sandbox.mcp_lines import ResumedSession, next_message
from stategrade.sandbox.tools import reports_error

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
        raise Fault("sandbox", f"the server {self._name} lists its tools on more than {_MOST_PAGES} pages")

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
        """For a proxy, which passes the answer on as it is. Every refusal in the protocol is a `Fault`."""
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

    def failure(self, problem: str) -> Fault:
        last_words = self._last_words().strip()
        return Fault(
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

    keeper = asyncio.create_task(keep_session())
    try:
        either: list[asyncio.Future[Any]] = [started, keeper]
        await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not started.done():
            raise Fault("sandbox", f"the server {name} does not speak MCP there. It printed:\n{last_words()}")
        connection = McpConnection(name, started.result(), timeout, last_words)
        await connection.initialize()
        yield connection
    finally:
        keeper.cancel()
        await asyncio.gather(keeper, return_exceptions=True)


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
