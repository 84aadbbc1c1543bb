"""Define what a client sends and receives. The names match OpenEnv's `thinkingbox_env`, so that its client works."""

import json
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from stategrade.core.limits import MAX_BATCH_CALLS

T = TypeVar("T")

ToolErrorType = Literal["tool_not_found", "invalid_args", "execution_error"]


class ClientError(Exception):
    """This class reports a mistake in the client's request. Nothing has changed, and the message is safe to send."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Reset(_Strict):
    task_id: str | None = Field(None, validation_alias=AliasChoices("task_id", "task"))
    test_uid: str | None = None
    index: int | None = Field(None, ge=0)
    split: str | None = None
    seed: int | None = Field(None, ge=0)
    episode_id: str | None = Field(None, max_length=255)
    agent: Literal["think"] | None = None
    dataset: str | None = None
    config: str | None = None

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.dataset is not None or self.config is not None:
            raise ValueError("`dataset` and `config` are not supported; `stategrade serve` fixes the suite and models")
        if sum(choice is not None for choice in (self.task_id, self.test_uid, self.index)) > 1:
            raise ValueError("give only one of task_id, test_uid and index")
        return self


class RequestedCall(_Strict):
    name: str
    arguments: dict[str, Any] | str | None = Field(None, description="An object, or the JSON that a model wrote.")
    call_id: str | None = None
    parse_error: str | None = Field(None, description="Why the arguments could not be read. The tool does not run.")


class _Action(_Strict):
    metadata: dict[str, Any] = {}


class ListTools(_Action):
    """The task's tools. It does not count as a turn."""

    type: Literal["list_tools"]


class CallTool(_Action):
    """Call one tool, or several in order, as one turn."""

    type: Literal["call_tool"]
    tool_name: str | None = None
    arguments: dict[str, Any] | str | None = Field(None, description="An object, or the JSON that a model wrote.")
    call_id: str | None = None
    parallel_tool_calls: list[RequestedCall] = Field([], max_length=MAX_BATCH_CALLS)
    content: str | None = Field(None, description="What the agent wrote beside its calls. The user does not answer.")

    @model_validator(mode="after")
    def _check_call_or_batch(self) -> Self:
        if (self.tool_name is None) != bool(self.parallel_tool_calls) or (self.parallel_tool_calls and self.arguments):
            raise ValueError("give either tool_name and arguments, or parallel_tool_calls")
        return self

    @property
    def calls(self) -> list[RequestedCall]:
        one = RequestedCall(name=self.tool_name or "", arguments=self.arguments, call_id=self.call_id, parse_error=None)
        return self.parallel_tool_calls or [one]


class SubmitMessage(_Action):
    """Speak to the user."""

    type: Literal["submit_message"]
    content: str | None = None
    terminal_tool_calls: list[RequestedCall] = Field([], max_length=MAX_BATCH_CALLS)
    tool_calls_before_content: bool = False  # a run records a turn's text first, whatever the order was

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if self.content is None and not self.terminal_tool_calls:
            raise ValueError("give content")
        return self


class Finish(_Action):
    """End the episode, and grade it."""

    type: Literal["finish", "_finish"]
    reason: str | None = None


Action = ListTools | CallTool | SubmitMessage | Finish
ACTIONS: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="type")])
RESETS = TypeAdapter(Reset)


def parse_message(what: str, adapter: TypeAdapter[T], sent: object) -> T:
    """Validate what a client sent.

    Raise `ClientError` naming the first problem, with `what` as the start of its path.
    """
    try:
        return adapter.validate_python(sent)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join([what, *map(str, first["loc"])])
        raise ClientError(make_sendable(f"{place}: {first['msg'].removeprefix('Value error, ')}")) from None


class CallResult(_Strict):
    name: str
    call_id: str
    content: str
    tool_error: ToolErrorType | None = None
    direct_response: str | None = None


class Observation(_Strict):
    """Fields that do not apply are left out."""

    kind: Literal["reset", "tools", "tool", "tool_batch", "user", "terminal", "error"]
    done: bool = False
    reward: float | None = Field(None, description="From 0 to 1 at the end. Null before it, and after a system error.")
    metadata: dict[str, Any] = {}
    task_uid: str | None = None
    steps_taken: int = 0
    task: str | None = Field(None, description="The user's request.")
    system_instructions: str | None = None
    bot_instructions: str | None = Field(None, description="The policy.")
    tools: list[dict[str, Any]] | None = None
    messages: list[dict[str, Any]] | None = None
    tool_name: str | None = None
    call_id: str | None = None
    tool_result: str | None = None
    tool_error: ToolErrorType | None = None
    direct_response: str | None = Field(None, description="What the user was shown of the tool's result.")
    tool_results: list[CallResult] | None = None
    result: str | None = Field(None, description="tool_result again, where OpenEnv's MCP client reads it.")
    user_message: str | None = None
    response: str | None = None
    finish_reason: str | None = None
    reward_type: Literal["pass", "fail", "system_error"] | None = None
    system_error: bool = False
    test_summary: dict[str, Any] | None = None
    error: str | dict[str, str] | None = None

    def model_dump(self, **options: Any) -> dict[str, Any]:
        options["exclude_none"] = True
        return make_sendable(super().model_dump(**options))


def make_sendable(value: T) -> T:
    """Return a value as plain JSON data, without unpaired surrogates, which a WebSocket cannot carry."""
    plain: T = json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))
    return plain
