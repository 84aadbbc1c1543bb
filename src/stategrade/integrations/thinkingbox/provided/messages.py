"""The messages of a conversation, what a test is given, and its result, in ThinkingBox's JSON."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field


def _new_id() -> str:
    return f"call_{uuid.uuid4().hex}"


class Message(BaseModel):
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
    T: Literal["ParallelToolCall"] = "ParallelToolCall"
    tool_calls: list[ToolCall]


class ToolResponse(Message):
    T: Literal["ToolResponse"] = "ToolResponse"
    name: str
    content: str
    id: str = Field(default_factory=_new_id)


MessageT = Text | ToolCall | ParallelToolCall | ToolResponse


class ToolCallResponse(BaseModel):
    tool_call: ToolCall
    tool_response: ToolResponse


class ToolDef(BaseModel):
    name: str
    description: str
    input_schema: dict[str, Any]
    direct_response: str | None = None
    is_end_turn: bool = False


def spoken(messages: Sequence[Message]) -> list[Text]:
    """What the user and the agent said to each other."""
    texts = (message for message in messages if isinstance(message, Text))
    return [text for text in texts if text.role != "system" and text.is_visible and not text.metadata.get("is_dummy")]


def get_conversation_transcript(
    messages: Sequence[Message], limit: int = 0, content_transform_fn: Callable[[str], str] | None = None
) -> str:
    """With a limit, from that many assistant messages before the end."""
    if limit < 0:
        raise ValueError("the limit of a transcript cannot be negative")
    texts, written = spoken(messages), content_transform_fn or str
    replies = [position for position, text in enumerate(texts) if text.role == "assistant"]
    start = replies[-limit] if 0 < limit <= len(replies) else 0
    return "\n\n".join(f"{text.role.capitalize()}: {written(text.content)}" for text in texts[start:])


class TestContext(BaseModel):
    __test__: ClassVar[bool] = False  # to pytest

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
        for text in spoken(self.messages):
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
