"""Speak Anthropic's Messages API."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolResult
from stategrade.models.conversation import (
    Conversation,
    FieldPath,
    Json,
    Reply,
    RequestedCall,
    split_thinking,
    without_none,
)
from stategrade.models.errors import ProviderError
from stategrade.models.images import Part

DEFAULT_MAX_TOKENS = 16_000  # the API requires a number
_CACHE = {"type": "ephemeral"}
_ONE_CALL_AT_A_TIME = {"type": "auto", "disable_parallel_tool_use": True}


class MessagesConversation(Conversation):
    default_path = "/v1/messages"

    @property
    def setting_fields(self) -> Mapping[str, FieldPath]:
        return {
            "reasoning_effort": ("output_config", "effort"),
            "max_tokens": ("max_tokens",),
            "temperature": ("temperature",),
            "top_p": ("top_p",),
        }

    def messages(self) -> list[Json]:
        """Return the history, with consecutive messages of one role merged as the API would merge them."""
        return [
            {"role": role, "content": [block for message in group for block in message["content"]]}
            for role, group in groupby(self.history, key=lambda message: message["role"])
        ]

    def build_request(self) -> Json:
        dialect = self.dialect
        tools = [{**tool.for_anthropic(), **(dialect.tool_fields or {})} for tool in self.tools]
        texts = ["\n".join(self.system)] if self.system and dialect.join_system_messages else self.system
        system = [_text_block(text) for text in texts]
        messages = self.messages()
        if dialect.cache_breakpoints:
            # The first caches the tools and the policy for every attempt. The second caches this conversation so far.
            _add_breakpoint(system)
            if tools:
                _add_breakpoint(messages[-1]["content"])
        return without_none(
            {
                "model": self.spec.model,
                "max_tokens": DEFAULT_MAX_TOKENS,
                "system": system or None,
                "messages": messages,
                "tools": tools or None,
                "tool_choice": _ONE_CALL_AT_A_TIME if tools and dialect.parallel_tool_calls is False else None,
                "cache_control": _CACHE if dialect.automatic_caching else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        texts, thoughts, calls, blocks = [], [], [], []
        stop = body.get("stop_reason")
        if stop == "refusal":  # a classifier stopped the reply, so any text is only its beginning
            raise ProviderError.filtered()
        if stop == "schema_enforcement_failed":
            raise ProviderError.unreadable_call(stop)
        if stop == "model_context_window_exceeded":
            raise ProviderError.out_of_context()
        cut_off = stop == "max_tokens"
        for block in body["content"]:
            if block["type"] == "text":
                if not block["text"].strip():
                    continue  # the API refuses a blank block in a history
                texts.append(block["text"])
            elif block["type"] == "thinking":
                thoughts.append(block["thinking"])
            elif block["type"] == "tool_use":
                given = block.get("input")
                arguments = json.dumps(given) if isinstance(given, dict) else given
                call = self.read_call(block.get("id"), block.get("name"), arguments, unfinished=False)
                block = block | _format_call(call)
                calls.append(call)
            blocks.append(block)
        if cut_off and blocks and blocks[-1]["type"] == "tool_use":
            # A call that was cut off still parses, but it must not run.
            calls[-1] = replace(calls[-1], arguments=None)
        text, inline_reasoning = split_thinking("\n\n".join(texts))
        reasoning = "\n".join(thoughts) or inline_reasoning
        history = [{"role": "assistant", "content": blocks}]
        paused = stop == "pause_turn" and not calls
        return Reply(text, reasoning, calls, self.read_tokens(body), cut_off, history, paused=paused)

    def read_tokens(self, body: Json) -> Tokens | None:
        return _read_usage(body.get("usage"))

    def remove_reasoning(self, message: Json) -> Json:
        blocks = [block for block in message["content"] if "thinking" not in block["type"]]
        return message | {"content": blocks or [_text_block("(empty)")]}

    def add_user(self, text: str) -> None:
        self.history.append({"role": "user", "content": [_text_block(text if text.strip() else "(empty)")]})

    def add_assistant(self, text: str) -> None:
        if text.strip():
            self.history.append({"role": "assistant", "content": [_text_block(text)]})

    def add_system(self, text: str) -> None:
        if text.strip():
            self.system.append(text)

    def add_shown_text(self, text: str) -> None:
        # If a history ends with the assistant's message, the API continues that message or refuses the request.
        self.history[-1]["content"].append(_text_block(f"The user was shown this in your name:\n{text}"))

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        self.history.append({"role": "assistant", "content": [_format_call(call) for call in calls]})

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        self.history.append({"role": "user", "content": [self._format_result(*pair) for pair in results]})

    def format_results_with_images(self, results: Sequence[tuple[RequestedCall, ToolResult, list[Part]]]) -> list[Json]:
        blocks = [
            self._format_result(call, result) | ({"content": list(map(_format_part, parts))} if parts else {})
            for call, result, parts in results
        ]
        return [{"role": "user", "content": blocks}]

    def _format_result(self, call: RequestedCall, result: ToolResult) -> Json:
        block = {"type": "tool_result", "tool_use_id": call.id}
        text = result.text if result.text.strip() else "(empty)"
        if self.dialect.results_as_blocks:
            return {**block, "content": [_text_block(text)]}
        return {**block, "content": text, "is_error": result.error}


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _format_part(part: Part) -> Json:
    if isinstance(part, str):
        return _text_block(part)
    return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}


def _format_call(call: RequestedCall) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.sendable_tool, "input": json.loads(call.sendable_arguments)}


def _add_breakpoint(blocks: list[Json]) -> None:
    """Replace the last block by a copy with a cache breakpoint, so that the history's own block stays without one."""
    if blocks and "thinking" not in blocks[-1]["type"]:
        blocks[-1] = blocks[-1] | {"cache_control": _CACHE}


def _read_usage(usage: Json | None) -> Tokens | None:
    """Read Anthropic's token counts, in which the input leaves out the cached tokens."""
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    return Tokens(
        input=int(usage["input_tokens"]),
        cached=int(usage.get("cache_read_input_tokens") or 0),
        cache_write=int(usage.get("cache_creation_input_tokens") or 0),
        output=int(usage["output_tokens"]),
        reasoning=int((usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0),
    )
