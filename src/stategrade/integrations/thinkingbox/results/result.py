"""Define a ThinkingBox result: one attempt at one test, stored as a line of JSON Lines or as a YAML file.

`Result` is the one model that every reader uses, and `dump_result` is the one writer. The defaults are ThinkingBox's,
so that the figures of `tb agg` agree with its own.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from stategrade.core.attempt import Attempt, Status, SystemFailure, Tokens
from stategrade.core.events import Ending
from stategrade.integrations.thinkingbox.datasets.formats import Tags
from stategrade.integrations.thinkingbox.messages import MessageT, TestResult, infer_message_type
from stategrade.results.exchange.entries import Amount, Count, ForeignModel

FINISH_REASONS: dict[Ending | None, str] = {
    "agent_done": "done",
    "user_done": "user_done",
    "end_turn_tool": "end_turn_tool",
    "reply_limit": "user_limit",
    "turn_limit": "agent_limit",
    "empty_reply": "agent_error",
    "context_overflow": "agent_error",
    "agent_crash": "agent_error",
}


def _complete_message(raw: Any, kind: str | None = None) -> Any:
    """Fill in what an older file may leave out of a message, or write as null."""
    if not isinstance(raw, dict):
        return raw
    fields = {key: value for key, value in raw.items() if value is not None}
    if isinstance(fields.get("tool_calls"), list):
        fields["tool_calls"] = [_complete_message(call, "ToolCall") for call in fields["tool_calls"]]
    kind = kind or infer_message_type(fields)
    return {"name": "", "content": "", **fields, "T": kind, "id": str(fields.get("id", ""))}


def _complete_test_result(raw: Any) -> Any:
    """Give a reward to a test result from before ThinkingBox had rewards."""
    if isinstance(raw, dict) and raw.get("reward") is None:
        return raw | {"reward": float(raw.get("result") is True)}
    return raw


_StoredMessage = Annotated[MessageT, Field(discriminator="T"), BeforeValidator(_complete_message)]
_StoredTestResult = Annotated[TestResult, BeforeValidator(_complete_test_result)]


class TokenUsage(ForeignModel):
    """This class counts the tokens of one request to the agent's model."""

    input_tokens: Count = 0
    input_tokens_details: dict[str, Count | None] | None = None
    output_tokens: Count = 0
    output_tokens_details: dict[str, Count | None] | None = None
    total_tokens: Any = None  # written, and never read

    @classmethod
    def from_tokens(cls, tokens: Tokens) -> Self:
        return cls.model_construct(  # the bounds are for reading files, and must not stop a run
            input_tokens=tokens.prompt,
            input_tokens_details={"cached_tokens": tokens.cached},
            output_tokens=tokens.output,
            output_tokens_details={"reasoning_tokens": tokens.reasoning},
            total_tokens=tokens.prompt + tokens.output,
        )

    @property
    def cached_tokens(self) -> int:
        return (self.input_tokens_details or {}).get("cached_tokens") or 0

    @property
    def reasoning_tokens(self) -> int:
        return (self.output_tokens_details or {}).get("reasoning_tokens") or 0


class ResultMetadata(ForeignModel):
    """This class holds the keys that stategrade reads from a result's metadata. A dataset may put any others there."""

    scenario: Any = None
    repetition: Count | None = None
    time_agent_user_loop: Amount | None = None
    execution_time: Amount | None = None
    error: Any = None
    stategrade: dict[str, Any] | None = None  # only in the output of `stategrade export`


class Result(ForeignModel):
    """This class describes one attempt at one test. The fields are in the order in which ThinkingBox writes them."""

    uid: str
    messages: Sequence[_StoredMessage]
    test_result: _StoredTestResult | None = None
    test_context: dict[str, Any] | None = None  # a `TestContext`, validated only when a test is run on it
    test_tags: Tags | None = None
    tools: Any = None  # this and the next two are written by `tb infer --dump`, and never read
    raw_messages: Any = None
    user_llm_history: Any = None
    usage: list[TokenUsage] | None = None
    metadata: ResultMetadata = Field(default_factory=ResultMetadata)
    is_system_error: bool = False
    finish_reason: str = "done"

    @property
    def status(self) -> Status:
        if self.is_system_error or self.test_result is None or self.test_result.is_system_error:
            return "error"
        return "passed" if self.test_result.result else "failed"


def agent_usage(attempt: Attempt) -> list[TokenUsage]:
    """Return the token counts of the agent's requests. ThinkingBox does not store the user's or the judge's."""
    return [TokenUsage.from_tokens(usage.tokens) for usage in attempt.usage if usage.role == "agent" and usage.tokens]


def dump_result(result: Result, metadata: Mapping[str, Any], error: SystemFailure | None) -> dict[str, Any]:
    """Return a result as plain data, with its free-form metadata. `error` is recorded in that metadata."""
    metadata = dict(metadata)
    if error:
        metadata["error"] = {"type": error.party, "message": error.message, "tb": ""}
    return result.model_dump() | {"metadata": metadata}
