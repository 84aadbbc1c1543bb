"""Read messages in the formats of OpenAI (chat and Responses), Anthropic and OpenTelemetry.

Their keys do not clash, so one reader takes them all, also when a log mixes them.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from stategrade.core.events import Event, Note
from stategrade.results.exchange.entries import ConversationBuilder

_ROLES = {"user": "user", "human": "user", "assistant": "agent", "agent": "agent", "ai": "agent", "model": "agent"}
_SILENT_ROLES = ("system", "developer")
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_CALL_PARTS = ("tool_use", "mcp_tool_use", "tool_call", "function_call", "custom_tool_call", "mcp_call")
_RESULT_PARTS = (
    "tool_result",
    "mcp_tool_result",
    "tool_call_response",
    "function_call_output",
    "custom_tool_call_output",
    "mcp_call",
)


class Item(NamedTuple):
    """Holds one thing that happened: a message, a call or a call's result."""

    kind: Literal["user", "agent", "call", "result", "error"]
    text: str  # of a call: its arguments as JSON
    call_id: str | None = None
    tool: str = ""


def read_items(messages: Any) -> list[Item]:
    """Return the items in a list of messages. Raise ValueError if it is malformed."""
    if not isinstance(messages, list):
        raise ValueError("the messages are not a list")
    items: list[Item] = []
    for position, message in enumerate(messages, 1):
        try:
            items += _read_message(message)
        except ValueError as error:
            raise ValueError(f"message {position}: {error}") from None
    return items


def build_events(items: Iterable[Item]) -> list[Event]:
    """Return the events, in which each call has its result. Raise ValueError if a call is missing."""
    conversation = ConversationBuilder()
    for item in items:
        if item.kind == "call":
            conversation.call(item.call_id, item.tool, item.text)
        elif item.kind in ("result", "error"):
            conversation.answer(item.call_id, item.text, item.kind == "error")
        else:
            conversation.say(item.kind, item.text)
    if any(isinstance(event, Note) for event in conversation.events):
        raise ValueError("a tool's result has no call, so a part of the conversation is missing")
    return conversation.events


def make_call(call_id: Any, tool: Any, arguments: Any) -> Item:
    if not tool or not isinstance(tool, str):
        raise ValueError("a tool call has no name")
    return Item("call", _to_text({} if arguments is None else arguments), _to_id(call_id), tool)


def make_result(call_id: Any, content: Any, is_error: Any) -> Item:
    """Return a result. Text blocks, as the APIs and MCP wrap a tool's text in, are unwrapped."""
    if isinstance(content, dict) and isinstance(content.get("content"), list) and _are_blocks(content["content"]):
        content, is_error = content["content"], is_error or content.get("isError")
    if isinstance(content, list) and _are_blocks(content):
        content = "\n".join(filter(None, map(_read_text, content)))
    return Item("error" if is_error else "result", "" if content is None else _to_text(content), _to_id(call_id))


def _read_message(message: Any) -> Iterator[Item]:
    if not isinstance(message, dict):
        raise ValueError("it is not an object")
    role, content = message.get("role"), _get_first(message, "parts", "content", "refusal")
    role = role.strip().lower() if isinstance(role, str) else role
    if role is None and "type" in message:  # an item of the Responses API
        yield from _read_tool_part(message)
    elif role in ("tool", "function") and "parts" not in message:
        is_error = message.get("error") or message.get("is_error") or message.get("status") == "error"
        yield make_result(_get_first(message, "tool_call_id", "id"), content, is_error)
    elif role not in _SILENT_ROLES:
        if role != "tool" and str(role) not in _ROLES:
            raise ValueError("it has no role" if role is None else f"its role, {role!r:.40}, is not known")
        if not isinstance(content, str | list | None):
            raise ValueError("its content is neither text nor a list")
        parts = content if isinstance(content, list) else [content or ""]
        tool_items = [item for part in parts if isinstance(part, dict) for item in _read_tool_part(part)]
        said = "\n".join(filter(None, map(_read_text, parts))).strip()
        speaker: Literal["user", "agent"] = "user" if _ROLES.get(role or "") == "user" else "agent"
        spoken = [Item(speaker, said)] if said and role != "tool" else []
        yield from [*tool_items, *spoken] if speaker == "user" else [*spoken, *tool_items]
        yield from _read_chat_calls(message)


def _read_chat_calls(message: dict[str, Any]) -> Iterator[Item]:
    calls = message.get("tool_calls") or ([message["function_call"]] if message.get("function_call") else [])
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError("its tool calls are not a list of objects")
    for call in calls:
        function = call["function"] if isinstance(call.get("function"), dict) else call
        yield make_call(call.get("id"), function.get("name"), _get_first(function, "arguments", "args"))


def _read_tool_part(part: dict[str, Any]) -> Iterator[Item]:
    """Yield a part's call or result. Reasoning, images and the tools that a provider runs itself give nothing."""
    call_id = _get_first(part, "call_id", "tool_use_id", "id")
    if part.get("type") in _CALL_PARTS:
        yield make_call(call_id, part.get("name"), _get_first(part, "arguments", "input"))
    if part.get("type") in _RESULT_PARTS:
        content = _get_first(part, "content", "output", "response", "result", "error")
        yield make_result(call_id, content, part.get("is_error") or part.get("error"))


def _read_text(part: Any) -> str:
    if isinstance(part, dict) and part.get("type") in _TEXT_PARTS:
        part = _get_first(part, "text", "content", "refusal")
    return part if isinstance(part, str) else ""


def _are_blocks(parts: list[Any]) -> bool:
    return any(map(_read_text, parts)) and all(isinstance(part, dict) and "type" in part for part in parts)


def _get_first(record: dict[str, Any], *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _to_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _to_id(value: Any) -> str | None:
    return None if value in (None, "") else str(value)
