"""The three wire formats, with the settings and the tool definitions that ThinkingBox sends in each."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from stategrade.core.errors import BadInput
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.compat.config import AnthropicModel, ChatModel, ResponsesModel
from stategrade.models.chat import ChatConversation
from stategrade.models.conversation import Json, Reply, without_none
from stategrade.models.messages import MessagesConversation
from stategrade.models.responses import ResponsesConversation
from stategrade.models.spec import ModelSpec

_LONGEST_ARGUMENT_NAME = 64  # at Anthropic


def _function(tool: ToolSpec) -> Json:
    closed = tool.parameters | {"additionalProperties": False}
    return {"name": tool.name, "description": tool.description, "parameters": closed}


class Chat(ChatConversation):
    def __init__(self, config: ChatModel, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec]) -> None:
        super().__init__(spec, system, tools, 0)
        self._config, self.seed = config, config.seed
        self._functions = [{"type": "function", "function": _function(tool)} for tool in self.tools]

    def messages(self) -> list[Json]:
        return [{"role": "system", "content": text} for text in self.system] + self.history

    def request(self) -> Json:
        config = self._config
        request = {
            "model": config.deployment if config.endpoint_url else None,  # else it is in the URL
            "messages": self.messages(),
            "temperature": config.temperature,
            "max_completion_tokens": config.max_completion_tokens,
            "seed": self.seed,
            "reasoning_effort": config.reasoning_effort if config.is_reasoning else None,
            **({"tools": self._functions, "parallel_tool_calls": config.parallel_tool_calls} if self.tools else {}),
        }
        return {key: value for key, value in without_none(request).items() if key not in config.disabled_params}


class Responses(ResponsesConversation):
    def __init__(
        self, config: ResponsesModel, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec]
    ) -> None:
        super().__init__(spec, system, tools, 0)
        self._config = config
        self._functions = [{"type": "function", **_function(tool)} for tool in self.tools]
        self._latest_id: str | None = None
        self._stored: tuple[str | None, int] = None, 0  # a response, and how much of the history the server has with it

    def messages(self) -> list[Json]:
        role = "developer" if self._config.is_reasoning else "system"
        return [{"role": role, "content": text} for text in self.system] + self.history

    def request(self) -> Json:
        config, (previous, length) = self._config, self._stored
        summary = "detailed" if config.reasoning_source == "summary" else None
        reasoning = without_none({"effort": config.reasoning_effort, "summary": summary})
        return without_none(
            {
                "model": config.deployment,
                "input": self.history[length:] if previous else self.messages(),
                "previous_response_id": previous,
                "temperature": config.temperature,
                "max_output_tokens": config.max_completion_tokens,
                "reasoning": reasoning if config.is_reasoning and reasoning else None,
                "store": True,
                **({"tools": self._functions, "parallel_tool_calls": config.parallel_tool_calls} if self.tools else {}),
            }
        )

    def parse(self, body: Json) -> Reply:
        reply = super().parse(body)
        self._latest_id = body.get("id")
        for part in (part for item in reply.history if item["type"] == "message" for part in item["content"]):
            if part.get("logprobs", ...) is None:
                del part["logprobs"]  # vLLM sends a null that it refuses to be sent
        return replace(reply, reasoning="") if self._config.reasoning_source == "none" else reply

    def add_reply(self, reply: Reply) -> None:
        super().add_reply(reply)
        if self._config.use_stateful_protocol and self._latest_id:
            self._stored, self._latest_id = (self._latest_id, len(self.history)), None


class Messages(MessagesConversation):
    def __init__(
        self, config: AnthropicModel, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec]
    ) -> None:
        super().__init__(spec, system, tools, 0)
        self._config = config
        self._real_arguments = {tool.name: _by_sendable_argument(tool) for tool in self.tools}
        self._definitions = [
            {"type": "custom", "name": tool.name, "description": tool.description, "input_schema": _renamed(tool)}
            for tool in self.tools
        ]

    def messages(self) -> list[Json]:
        return [
            {"role": role, "content": [_as_sent(block) for message in run for block in message["content"]]}
            for role, run in groupby(self.history, key=lambda message: message["role"])
        ]

    def request(self) -> Json:
        config = self._config
        one_call = {"type": "auto", "disable_parallel_tool_use": True}
        return without_none(
            {
                "model": config.deployment,
                "cache_control": {"type": "ephemeral"},
                "system": [{"type": "text", "text": "\n".join(self.system)}] if self.system else None,
                "messages": self.messages(),
                "max_tokens": config.max_completion_tokens,
                "stop_sequences": config.stop_sequences or None,
                "tools": self._definitions or None,
                "tool_choice": one_call if self.tools and not config.parallel_tool_calls else None,
                **config.model_dump(include={"temperature", "top_k", "top_p", "thinking", "output_config"}),
            }
        )

    def parse(self, body: Json) -> Reply:
        for block in body["content"]:
            if block["type"] == "tool_use" and isinstance(block.get("input"), dict):
                real = self._real_arguments.get(block.get("name"), {})
                block["input"] = {real.get(name, name): value for name, value in block["input"].items()}
        return super().parse(body)


def _as_sent(block: Json) -> Json:
    if block["type"] != "tool_result":
        return block
    content = [{"type": "text", "text": block["content"]}]
    return {"type": "tool_result", "tool_use_id": block["tool_use_id"], "content": content}


def _sendable_argument(name: str) -> str:
    escaped = re.sub(r"[^\w.-]", lambda odd: f"_x{ord(odd[0]):02x}", name, flags=re.ASCII)
    return escaped[:_LONGEST_ARGUMENT_NAME]


def _by_sendable_argument(tool: ToolSpec) -> dict[str, str]:
    names = tool.parameters.get("properties", {})
    if len(real := {_sendable_argument(name): name for name in names}) < len(names):
        raise BadInput(f"two arguments of {tool.name} have the same name in the characters that Anthropic allows")
    return real


def _renamed(tool: ToolSpec) -> Json:
    schema = dict(tool.parameters)
    if "properties" in schema:
        schema["properties"] = {_sendable_argument(name): part for name, part in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = list(map(_sendable_argument, schema["required"]))
    return schema
