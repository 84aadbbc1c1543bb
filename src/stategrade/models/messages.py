"""Anthropic's Messages API."""

import json
from collections.abc import Sequence
from dataclasses import replace

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolResult
from stategrade.models.conversation import Conversation, Json, Reply, RequestedCall, split_thinking, without_none
from stategrade.models.failures import ProviderError

DEFAULT_MAX_TOKENS = 16_000  # the API requires a number
_CACHED = {"cache_control": {"type": "ephemeral"}}


class MessagesConversation(Conversation):
    path = "/v1/messages"

    def request(self) -> Json:
        settings = self.spec.settings
        tools = [tool.for_anthropic() for tool in self.tools]
        # One mark caches the tools and the policy for every attempt. The other caches this conversation so far.
        *earlier, last = self.history
        return without_none(
            {
                "model": self.spec.model,
                "max_tokens": settings.max_tokens or DEFAULT_MAX_TOKENS,
                "system": _marked([{"type": "text", "text": text} for text in self.system]) or None,
                "messages": [*earlier, last | {"content": _marked(last["content"])}] if tools else self.history,
                "tools": tools or None,
                "output_config": {"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        texts, thoughts, calls, blocks = [], [], [], []
        cut_off = body.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")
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
                call = self.requested_call(block.get("id"), block.get("name"), arguments, unfinished=False)
                block = block | {"id": call.id, "name": call.sendable_tool, "input": call.arguments or {}}
                calls.append(call)
            blocks.append(block)
        if body.get("stop_reason") == "refusal" and (calls or not texts):
            raise ProviderError.filtered()
        if cut_off and blocks and blocks[-1]["type"] == "tool_use":
            # What is left of a call that was cut off still parses, and must not run.
            calls[-1] = replace(calls[-1], arguments=None)
        text, inline_reasoning = split_thinking("\n\n".join(texts))
        history = [{"role": "assistant", "content": blocks}]
        return Reply(text, "\n".join(thoughts) or inline_reasoning, calls, _tokens(body.get("usage")), cut_off, history)

    def add_user(self, text: str) -> None:
        self.history.append({"role": "user", "content": [{"type": "text", "text": text}]})

    def add_said(self, text: str) -> None:
        if text.strip():
            self.history.append({"role": "assistant", "content": [{"type": "text", "text": text}]})

    def add_system(self, text: str) -> None:
        self.system.append(text)

    def add_shown(self, text: str) -> None:
        """The API takes a last message of the model's own for the start of its reply, or refuses it."""
        self.history[-1]["content"].append({"type": "text", "text": f"The user was shown this in your name:\n{text}"})

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        blocks = [{"type": "tool_use", "id": c.id, "name": c.sendable_tool, "input": c.arguments or {}} for c in calls]
        self.history.append({"role": "assistant", "content": blocks})

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": call.id,
                "content": result.text or "(empty)",
                "is_error": result.error,
            }
            for call, result in results
        ]
        self.history.append({"role": "user", "content": blocks})


def _marked(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], *(block | _CACHED for block in blocks[-1:])]


def _tokens(usage: Json | None) -> Tokens | None:
    """Anthropic's input count leaves out what was cached."""
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    return Tokens(
        input=int(usage["input_tokens"]),
        cached=int(usage.get("cache_read_input_tokens") or 0),
        cache_write=int(usage.get("cache_creation_input_tokens") or 0),
        output=int(usage["output_tokens"]),
        reasoning=int((usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0),
    )
