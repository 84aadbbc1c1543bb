"""Speak OpenAI's chat completions, which Azure and most other servers also offer."""

from collections.abc import Sequence

from stategrade.core.protocols import ToolResult
from stategrade.models.conversation import (
    Conversation,
    Json,
    Reply,
    RequestedCall,
    read_openai_usage,
    split_thinking,
    without_none,
)
from stategrade.models.errors import ProviderError
from stategrade.models.images import Part, format_data_url

_NOT_SENT_BACK = ("annotations", "refusal", "tool_calls")
_STOPPED_BY_SERVER = ("error", "abort", "aborted", "insufficient_system_resource")  # values of `finish_reason`


class ChatConversation(Conversation):
    path = "/chat/completions"

    def messages(self) -> list[Json]:
        return [{"role": "system", "content": text} for text in self.system] + self.history

    def build_request(self) -> Json:
        settings, dialect = self.spec.settings, self.dialect
        return without_none(
            {
                "model": self.spec.model,
                "messages": self.messages(),
                "tools": [tool.for_openai() for tool in self.tools] or None,
                "parallel_tool_calls": dialect.parallel_tool_calls if self.tools else None,
                dialect.max_tokens_field: settings.max_tokens,
                "reasoning_effort": settings.reasoning_effort,
                "seed": self.seed,
                "prompt_cache_key": self.cache_key if dialect.send_cache_key else None,
                "cache_control": {"type": "ephemeral"} if dialect.automatic_caching else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        choice = body["choices"][0]
        finish = choice.get("finish_reason")
        if choice.get("error") or finish in _STOPPED_BY_SERVER:
            error = choice.get("error") or f"the server stopped before the end of its reply: {finish}"
            raise ProviderError.from_body(None, {"error": error})
        if finish == "content_filter":
            raise ProviderError.filtered()
        message = choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        text, inline_reasoning = split_thinking(content)

        sent_back = without_none({key: value for key, value in message.items() if key not in _NOT_SENT_BACK})
        sent_back |= {"role": "assistant", "content": message.get("content") or message.get("refusal")}
        cut_off = finish == "length"
        calls = []
        for item in message.get("tool_calls") or ():
            function = item["function"]
            unfinished = cut_off and item is message["tool_calls"][-1]
            call = self.read_call(
                item.get("id"), function.get("name"), function.get("arguments"), unfinished=unfinished
            )
            calls.append(call)
            # Other fields, such as Gemini's signatures, must go back as they came.
            other_fields = {key: value for key, value in item.items() if key != "index"}
            sent_back.setdefault("tool_calls", []).append(other_fields | _format_call(call))
        reasoning = message.get("reasoning_content") or message.get("reasoning") or inline_reasoning
        tokens = read_openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        return Reply(text, str(reasoning), calls, tokens, cut_off, [sent_back])

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        self.history.append({"role": "assistant", "tool_calls": [_format_call(call) for call in calls]})

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        self.history += [{"role": "tool", "tool_call_id": call.id, "content": result.text} for call, result in results]

    def format_results_with_images(self, results: Sequence[tuple[RequestedCall, ToolResult, list[Part]]]) -> list[Json]:
        # A tool's message may hold only text, so the images follow in a user's message.
        messages: list[Json] = []
        images: list[Json] = []
        for call, _, parts in results:
            text = "\n".join(part for part in parts if isinstance(part, str))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
            for number, image in enumerate((part for part in parts if not isinstance(part, str)), 1):
                caption = f"Image {number} in the result of {call.sendable_tool} ({call.id}). It is not from the user."
                images.append({"type": "text", "text": caption})
                images.append({"type": "image_url", "image_url": {"url": format_data_url(image)}})
        return [*messages, {"role": "user", "content": images}]


def _format_call(call: RequestedCall) -> Json:
    function = {"name": call.sendable_tool, "arguments": call.sendable_arguments}
    return {"id": call.id, "type": "function", "function": function}
