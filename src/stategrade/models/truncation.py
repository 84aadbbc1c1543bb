"""Detect that a server ran out of context and answered anyway, as Ollama does.

A dropped part of a prompt shows only in the server's count of prompt tokens. A second request settles a doubt: the same
one with a longer first message, whose count must be higher. For Ollama, every prompt that is not proved to fit is in
doubt. Other servers refuse what does not fit, so only an odd count puts one in doubt, in case Ollama is behind them.
"""

import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolSpec
from stategrade.models.clients import Endpoint, PlainClient
from stategrade.models.conversation import Conversation, Json, Reply
from stategrade.models.errors import ProviderError
from stategrade.models.spec import ModelSpec
from stategrade.models.transport import HttpTransport

_MOST_BYTES_PER_TOKEN = 6.0  # real prompts have three to five
_FEWEST_BYTES_PER_TOKEN = 2
_TEMPLATE_TOKENS = 64  # at most what a chat template adds around one turn
_UNCOUNTED_TOKENS = 16  # at most this many tokens of a reply, such as its tags, are missing from its count
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LISTING_TIMEOUT = 10  # seconds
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
    messages: int = 0
    reasoning: int = 0  # at most this many tokens of its replies may be dropped later, by an honest chat template


class TruncationCheck:
    """This watches the token counts of one model's conversations."""

    def __init__(self, spec: ModelSpec, fetch_context: Callable[[], Awaitable[int | None]]) -> None:
        self.is_ollama = spec.is_ollama
        self._is_open_model = spec.family.maker is None
        self._fetch_context = fetch_context
        self._context: int | None = None  # in tokens, if the server has stated it
        self._longest_read = 0  # the context holds at least this many tokens
        self._bytes_per_token = _MOST_BYTES_PER_TOKEN  # raised for a server that proves to need fewer tokens
        self._progress: WeakKeyDictionary[Conversation, _Progress] = WeakKeyDictionary()

    async def check(
        self, conversation: Conversation, request: Json, reply: Reply, count: Callable[[Json], Awaitable[int | None]]
    ) -> None:
        """Raise `ProviderError` if the prompt or the reply did not fit. `count` returns a request's prompt tokens."""
        if reply.tokens is None or "previous_response_id" in request:
            return
        if conversation not in self._progress or self._progress[conversation].tools is not conversation.tools:
            tools = json.dumps(request.get("tools", ""), separators=(",", ":"), ensure_ascii=False)
            self._progress[conversation] = _Progress(conversation.tools, _measure(tools))
        last, tokens = self._progress[conversation], reply.tokens.prompt
        if self.is_ollama and not (self._context and last.count):  # the server may have been restarted
            self._context = await self._fetch_context() or self._context
        if self._has_filled_context(request, reply.tokens, reply.cut_off):
            evidence = f"it ran out of room after {tokens:,} tokens of prompt and {reply.tokens.output:,} of reply"
            raise ProviderError.cut_short(f"{evidence}; if the model rambles, set a max_tokens that fits")
        key = "input" if "input" in request else "messages"
        size = last.tool_bytes + _measure(request.get("system")) + _measure(request[key])
        if self._may_not_fit(last, request, key, tokens) if self.is_ollama else self._is_suspect(last, size, tokens):
            padded = await count(request | {key: _pad_first_user_message(request[key])})
            if padded is not None and padded < tokens + _PADDING_WORDS // 2:
                raise ProviderError.cut_short(f"it read only {tokens:,} tokens")
            if not last.count:  # later counts may be low only because they leave out a cached prefix
                self._bytes_per_token = max(self._bytes_per_token, 1.1 * size / tokens)
        self._longest_read = max(self._longest_read, tokens)
        last.size, last.count, last.messages = size, tokens, len(request[key])
        last.reasoning += reply.tokens.output if reply.reasoning or reply.tokens.reasoning else 0

    def _has_filled_context(self, request: Json, tokens: Tokens, cut_off: bool) -> bool:
        """Return whether the server shifted its context during the reply, or ended the reply at a limit of its own."""
        total = tokens.prompt + tokens.output
        if self._context and total > self._context:
            return True
        limits = [request[name] for name in _LIMIT_FIELDS if isinstance(request.get(name), int)]
        reached_limit = any(0 < limit <= tokens.output + _UNCOUNTED_TOKENS for limit in limits)
        return cut_off and not reached_limit and self._is_open_model and _could_fill_a_context(total)

    def _may_not_fit(self, last: _Progress, request: Json, key: str, tokens: int) -> bool:
        """Return False only for a prompt that is proved to fit, and for counts that are placeholders."""
        if not (self._context or _could_fill_a_context(max(tokens, last.count))):
            return False
        room = self._context or self._longest_read
        added = request[key][last.messages :] if last.count else [*request[key], request | {key: None}]
        if last.count + sum(map(_count_at_most, added)) <= room:
            return False
        # Ollama drops a message only if it does not fit beside the rest, and a cut by tokens leaves over half.
        droppable = [message for message in request[key][:-1] if message.get("role") != "system"]
        return tokens + max([tokens, *map(_count_at_most, droppable)]) > room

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


async def fetch_context_length(endpoint: Endpoint, model: str) -> int | None:
    """Return the context with which Ollama has loaded a model, or None if the server does not say."""
    address = urlsplit(endpoint.url)
    url = address._replace(path=address.path.removesuffix("/v1")).geturl()
    transport = HttpTransport(replace(endpoint, url=url, make_client=PlainClient, timeout=_LISTING_TIMEOUT))
    try:
        lengths = {each["name"].lower(): each["context_length"] for each in (await transport.get("/api/ps"))["models"]}
        return int(lengths.get(model.lower()) or lengths[f"{model.lower()}:latest"]) or None
    except (ProviderError, LookupError, TypeError, AttributeError, ValueError):
        return None
    finally:
        await transport.close()


def _count_at_most(message: Json) -> float:
    """Return a bound on a message's tokens. A token has at least one byte, but an image's size says nothing."""
    text = json.dumps(message)
    return math.inf if ";base64," in text or '"base64"' in text else len(text) + _TEMPLATE_TOKENS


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
