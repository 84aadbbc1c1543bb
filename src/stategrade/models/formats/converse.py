"""Speak Amazon Bedrock's Converse API, which all its models offer."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from stategrade.core.attempt import Tokens
from stategrade.core.protocols import ToolResult, ToolSpec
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

_TOP_LEVEL_KEYWORDS = ("type", "properties", "required")  # Amazon's own models take no others


class ConverseConversation(Conversation):
    default_path = "/converse"

    @property
    def setting_fields(self) -> Mapping[str, FieldPath]:
        effort: FieldPath = ("outputConfig", "effort")
        if "gpt-oss" in self.spec.model:
            effort = ("additionalModelRequestFields", "reasoning_effort")
        elif "nova-2" in self.spec.model:
            effort = ("additionalModelRequestFields", "reasoningConfig", "maxReasoningEffort")
        elif self.spec.family.maker == "openai":
            effort = ("additionalModelRequestFields", "reasoning", "effort")
        return {
            "reasoning_effort": effort,
            "max_tokens": ("inferenceConfig", "maxTokens"),
            "temperature": ("inferenceConfig", "temperature"),
            "top_p": ("inferenceConfig", "topP"),
        }

    def complete_settings(self, request: Json) -> Json:
        """Switch Nova's reasoning on or off, since an effort alone does neither."""
        config = request.get("additionalModelRequestFields", {}).get("reasoningConfig")
        if config is None:
            return request
        config = {"type": "disabled"} if config["maxReasoningEffort"] == "none" else {"type": "enabled", **config}
        return request | {"additionalModelRequestFields": {"reasoningConfig": config}}

    def messages(self) -> list[Json]:
        """Return the history with alternating roles and the user first, as the API demands."""
        opening = [] if self.history and self.history[0]["role"] == "user" else [_message("user", "")]
        return [
            {"role": role, "content": [block for message in group for block in message["content"]]}
            for role, group in groupby([*opening, *self.history], key=lambda message: message["role"])
        ]

    def build_request(self) -> Json:
        return without_none(
            {
                "system": [{"text": text} for text in self.system] or None,
                "messages": self.messages(),
                "toolConfig": {"tools": [_format_tool(tool) for tool in self.tools]} if self.tools else None,
            }
        )

    def parse(self, body: Json) -> Reply:
        stop = body.get("stopReason")
        if stop in ("guardrail_intervened", "content_filtered"):
            raise ProviderError.filtered()
        if stop in ("malformed_tool_use", "malformed_model_output"):
            raise ProviderError.unreadable_call(stop)
        if stop == "model_context_window_exceeded":
            raise ProviderError.out_of_context()
        texts, thoughts, calls, blocks = [], [], [], []
        for block in body["output"]["message"]["content"]:
            if "text" in block:
                if not block["text"].strip():
                    continue  # the API refuses a blank block in a history
                texts.append(block["text"])
            elif "reasoningContent" in block:
                thoughts.append(block["reasoningContent"].get("reasoningText", {}).get("text", ""))
            elif "toolUse" in block:
                use = block["toolUse"]
                arguments = json.dumps(use["input"]) if isinstance(use.get("input"), dict) else use.get("input")
                calls.append(self.read_call(use.get("toolUseId"), use.get("name"), arguments, unfinished=False))
                block = _format_call(calls[-1])
            blocks.append(block)
        if stop == "max_tokens" and blocks and "toolUse" in blocks[-1]:
            calls[-1] = replace(calls[-1], arguments=None)  # a call that was cut off must not run
        text, inline_reasoning = split_thinking("\n\n".join(texts))
        reasoning = "\n".join(filter(None, thoughts)) or inline_reasoning
        history = [{"role": "assistant", "content": blocks}]
        return Reply(text, reasoning, calls, self.read_tokens(body), stop == "max_tokens", history)

    def read_tokens(self, body: Json) -> Tokens | None:
        return _read_usage(body.get("usage"))

    def remove_reasoning(self, message: Json) -> Json:
        blocks = [block for block in message["content"] if "reasoningContent" not in block]
        return message | {"content": blocks or [_text("")]}

    def add_user(self, text: str) -> None:
        self.history.append(_message("user", text))

    def add_assistant(self, text: str) -> None:
        if text.strip():
            self.history.append(_message("assistant", text))

    def add_system(self, text: str) -> None:
        if text.strip():
            self.system.append(text)

    def add_shown_text(self, text: str) -> None:
        # A history must end with the user, and some models take no text beside a result.
        result = self.history[-1]["content"][-1]["toolResult"]
        result["content"].append({"text": f"The user was shown this in your name:\n{text}"})

    def add_calls(self, calls: Sequence[RequestedCall]) -> None:
        self.history.append({"role": "assistant", "content": [_format_call(call) for call in calls]})

    def add_results(self, results: Sequence[tuple[RequestedCall, ToolResult]]) -> None:
        # `status` is left out, because only some models take it.
        blocks = [{"toolResult": {"toolUseId": call.id, "content": [_text(result.text)]}} for call, result in results]
        self.history.append({"role": "user", "content": blocks})

    def format_results_with_images(self, results: Sequence[tuple[RequestedCall, ToolResult, list[Part]]]) -> list[Json]:
        blocks = [
            {"toolResult": {"toolUseId": call.id, "content": list(map(_format_part, parts or [""]))}}
            for call, _, parts in results
        ]
        return [{"role": "user", "content": blocks}]


def _format_part(part: Part) -> Json:
    if isinstance(part, str):
        return _text(part)
    return {"image": {"format": part.mime_type.removeprefix("image/"), "source": {"bytes": part.data}}}


def _text(text: str) -> Json:
    return {"text": text if text.strip() else "(empty)"}


def _message(role: str, text: str) -> Json:
    return {"role": role, "content": [_text(text)]}


def _format_tool(tool: ToolSpec) -> Json:
    schema = {key: value for key, value in tool.parameters.items() if key in _TOP_LEVEL_KEYWORDS}
    fields = {"name": tool.name, "description": tool.description.strip() or None, "inputSchema": {"json": schema}}
    return {"toolSpec": without_none(fields)}


def _format_call(call: RequestedCall) -> Json:
    return {"toolUse": {"toolUseId": call.id, "name": call.sendable_tool, "input": json.loads(call.sendable_arguments)}}


def _read_usage(usage: Json | None) -> Tokens | None:
    """Read Bedrock's token counts, in which the input leaves out the cached tokens."""
    if not usage or usage.get("inputTokens") is None or usage.get("outputTokens") is None:
        return None
    return Tokens(
        input=int(usage["inputTokens"]),
        cached=int(usage.get("cacheReadInputTokens") or 0),
        cache_write=int(usage.get("cacheWriteInputTokens") or 0),
        output=int(usage["outputTokens"]),
    )
