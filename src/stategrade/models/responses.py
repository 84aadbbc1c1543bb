"""OpenAI's Responses API, with nothing stored on the provider's side."""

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


class ResponsesConversation(Conversation):
    path = "/responses"

    def request(self) -> Json:
        settings = self.spec.settings
        # Left to its default, `strict` would make every optional argument a required one.
        tools = [{"type": "function", **tool.for_openai()["function"], "strict": False} for tool in self.tools]
        return without_none(
            {
                "model": self.spec.model,
                "input": [{"role": "system", "content": text} for text in self.system] + self.history,
                "tools": tools or None,
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": self.cache_key,
                "max_output_tokens": settings.max_tokens,
                "reasoning": {"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        if body.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise ProviderError(None, f"the response's status is {body['status']}")
        texts, thoughts, calls, history = [], [], [], []
        for item in body["output"]:
            if item["type"] == "message":
                texts.append("".join(part.get("text") or part.get("refusal") or "" for part in item["content"]))
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in (*(item.get("summary") or ()), *(item.get("content") or ()))]
            elif item["type"] == "function_call":
                given = item.get("call_id"), item.get("name"), item.get("arguments")
                call = self.requested_call(*given, unfinished=item.get("status") == "incomplete")
                item = item | {"call_id": call.id, "name": call.sendable_tool, "arguments": call.sendable_arguments}
                calls.append(call)
            history.append(item)
        text, inline_reasoning = split_thinking("\n\n".join(texts))
        incomplete = (body.get("incomplete_details") or {}).get("reason")
        if incomplete == "content_filter":
            raise ProviderError.filtered()
        tokens = inclusive_tokens(body.get("usage"), "input_tokens", "output_tokens")
        reasoning = "\n".join(thoughts) or inline_reasoning
        return Reply(text, reasoning, calls, tokens, incomplete == "max_output_tokens", history)

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        self.history += [
            {"type": "function_call", "call_id": c.id, "name": c.sendable_tool, "arguments": c.sendable_arguments}
            for c in calls
        ]

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        self.history += [{"type": "function_call_output", "call_id": c.id, "output": r.text} for c, r in results]
