"""Let a format's sandbox answer the calls of tools that it does not list."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.events import SentCall
from stategrade.core.protocols import RelayedResult, ToolResult, ToolSpec


@dataclass(frozen=True, slots=True)
class FallbackTool(ToolSpec):
    """A tool that gets each call of an unknown name, with the arguments `tool` and `arguments`."""

    listed: bool = field(default=False, repr=False, kw_only=True)


def find_tool(tools: Iterable[ToolSpec], name: str, *, unlisted: bool = False) -> ToolSpec | None:
    """Return the tool that answers a call: the one of that name, or else the fallback."""
    fallback = None
    for tool in tools:
        if isinstance(tool, FallbackTool):
            fallback = tool
        elif tool.name == name and (tool.listed or unlisted):
            return tool
    return fallback


async def call_tool(
    call: Callable[[str, dict[str, Any]], Awaitable[ToolResult]], tool: ToolSpec, name: str, arguments: dict[str, Any]
) -> ToolResult:
    """Call what `find_tool` returned. A fallback's result says what reached the sandbox, so that it can be replayed."""
    if not isinstance(tool, FallbackTool):
        return await call(name, arguments)
    sent = SentCall(tool.name, {"tool": name, "arguments": arguments})
    result = await call(sent.tool, sent.arguments)
    if isinstance(result, RelayedResult) and result.reached is not None:
        return result
    return RelayedResult(result.text, result.error, result.changes, content=result.content, reached=[sent])
