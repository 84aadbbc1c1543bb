"""Run a `type: custom` model, which is the user's own session class, as if it were a server of chat completions."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from stategrade.core.errors import BadInput, describe_crash
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.compat.config import CustomModel
from stategrade.integrations.thinkingbox.compat.custom_api import provide_session_modules
from stategrade.integrations.thinkingbox.messages import (
    MessageT,
    ParallelToolCall,
    Text,
    ToolCall,
    ToolDef,
    ToolResponse,
)
from stategrade.models.conversation import Json, Reply
from stategrade.models.errors import ProviderError
from stategrade.models.formats.chat import ChatConversation
from stategrade.models.spec import ModelSpec
from stategrade.models.transport import redact


class SessionConversation(ChatConversation):
    """This conversation has an instance of the user's session class to itself.

    The agent's session keeps its own history, and is given only the new messages. The sessions of the other roles are
    given the whole conversation each time.
    """

    def __init__(
        self, spec: ModelSpec, system: Sequence[str], tools: Sequence[ToolSpec], *, keeps_history: bool
    ) -> None:
        super().__init__(spec, system, tools, 0)
        self._keeps_history = keeps_history
        self._session: Any = None
        self._known_to_session = 0  # a number of messages

    def build_request(self) -> Json:
        """Pass the conversation itself to `SessionTransport`, since nothing goes over a wire."""
        return {"conversation": self}

    def add_reply(self, reply: Reply) -> None:
        super().add_reply(reply)
        self._known_to_session += len(reply.history)

    async def ask_session(self, make_session: Callable[[], Any]) -> Json:
        """Return the session's next reply as the body of a chat completion."""
        if self._session is None:
            self._session = make_session()
            definitions = [
                ToolDef(name=tool.name, description=tool.description, input_schema=tool.parameters)
                for tool in self.original_tools
            ]
            if definitions:
                self._session.add_tools(definitions)
        messages = list(_to_thinkingbox_messages(self.messages()))
        if self._keeps_history:
            new = [message for position, message in messages if position >= self._known_to_session]
            self._session.add_messages(new)
            self._known_to_session = len(self.messages())
            answer = await self._session.get_completion()
        else:
            whole = [message for _, message in messages]
            answer = await self._session.get_completion(conversation=whole, update_conversation=False)
        return _to_chat_completion(answer, getattr(self._session, "last_usage", None))


class SessionTransport:
    """This transport imports the config's factory, and answers each request from a session that the factory makes."""

    def __init__(self, config: CustomModel, secrets: Sequence[str]) -> None:
        self._secrets = secrets
        provide_session_modules()
        module, _, name = config.factory.rpartition(".")
        try:
            self._make_session = partial(getattr(import_module(module), name), **(config.model_extra or {}))
        except Exception as error:
            cause = self.redact(describe_crash(error))
            raise BadInput(f"the factory {config.factory} cannot be loaded: {cause}") from None

    async def post(self, path: str, body: Json) -> Json:
        conversation: SessionConversation = body["conversation"]
        try:
            return await conversation.ask_session(self._make_session)
        except Exception as error:
            raise ProviderError(None, describe_crash(error)) from None

    def redact(self, message: str) -> str:
        return redact(message, self._secrets)

    async def close(self) -> None:
        """Do nothing, because a session has nothing to close."""


def _to_thinkingbox_messages(messages: Sequence[Json]) -> Iterator[tuple[int, MessageT]]:
    """Convert chat messages. Yield each result with the position of the message that it came from."""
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


def _to_chat_completion(answer: Sequence[MessageT], usage: Any) -> Json:
    texts = [message for message in answer if isinstance(message, Text)]
    calls = [call for message in answer if isinstance(message, ParallelToolCall) for call in message.tool_calls]
    calls += [message for message in answer if isinstance(message, ToolCall)]
    message = {
        "content": "\n\n".join(text.content for text in texts if text.is_visible) or None,
        "reasoning_content": "\n".join(text.content for text in texts if not text.is_visible) or None,
        "tool_calls": [
            # If the session could not read a call, its error replaces the arguments, so that the call does not run.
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
