"""Define ThinkingBox's messages, test context and test result.

Everything in stategrade that reads or writes these uses this one model. A dataset's tests import the same classes, so
the public names and fields are ThinkingBox's.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, get_args

from pydantic import BaseModel, Field


def _new_id() -> str:
    return f"call_{uuid.uuid4().hex}"


class Message(BaseModel):
    """Is the base of the four kinds of message. `T` names the kind in JSON."""

    T: str = "Message"
    metadata: dict[str, Any] = Field(default_factory=dict)


class Text(Message):
    T: Literal["Text"] = "Text"
    role: Literal["system", "user", "assistant"]
    content: str

    @property
    def tag(self) -> str:
        return str(self.metadata.get("tag", "text"))

    @property
    def is_visible(self) -> bool:
        return self.tag != "think"


class ToolCall(Message):
    T: Literal["ToolCall"] = "ToolCall"
    name: str
    arguments: dict[str, Any] = Field(default_factory=dict)
    id: str = Field(default_factory=_new_id)


class ParallelToolCall(Message):
    """This class groups the tool calls of one reply."""

    T: Literal["ParallelToolCall"] = "ParallelToolCall"
    tool_calls: list[ToolCall]


class ToolResponse(Message):
    T: Literal["ToolResponse"] = "ToolResponse"
    name: str
    content: str
    id: str = Field(default_factory=_new_id)


MessageT = Text | ToolCall | ParallelToolCall | ToolResponse
MESSAGE_TYPES: dict[str, type[MessageT]] = {kind.__name__: kind for kind in get_args(MessageT)}
_TYPE_BY_KEY = {"role": "Text", "tool_calls": "ParallelToolCall", "arguments": "ToolCall"}


def infer_message_type(raw: Mapping[str, Any]) -> str:
    """Return the name of a message's type. Histories and older results have no `T`, so then its keys decide."""
    return str(raw.get("T") or next((kind for key, kind in _TYPE_BY_KEY.items() if key in raw), "ToolResponse"))


def list_calls(message: MessageT) -> list[ToolCall]:
    """Return the tool calls in a message of any kind."""
    if isinstance(message, ParallelToolCall):
        return message.tool_calls
    return [message] if isinstance(message, ToolCall) else []


class ToolCallResponse(BaseModel):
    tool_call: ToolCall
    tool_response: ToolResponse


class ToolDef(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    direct_response: str | None = None
    is_end_turn: bool = False


def spoken_texts(messages: Sequence[Message]) -> list[Text]:
    """Return the texts that the user and the agent said to each other."""
    texts = (message for message in messages if isinstance(message, Text))
    return [text for text in texts if text.role != "system" and text.is_visible and not text.metadata.get("is_dummy")]


def get_conversation_transcript(
    messages: Sequence[Message], limit: int = 0, content_transform_fn: Callable[[str], str] | None = None
) -> str:
    """Format the conversation as text. With `limit`, start that many assistant messages from the end."""
    if limit < 0:
        raise ValueError("the limit of a transcript cannot be negative")
    texts, transform = spoken_texts(messages), content_transform_fn or str
    replies = [position for position, text in enumerate(texts) if text.role == "assistant"]
    start = replies[-limit] if 0 < limit <= len(replies) else 0
    return "\n\n".join(f"{text.role.capitalize()}: {transform(text.content)}" for text in texts[start:])


class TestContext(BaseModel):
    """Is the `x` that a test receives: the conversation, and the effects that the servers report."""

    __test__: ClassVar[bool] = False  # so that pytest does not collect it

    response: str = ""
    tool_direct_responses: list[str] = Field(default_factory=list)
    effects: dict[str, Any] = Field(default_factory=dict)
    tool_calls: list[ToolCallResponse] = Field(default_factory=list)
    messages: list[MessageT] = Field(default_factory=list)
    init_result: dict[str, Any] = Field(default_factory=dict)
    session_id: str = str(uuid.UUID(int=0))
    metadata: dict[str, Any] = Field(default_factory=dict)

    def transcript(self, limit: int = 0) -> str:
        return get_conversation_transcript(self.messages, limit)

    def query(self) -> str:
        for text in spoken_texts(self.messages):
            if text.role == "user":
                return text.content
        raise ValueError("this conversation has no message of the user's")


class TestResult(BaseModel):
    __test__: ClassVar[bool] = False

    result: bool
    reward: float = Field(ge=0, le=1)
    is_system_error: bool = False
    tb: str = ""
    prints: str = ""
    lineno: int = -1
    line_content: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)
