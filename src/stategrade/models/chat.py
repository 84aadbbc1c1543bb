"""OpenAI's chat completions, as OpenAI, Azure and compatible servers speak it."""

from collections.abc import Sequence

from stategrade.core.protocols import ToolResult
from stategrade.models.conversation import (
    Conversation,
    Json,
    Reply,
    RequestedCall,
    inclusive_tokens,
    split_thinking,
    without_none,
)
from stategrade.models.failures import ProviderError

_NOT_SENT_BACK = ("annotations", "refusal", "tool_calls")
_BROKEN_OFF = ("error", "abort", "aborted", "insufficient_system_resource")  # by the server, and not by the model


class ChatConversation(Conversation):
    path = "/chat/completions"

    def request(self) -> Json:
        spec, settings = self.spec, self.spec.settings
        needs_cache_mark = spec.provider == "openrouter" and spec.model.lstrip("~").startswith("anthropic/")
        return without_none(
            {
                "model": spec.model,
                "messages": [{"role": "system", "content": text} for text in self.system] + self.history,
                "tools": [tool.for_openai() for tool in self.tools] or None,
                "max_tokens" if spec.is_compatible_server else "max_completion_tokens": settings.max_tokens,
                "reasoning_effort": settings.reasoning_effort,
                "seed": self.seed,
                "prompt_cache_key": self.cache_key if spec.provider == "openai" and not settings.base_url else None,
                "cache_control": {"type": "ephemeral"} if needs_cache_mark else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        choice = body["choices"][0]
        finish = choice.get("finish_reason")
        if choice.get("error") or finish in _BROKEN_OFF:
            raise ProviderError.from_body(
                None, {"error": choice.get("error") or f"the server broke its reply off: {finish}"}
            )
        if finish == "content_filter":
            raise ProviderError.filtered()
        message = choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        text, inline_reasoning = split_thinking(content)

        sent_back = without_none({key: value for key, value in message.items() if key not in _NOT_SENT_BACK})
        sent_back |= {"role": "assistant", "content": message.get("content") or message.get("refusal")}
        calls, cut_off = [], finish == "length"
        for raw in message.get("tool_calls") or ():
            given, unfinished = raw["function"], cut_off and raw is message["tool_calls"][-1]
            call = self.requested_call(raw.get("id"), given.get("name"), given.get("arguments"), unfinished=unfinished)
            function = {"name": call.sendable_tool, "arguments": call.sendable_arguments}
            others = {key: value for key, value in raw.items() if key != "index"}
            sent_back.setdefault("tool_calls", []).append(
                others | {"id": call.id, "type": "function", "function": function}
            )
            calls.append(call)
        reasoning = message.get("reasoning_content") or message.get("reasoning") or inline_reasoning
        tokens = inclusive_tokens(body.get("usage"), "prompt_tokens", "completion_tokens")
        return Reply(text, str(reasoning), calls, tokens, cut_off, [sent_back])

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        listed = [
            {"id": c.id, "type": "function", "function": {"name": c.sendable_tool, "arguments": c.sendable_arguments}}
            for c in calls
        ]
        self.history.append({"role": "assistant", "tool_calls": listed})

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        self.history += [{"role": "tool", "tool_call_id": call.id, "content": result.text} for call, result in results]
