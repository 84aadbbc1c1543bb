"""Speak OpenAI's Responses API. By default the provider is told to store nothing."""

from collections.abc import Mapping, Sequence

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolResult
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

_TOOL_FIELDS = {"strict": False}  # left to its default, `strict` would make every optional argument a required one


class ResponsesConversation(Conversation):
    default_path = "/responses"

    # For `send_only_new_items`
    _parsed_id: str | None = None  # the response that was parsed last, which may never join the history
    _stored_id: str | None = None  # the last response in the history
    _stored_items = 0  # how much of the history the server has stored with that response

    @classmethod
    def continue_chat(cls, chat: Conversation) -> "ResponsesConversation":
        """Return a conversation that began in chat completions in this format. Its later replies already are in it."""
        conversation = cls(chat.spec, chat.system, chat.original_tools, 0)
        conversation.history = [item for message in chat.history for item in _convert_chat_message(message)]
        conversation._call_ids = chat._call_ids
        return conversation

    @property
    def setting_fields(self) -> Mapping[str, FieldPath]:
        return {
            "reasoning_effort": ("reasoning", "effort"),
            "max_tokens": ("max_output_tokens",),
            "temperature": ("temperature",),
            "top_p": ("top_p",),
        }

    def messages(self) -> list[Json]:
        system = [{"role": self.dialect.system_role, "content": text} for text in self.system]
        return (mark_shared_prefix(system, "input_text") if self.dialect.mark_shared_prefix else system) + self.history

    def build_request(self) -> Json:
        dialect = self.dialect
        tool_fields = _TOOL_FIELDS if dialect.tool_fields is None else dialect.tool_fields
        tools = [{"type": "function", **tool.for_openai()["function"], **tool_fields} for tool in self.tools]
        return without_none(
            {
                "model": self.spec.model,
                "input": self.history[self._stored_items :] if self._stored_id else self.messages(),
                "previous_response_id": self._stored_id,
                "tools": tools or None,
                "parallel_tool_calls": dialect.parallel_tool_calls if tools else None,
                "store": False,
                "include": ["reasoning.encrypted_content"],
                "prompt_cache_key": self.cache_key,
            }
        )

    def parse(self, body: Json) -> Reply:
        if body.get("status") in ("failed", "cancelled", "queued", "in_progress"):
            raise ProviderError(None, f"the response's status is {body['status']}")
        texts, thoughts, calls, history = [], [], [], []
        for item in body["output"]:
            if item["type"] == "message":
                texts.append("".join(part.get("text") or part.get("refusal") or "" for part in item["content"]))
                item = item | {"content": [_without_null_logprobs(part) for part in item["content"]]}
            elif item["type"] == "reasoning":
                thoughts += [part["text"] for part in (*(item.get("summary") or ()), *(item.get("content") or ()))]
            elif item["type"] == "function_call":
                unfinished = item.get("status") == "incomplete"
                call = self.read_call(
                    item.get("call_id"), item.get("name"), item.get("arguments"), unfinished=unfinished
                )
                item = item | _format_call(call)
                calls.append(call)
            history.append(item)
        text, inline_reasoning = split_thinking("\n\n".join(texts))
        incomplete = (body.get("incomplete_details") or {}).get("reason")
        if incomplete == "content_filter":
            raise ProviderError.filtered()
        cut_off = incomplete in ("max_output_tokens", "max_tokens")
        if incomplete and not cut_off:
            raise ProviderError.interrupted(incomplete)
        reasoning = ("\n".join(thoughts) or inline_reasoning) if self.dialect.keep_reasoning else ""
        self._parsed_id = body.get("id")
        effort = (body.get("reasoning") or {}).get("effort")
        return Reply(text, reasoning, calls, self.read_tokens(body), cut_off, history, effort)

    def read_tokens(self, body: Json) -> Tokens | None:
        return read_openai_usage(body.get("usage"), "input_tokens", "output_tokens")

    def add_reply(self, reply: Reply) -> None:
        super().add_reply(reply)
        if self.dialect.send_only_new_items and self._parsed_id:
            self._stored_id = self._parsed_id
            self._stored_items = len(self.history)
            self._parsed_id = None

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        self.history += [_format_call(call) for call in calls]

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        self.history += [
            {"type": "function_call_output", "call_id": call.id, "output": result.text} for call, result in results
        ]

    def format_results_with_images(self, results: Sequence[tuple[RequestedCall, ToolResult, list[Part]]]) -> list[Json]:
        return [
            {"type": "function_call_output", "call_id": call.id, "output": list(map(_format_part, parts)) or ""}
            for call, _, parts in results
        ]


def _format_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    return {"type": "input_image", "image_url": format_data_url(part)}


def _format_call(call: RequestedCall) -> Json:
    return {
        "type": "function_call",
        "call_id": call.id,
        "name": call.sendable_tool,
        "arguments": call.sendable_arguments,
    }


def _convert_chat_message(message: Json) -> list[Json]:
    if "type" in message:
        return [message]
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    content = message.get("content")
    if isinstance(content, list):
        content = [
            {"type": "input_image", "image_url": part["image_url"]["url"]}
            if "image_url" in part
            else {"type": "input_text", "text": part["text"]}
            for part in content
        ]
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    return [{"role": message["role"], "content": content}, *calls] if content else calls


def _without_null_logprobs(part: Json) -> Json:
    """Drop `"logprobs": null`, which vLLM sends in a reply and then refuses in a request."""
    return {key: value for key, value in part.items() if key != "logprobs" or value is not None}
