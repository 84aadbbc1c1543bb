"""The parts of τ²-bench's results that are read."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from stategrade.importers.entries import Amount, Count, Shape


class _TokenDetails(Shape):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class _Counts(Shape):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Reply(Shape):
    usage: _Counts | None = None


class _ToolCall(Shape):
    id: str | None = None
    name: str
    arguments: Any = None


class Message(Shape):
    role: str
    content: str | None = None
    tool_calls: Sequence[_ToolCall] | None = None
    tool_messages: Sequence["Message"] | None = None
    id: str | None = None
    requestor: str = "assistant"
    error: bool = False
    cost: Amount | None = None
    usage: _Counts | None = None
    raw_data: _Reply | None = None
    generation_time_seconds: Amount | None = None


class _Tick(Shape):
    agent_chunk: Message | None = None
    user_chunk: Message | None = None
    agent_tool_calls: Sequence[_ToolCall] = ()
    user_tool_calls: Sequence[_ToolCall] = ()
    agent_tool_results: Sequence[Message] = ()
    user_tool_results: Sequence[Message] = ()


class _DatabaseCheck(Shape):
    db_match: bool


class _Function(Shape):
    func_name: str


class _Assertion(Shape):
    env_assertion: _Function
    met: bool


class _ActionCheck(Shape):
    action: _ToolCall
    action_match: bool


class _Communication(Shape):
    info: str
    met: bool


class _Rubric(Shape):
    nl_assertion: str
    met: bool
    justification: str = ""


class Reward(Shape):
    reward: float
    reward_basis: Sequence[str] | None = None
    db_check: _DatabaseCheck | None = None
    env_assertions: Sequence[_Assertion] | None = None
    action_checks: Sequence[_ActionCheck] | None = None
    communicate_checks: Sequence[_Communication] | None = None
    nl_assertions: Sequence[_Rubric] | None = None


class Simulation(Shape):
    task_id: str
    trial: Count | None = None
    termination_reason: str | None = None
    reward_info: Reward | None = None
    messages: Sequence[Message] | None = None
    ticks: Sequence[_Tick] | None = None
    agent_cost: Amount | None = None
    user_cost: Amount | None = None
    duration: Amount | None = None
    policy: str | None = None
    info: dict[str, Any] | None = None


class _Participant(Shape):
    implementation: str | None = None
    llm: str | None = None


class _Environment(Shape):
    domain_name: str | None = None
    policy: str | None = None


class _Info(Shape):
    num_trials: Count = 0
    seed: int | None = None
    agent_info: _Participant = Field(default_factory=_Participant)
    user_info: _Participant = Field(default_factory=_Participant)
    environment_info: _Environment = Field(default_factory=_Environment)


class _Task(Shape):
    id: str


class Results(Shape):
    timestamp: str | None = None
    info: _Info = Field(default_factory=_Info)
    tasks: Sequence[_Task] = ()
    simulations: Sequence[Any] = ()
