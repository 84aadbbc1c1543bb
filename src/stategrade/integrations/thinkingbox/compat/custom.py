"""A `type: custom` model: the user's own session class, seen as a server of chat completions."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.protocols import ToolSpec
from stategrade.core.secrets import remember_key
from stategrade.integrations.thinkingbox.compat.config import CustomModel
from stategrade.integrations.thinkingbox.compat.custom_api import provide_for_models
from stategrade.integrations.thinkingbox.compat.setup import secret_arguments
from stategrade.integrations.thinkingbox.provided.messages import (
    MessageT,
    ParallelToolCall,
    Text,
    ToolCall,
    ToolDef,
    ToolResponse,
)
from stategrade.models.chat import ChatConversation
from stategrade.models.conversation import Json, Reply
from stategrade.models.failures import ProviderError
from stategrade.models.spec import ModelSpec
from stategrade.models.transport import redacted


class Custom(ChatConversation):
    """The agent's session keeps its own history and is told only what is new. The others are given all each time."""

    def __init__(self, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec], *, keeps_state: bool) -> None:
        super().__init__(spec, system, tools, 0)
        self._keeps_state, self._offered = keeps_state, tools
        self._session: Any = None
        self._told = 0

    def messages(self) -> list[Json]:
        return [{"role": "system", "content": text} for text in self.system] + self.history

    def request(self) -> Json:
        return {"messages": self}

    def add_reply(self, reply: Reply) -> None:
        super().add_reply(reply)
        self._told += len(reply.history)

    async def completion(self, new_session: Callable[[], Any]) -> Json:
        if self._session is None:
            self._session = new_session()
            if tools := self._offered:
                self._session.add_tools(
                    [ToolDef(name=t.name, description=t.description, input_schema=t.parameters) for t in tools]
                )
        messages = list(_as_theirs(self.messages()))
        if self._keeps_state:
            self._session.add_messages([message for position, message in messages if position >= self._told])
            self._told = len(self.messages())
            answer = await self._session.get_completion()
        else:
            whole = [message for _, message in messages]
            answer = await self._session.get_completion(conversation=whole, update_conversation=False)
        return _as_completion(answer, getattr(self._session, "last_usage", None))


class CustomEndpoint:
    sends_a_key = True

    def __init__(self, config: CustomModel) -> None:
        self._config, self._secrets = config, secret_arguments(config)
        self._new_session: Callable[[], Any] | None = None
        for secret in self._secrets:
            remember_key(secret)

    def prepare(self) -> Callable[[], Any]:
        if self._new_session is None:
            provide_for_models()
            module, _, name = self._config.factory.rpartition(".")
            try:
                self._new_session = partial(getattr(import_module(module), name), **(self._config.model_extra or {}))
            except Exception as error:
                cause = self.redacted(describe_crash(error))
                raise BadInput(f"the factory {self._config.factory} cannot be loaded: {cause}") from None
        return self._new_session

    async def post(self, path: str, body: Json) -> Json:
        conversation: Custom = body["messages"]
        new_session = self.prepare()
        try:
            return await conversation.completion(new_session)
        except Exception as error:
            raise ProviderError(None, describe_crash(error)) from None

    def redacted(self, message: str) -> str:
        return redacted(message, self._secrets)

    async def close(self) -> None:
        """A session has nothing to close."""


def _as_theirs(messages: Sequence[Json]) -> Iterator[tuple[int, MessageT]]:
    """Each with the position of the message that it came from."""
    names: dict[str, str] = {}
    for position, message in enumerate(messages):
        if message["role"] == "tool":
            call_id = message["tool_call_id"]
            yield position, ToolResponse(name=names[call_id], content=message["content"], id=call_id)
            continue
        if message.get("content") is not None:
            yield position, Text(role=message["role"], content=message["content"])
        calls = [
            ToolCall(name=call["function"]["name"], arguments=json.loads(call["function"]["arguments"]), id=call["id"])
            for call in message.get("tool_calls", ())
        ]
        if calls:
            names |= {call.id: call.name for call in calls}
            yield position, ParallelToolCall(tool_calls=calls)


def _as_completion(answer: Sequence[MessageT], usage: Any) -> Json:
    texts = [message for message in answer if isinstance(message, Text)]
    calls = [call for message in answer if isinstance(message, ParallelToolCall) for call in message.tool_calls]
    calls += [message for message in answer if isinstance(message, ToolCall)]
    message = {
        "content": "\n\n".join(text.content for text in texts if text.is_visible) or None,
        "reasoning_content": "\n".join(text.content for text in texts if not text.is_visible) or None,
        "tool_calls": [
            # What the session could not read must not run.
            {"id": c.id, "function": {"name": c.name, "arguments": c.metadata.get("error") or json.dumps(c.arguments)}}
            for c in calls
        ],
    }
    counts = usage and {
        "prompt_tokens": usage.input_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.input_tokens_details.cached_tokens},
        "completion_tokens": usage.output_tokens,
        "completion_tokens_details": {"reasoning_tokens": usage.output_tokens_details.reasoning_tokens},
    }
    return {"choices": [{"message": message}], "usage": counts}
