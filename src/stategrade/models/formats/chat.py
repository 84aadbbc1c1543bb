"""Speak OpenAI's chat completions, which Azure and most other servers also offer."""

from collections.abc import Mapping, Sequence

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.models.conversation import (
    Conversation,
    FieldPath,
    Json,
    Reply,
    RequestedCall,
    mark_shared_prefix,
    read_openai_usage,
    split_thinking,
    without_none,
)
from stategrade.models.errors import ProviderError
from stategrade.models.images import Part, format_data_url
from stategrade.models.providers import OLLAMA_FINGERPRINT

_NOT_SENT_BACK = ("annotations", "refusal", "tool_calls")
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")  # of gateways
# Values of `finish_reason`. Gemini's own may come bare (google-genai: types.FinishReason).
_STOPPED_BY_SERVER = ("error", "abort", "aborted", "insufficient_system_resource", "other")
_FILTERED = ("content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety")


class ChatConversation(Conversation):
    default_path = "/chat/completions"

    @property
    def setting_fields(self) -> Mapping[str, FieldPath]:
        return {
            "reasoning_effort": ("reasoning_effort",),
            "max_tokens": (self.dialect.max_tokens_field,),
            "temperature": ("temperature",),
            "top_p": ("top_p",),
        }

    def messages(self) -> list[Json]:
        texts = ["\n\n".join(self.system)] if self.system and self.dialect.join_system_messages else self.system
        system = [{"role": "system", "content": text} for text in texts]
        return (mark_shared_prefix(system, "text") if self.dialect.mark_shared_prefix else system) + self.history

    def build_request(self) -> Json:
        dialect = self.dialect
        return without_none(
            {
                "model": self.spec.model,
                "messages": self.messages(),
                "tools": [self._format_tool(tool) for tool in self.tools] or None,
                "parallel_tool_calls": dialect.parallel_tool_calls if self.tools else None,
                "seed": self.seed,
                "prompt_cache_key": self.cache_key if dialect.send_cache_key else None,
                "cache_control": {"type": "ephemeral"} if dialect.automatic_caching else None,
            }
        )

    def _format_tool(self, tool: ToolSpec) -> Json:
        definition = tool.for_openai()
        if self.dialect.schema_form == "gemini" and not tool.parameters["properties"]:
            del definition["function"]["parameters"]  # Gemini refuses an object with no properties
        return definition

    def parse(self, body: Json) -> Reply:
        choice = body["choices"][0]
        finish = str(choice.get("finish_reason")).lower()  # Gemini adds a cause, as in "content_filter: SPII"
        if "malformed_function_call" in f"{finish} {choice.get('native_finish_reason')}".lower():
            raise ProviderError.unreadable_call("malformed_function_call")
        if choice.get("error") or finish in _STOPPED_BY_SERVER:
            error = choice.get("error") or f"the server stopped before the end of its reply: {finish}"
            raise ProviderError.from_body(None, {"error": error})
        if finish.startswith(_FILTERED) or str(choice.get("native_finish_reason")).lower() in ("refusal", *_FILTERED):
            raise ProviderError.filtered()
        # Gemini leaves out the message if reasoning used up all the tokens.
        message = choice.get("message") or {} if finish == "length" else choice["message"]
        content = message.get("content") or message.get("refusal") or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        text, inline_reasoning = split_thinking(content)
        # Some servers never give a reason, so an answer counts without one. Ollama gives one unless its model died.
        is_ollama = self.spec.is_ollama or body.get("system_fingerprint") == OLLAMA_FINGERPRINT
        if not choice.get("finish_reason", "stop") and (is_ollama or not (text or message.get("tool_calls"))):
            raise ProviderError.interrupted("it gave no finish_reason")

        sent_back = without_none({key: value for key, value in message.items() if key not in _NOT_SENT_BACK})
        sent_back |= {"role": "assistant", "content": message.get("content") or message.get("refusal")}
        if self.dialect.schema_form == "gemini":
            sent_back = without_none(sent_back)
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
        return Reply(text, str(reasoning), calls, self.read_tokens(body), cut_off, [sent_back])

    def read_tokens(self, body: Json) -> Tokens | None:
        return read_openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens")

    def remove_reasoning(self, message: Json) -> Json:
        return {key: value for key, value in message.items() if key not in _REASONING_FIELDS}

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        formatted = [{**_format_call(call), **self.dialect.foreign_call_fields} for call in calls]
        self.history.append({"role": "assistant", "tool_calls": formatted})

    def add_system(self, text: str) -> None:
        if self.dialect.join_system_messages:
            self.system.append(text)
        else:
            super().add_system(text)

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
