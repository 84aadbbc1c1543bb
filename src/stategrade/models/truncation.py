"""Detect that a server has dropped the part of a prompt that did not fit and answered anyway, as Ollama does.

The only sign is the server's count of prompt tokens. Tokenizers and chat templates differ, so a count can only raise a
suspicion. A second request settles it: the same one with a longer first message, whose count must be higher.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from stategrade.core.protocols import ToolSpec
from stategrade.models.conversation import Conversation, Json, Reply

_MOST_BYTES_PER_TOKEN = 6.0  # real prompts have three to five
_FEWEST_BYTES_PER_TOKEN = 2
_TEMPLATE_TOKENS = 64  # at most what a chat template adds around one turn
_PADDING_WORDS = 16
_PADDING = " ".join(f"pad{number}" for number in range(_PADDING_WORDS)) + "\n"
_TEXT_FIELDS = ("content", "text", "output", "arguments", "tool_calls", "function")  # reasoning and images are not


@dataclass(slots=True)
class _Progress:
    """This is what a conversation's last request measured."""

    tools: list[ToolSpec]
    tool_bytes: int
    size: int = 0  # in bytes
    count: int = 0  # in tokens
    reasoning: int = 0  # at most this many tokens of its replies may be dropped later, by an honest chat template


class TruncationCheck:
    """This watches the token counts of one model's conversations."""

    def __init__(self) -> None:
        self._bytes_per_token = _MOST_BYTES_PER_TOKEN  # raised for a server that proves to need fewer tokens
        self._progress: WeakKeyDictionary[Conversation, _Progress] = WeakKeyDictionary()

    async def was_cut(
        self, conversation: Conversation, request: Json, reply: Reply, count: Callable[[Json], Awaitable[int | None]]
    ) -> bool:
        """Return whether the server cut this request short. `count` sends a request and returns its prompt tokens."""
        if reply.tokens is None or "previous_response_id" in request:
            return False
        if conversation not in self._progress or self._progress[conversation].tools is not conversation.tools:
            tools = json.dumps(request.get("tools", ""), separators=(",", ":"), ensure_ascii=False)
            self._progress[conversation] = _Progress(conversation.tools, _measure(tools))
        last, tokens = self._progress[conversation], reply.tokens.prompt
        key = "input" if "input" in request else "messages"
        size = last.tool_bytes + _measure(request.get("system")) + _measure(request[key])
        if self._is_suspect(last, size, tokens):
            padded = await count(request | {key: _pad_first_user_message(request[key])})
            if padded is not None and padded < tokens + _PADDING_WORDS // 2:
                return True
            if not last.count:  # later counts may be low only because they leave out a cached prefix
                self._bytes_per_token = max(self._bytes_per_token, 1.1 * size / tokens)
        last.size, last.count = size, tokens
        last.reasoning += reply.tokens.output if reply.reasoning or reply.tokens.reasoning else 0
        return False

    def _is_suspect(self, last: _Progress, size: int, tokens: int) -> bool:
        if not _could_fill_a_context(tokens) or tokens * _FEWEST_BYTES_PER_TOKEN > size:
            return False
        # A prompt that is cut by tokens has the context's size, or half of it plus two.
        is_round = tokens % 256 in (0, 2, 255) or tokens % 500 in (0, 2)
        if size > tokens * self._bytes_per_token or (is_round and (not last.count or tokens <= last.count)):
            return True
        if not last.count or size <= last.size:
            return False
        # A prompt that loses its oldest messages grows too little, or stays under a size that it should have passed.
        growth = (size - last.size) * last.count / last.size
        next_usual_context = max(1 << (tokens - 1).bit_length(), 2048)
        may_have_passed = next_usual_context < last.count + 1.25 * growth + _TEMPLATE_TOKENS
        return may_have_passed or tokens + last.reasoning - last.count < growth / 2


def _could_fill_a_context(tokens: int) -> bool:
    """Return False for a count that is lower than any context, which is a server's placeholder or a cache's rest."""
    return tokens >= 1024 or tokens in (512, 514)


def _measure(value: Any) -> int:
    """Return the bytes of text in messages."""
    if isinstance(value, str):
        text = value.rpartition("</think>")[2]
        return len(text) if text.isascii() else len(text.encode(errors="replace"))
    if isinstance(value, list):
        return sum(map(_measure, value))
    if isinstance(value, dict) and value.get("type") != "reasoning":
        return sum(_measure(value[key]) for key in _TEXT_FIELDS if key in value)
    return 0


def _pad_first_user_message(messages: list[Json]) -> list[Json]:
    """Lengthen the message that a server drops first."""
    index = next((index for index, message in enumerate(messages) if message.get("role") == "user"), 0)
    content = messages[index]["content"]
    padded = _PADDING + content if isinstance(content, str) else [{"type": "text", "text": _PADDING}, *content]
    return [*messages[:index], messages[index] | {"content": padded}, *messages[index + 1 :]]
