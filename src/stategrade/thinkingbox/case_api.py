"""What a test function imports from `thinkingbox.common`, so that it runs without that package."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.events import Call, Event, Message, last_reply


@dataclass
class Text:
    role: str
    content: str
    metadata: dict[str, Any] = field(default_factory=dict)
    tag: str = "text"
    is_visible: bool = True


@dataclass
class ToolCall:
    name: str
    arguments: dict[str, Any]
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class ParallelToolCall:
    tool_calls: list[ToolCall]
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class ToolResponse:
    name: str
    content: str
    id: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class ToolCallResponse:
    tool_call: ToolCall
    tool_response: ToolResponse


class TestContext:
    def __init__(
        self, system: Sequence[str], events: Sequence[Event], effects: dict[str, Any], init_result: dict[str, Any]
    ) -> None:
        self.response, self.effects, self.init_result = last_reply(events), effects, init_result
        self.session_id = str(uuid.UUID(int=0))
        self.metadata: dict[str, Any] = {}
        self.tool_direct_responses: list[str] = []
        self.tool_calls: list[ToolCallResponse] = []
        self.messages: list[Text | ParallelToolCall | ToolResponse] = [Text("system", text) for text in system if text]
        for event in events:
            if isinstance(event, Message):
                self.messages.append(Text("user" if event.role == "user" else "assistant", event.text))
            elif isinstance(event, Call):
                call = ToolCall(event.tool, dict(event.arguments), f"call_{len(self.tool_calls)}")
                response = ToolResponse(event.tool, event.result, call.id)
                self.tool_calls.append(ToolCallResponse(call, response))
                self.messages += [ParallelToolCall([call]), response]

    def query(self) -> str:
        return next(m.content for m in self.messages if isinstance(m, Text) and m.role == "user")

    def transcript(self, limit: int = 0) -> str:
        """With a limit, from that many assistant messages before the end."""
        spoken = [m for m in self.messages if isinstance(m, Text) and m.role != "system"]
        replies = [position for position, message in enumerate(spoken) if message.role == "assistant"]
        start = replies[-limit] if 0 < limit <= len(replies) else 0
        return "\n\n".join(f"{message.role.capitalize()}: {message.content}" for message in spoken[start:])


class NeedsAnswer(BaseException):
    """Not an Exception, so that no `except` in a test function swallows it."""

    def __init__(self, question: str, text: str) -> None:
        self.question, self.text = question, text


class Judge:
    """Gives the answers known so far, in order, and leaves the test at the first question beyond them."""

    def __init__(self, answers: Sequence[bool]) -> None:
        self._answers = answers
        self.asked: list[tuple[str, bool]] = []

    def text_yesno(self, text: str, question: str) -> bool:
        if len(self.asked) == len(self._answers):
            raise NeedsAnswer(question, text)
        self.asked.append((question, self._answers[len(self.asked)]))
        return self.asked[-1][1]

    def yesno(self, question: str) -> bool:
        return self.text_yesno("", question)

    def compare_yesno(self, first: str, second: str, question: str) -> bool:
        return self.text_yesno(f"First message:\n{first}\n\nSecond message:\n{second}", question)

    def no_repeat(self, first: str, second_list: Sequence[str]) -> bool:
        question = "Does the first message say again what the second one says?"
        return not any(self.compare_yesno(first, second, question) for second in second_list)


class SessionClientFixture:
    """Only a name to import. A test that takes a fixture is refused, and the others in its file still run."""
