"""The parts of a ThinkingBox result that its own views show. Its defaults are kept, so that the numbers agree."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from stategrade.core.attempt import Status
from stategrade.results.exchange.entries import Shape


class Message(Shape):
    """A text has a role, a call has arguments, a group has calls, and a tool's answer has none of these."""

    role: str | None = None
    content: str = ""
    name: str = ""
    arguments: dict[str, Any] | None = None
    tool_calls: list["Message"] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)

    @property
    def is_tool_answer(self) -> bool:
        return self.role is None and self.arguments is None and self.tool_calls is None


class Outcome(Shape):
    result: bool
    reward: float
    is_system_error: bool = False
    tb: str = ""
    prints: str = ""
    lineno: int = -1
    line_content: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)


class _OutputDetails(Shape):
    reasoning_tokens: int = 0


class _Usage(Shape):
    output_tokens: int = 0
    output_tokens_details: _OutputDetails = Field(default_factory=_OutputDetails)


class _Metadata(Shape):
    execution_time: float | None = None
    error: Any = None


class Result(Shape):
    uid: str
    messages: Sequence[Message]
    test_result: Outcome | None = None
    test_context: dict[str, Any] | None = None
    usage: list[_Usage] | None = None
    metadata: _Metadata = Field(default_factory=_Metadata)
    is_system_error: bool = False

    @property
    def status(self) -> Status:
        if self.is_system_error or self.test_result is None or self.test_result.is_system_error:
            return "error"
        return "passed" if self.test_result.result else "failed"
