"""MCP's messages as lines on a socket, and a session that goes on from an earlier handshake."""

import asyncio
import itertools
import json
from collections import deque
from typing import Any

from mcp import types
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from stategrade.core.limits import LONGEST_SERVER_MESSAGE, in_mib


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
