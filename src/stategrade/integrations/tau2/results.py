"""Import the results of τ²-bench: one JSON document, which may have a folder of simulations next to it."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import Field

from stategrade.core.attempt import Attempt, Check, Role, Status, SystemFailure, Usage
from stategrade.core.errors import Party
from stategrade.core.events import Ending, SentCall
from stategrade.core.io.json_files import JsonRecord, read_json_records
from stategrade.integrations.tau2.tau_bench_results import HANDOVER_TOOL, STATE_CHECK, is_success
from stategrade.models.prices import calculate_cost_by_name
from stategrade.results.exchange.entries import (
    Amount,
    ConversationBuilder,
    Count,
    Entry,
    ForeignModel,
    apply_total_cost,
    convert_token_counts,
    diagnose_imported,
    reject_misspelt_keys,
    validate_record,
)
from stategrade.results.exchange.formats import Importer
from stategrade.results.store.records import RunInfo, TaskInfo

_FORMAT = "tau2-bench"
_ENDINGS: dict[str | None, Ending] = {
    "user_stop": "user_done",
    "agent_stop": "agent_done",
    "max_steps": "turn_limit",
    "timeout": "turn_limit",
    "too_many_errors": "turn_limit",
    "agent_error": "agent_crash",
    "context_window_exceeded": "context_overflow",
}
_ERROR_PARTIES: dict[str | None, Party] = {
    "infrastructure_error": "provider",
    "unexpected_error": "sandbox",
    "user_error": "user",
}


class _TokenDetails(ForeignModel):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class _Counts(ForeignModel):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _TokenDetails | None = None
    completion_tokens_details: _TokenDetails | None = None


class _Reply(ForeignModel):
    usage: _Counts | None = None


class _ToolCall(ForeignModel):
    id: str | None = None
    name: str
    arguments: Any = None
    requestor: str = "assistant"


class _Message(ForeignModel):
    role: str
    content: str | None = None
    tool_calls: Sequence[_ToolCall] | None = None
    tool_messages: Sequence["_Message"] | None = None
    id: str | None = None
    requestor: str = "assistant"
    error: bool = False
    cost: Amount | None = None
    usage: _Counts | None = None
    raw_data: _Reply | None = None
    generation_time_seconds: Amount | None = None


class _Tick(ForeignModel):
    agent_chunk: _Message | None = None
    user_chunk: _Message | None = None
    agent_tool_calls: Sequence[_ToolCall] = ()
    user_tool_calls: Sequence[_ToolCall] = ()
    agent_tool_results: Sequence[_Message] = ()
    user_tool_results: Sequence[_Message] = ()


class _DatabaseCheck(ForeignModel):
    db_match: bool


class _Function(ForeignModel):
    func_name: str


class _Assertion(ForeignModel):
    env_assertion: _Function
    met: bool


class _ActionCheck(ForeignModel):
    action: _ToolCall
    action_match: bool


class _Communication(ForeignModel):
    info: str
    met: bool


class _Rubric(ForeignModel):
    nl_assertion: str
    met: bool
    justification: str = ""


class _Reward(ForeignModel):
    reward: float
    reward_basis: Sequence[str] | None = None
    db_check: _DatabaseCheck | None = None
    env_assertions: Sequence[_Assertion] | None = None
    action_checks: Sequence[_ActionCheck] | None = None
    communicate_checks: Sequence[_Communication] | None = None
    nl_assertions: Sequence[_Rubric] | None = None


class _Simulation(ForeignModel):
    task_id: str
    trial: Count | None = None
    termination_reason: str | None = None
    reward_info: _Reward | None = None
    messages: Sequence[_Message] | None = None
    ticks: Sequence[_Tick] | None = None
    agent_cost: Amount | None = None
    user_cost: Amount | None = None
    duration: Amount | None = None
    policy: str | None = None
    info: dict[str, Any] | None = None


class _Participant(ForeignModel):
    implementation: str | None = None
    llm: str | None = None


class _Environment(ForeignModel):
    domain_name: str | None = None
    policy: str | None = None


class _Info(ForeignModel):
    num_trials: Count = 0
    seed: int | None = None
    agent_info: _Participant = Field(default_factory=_Participant)
    user_info: _Participant = Field(default_factory=_Participant)
    environment_info: _Environment = Field(default_factory=_Environment)


class _Criteria(ForeignModel):
    actions: Sequence[_ToolCall] | None = None


class _Task(ForeignModel):
    id: str
    evaluation_criteria: _Criteria | None = None

    @property
    def solution(self) -> list[SentCall] | None:
        if self.evaluation_criteria is None:
            return None
        own = (action for action in self.evaluation_criteria.actions or () if action.requestor == "assistant")
        return [SentCall(a.name, a.arguments) for a in own if a.name != HANDOVER_TOOL and isinstance(a.arguments, dict)]


class _Results(ForeignModel):
    timestamp: str | None = None
    info: _Info = Field(default_factory=_Info)
    tasks: Sequence[_Task] = ()
    simulations: Sequence[Any] = ()


def read_entries(path: Path, records: Iterator[JsonRecord]) -> Iterator[Entry]:
    for _, document in records:
        results = validate_record(_Results, document, str(path))
        info, environment = results.info, results.info.environment_info
        domain, agent = environment.domain_name, info.agent_info
        run = RunInfo(
            f"{_FORMAT} {domain or ''}".strip(),
            agent.llm or agent.implementation or "",
            user=info.user_info.llm,
            seed=info.seed,
            started=results.timestamp,
            # Its other agents see the solution or have no user, so their scores are not comparable.
            conditions={"agent": agent.implementation} if agent.implementation not in (None, "llm_agent") else {},
            imported_from=_FORMAT,
        )
        planned = [TaskInfo(task.id, info.num_trials, domain) for task in results.tasks]
        solutions = {task.id: task.solution for task in results.tasks}
        for place, value in _read_simulations(path, results):
            reject_misspelt_keys(_Simulation, value, place)
            simulation = validate_record(_Simulation, value, place)
            task = TaskInfo(simulation.task_id, info.num_trials, domain)
            attempt = _build_attempt(simulation, {"agent": agent.llm, "user": run.user}, solutions.get(task.id))
            policy = simulation.policy or environment.policy
            system = [policy] if policy else []
            yield Entry(place, run, task, attempt, simulation.trial is not None, system, unattempted=planned)
            planned = []


def _read_simulations(path: Path, results: _Results) -> Iterator[JsonRecord]:
    yield from ((f"{path}: simulation {number}", value) for number, value in enumerate(results.simulations, 1))
    if not results.simulations:
        for file in sorted(path.with_name("simulations").glob("*.json")):
            yield from read_json_records(file)


def _build_attempt(simulation: _Simulation, models: dict[Role, str | None], solution: list[SentCall] | None) -> Attempt:
    messages = [
        part for whole in simulation.messages or _join_ticks(simulation) for part in whole.tool_messages or [whole]
    ]
    usage = list(_read_usage(messages, models))
    # τ²-bench writes a cost of 0 for a model whose price it does not know.
    usage = apply_total_cost(usage, "agent", simulation.agent_cost or None)
    usage = apply_total_cost(usage, "user", simulation.user_cost or None)
    attempt = Attempt(
        simulation.task_id,
        simulation.trial or 0,
        "error",
        events=_build_conversation(messages).events,
        usage=usage,
        seconds=simulation.duration or None,
    )
    reason, reward = simulation.termination_reason, simulation.reward_info
    if reason in _ERROR_PARTIES:
        cause = (simulation.info or {}).get("error") or str(reason).replace("_", " ")
        return replace(attempt, error=SystemFailure(_ERROR_PARTIES[reason], str(cause)))
    if reward is None:
        return replace(attempt, error=SystemFailure("task", "the simulation was not graded"))
    state, others = _convert_checks(reward)
    status: Status = "passed" if is_success(reward.reward) else "failed"
    attempt = replace(attempt, status=status, checks=state + others, ending=_ENDINGS.get(reason))
    state_wrong = not all(check.passed for check in state) if state else None
    return diagnose_imported(attempt, state_wrong=state_wrong, solution=solution)


def _convert_checks(reward: _Reward) -> tuple[list[Check], list[Check]]:
    """Return the checks of the state, and the other checks. Omit those that do not count towards the reward."""
    by_basis = {
        "DB": [Check("check", STATE_CHECK, reward.db_check.db_match)] if reward.db_check else [],
        "ENV_ASSERTION": [Check("check", c.env_assertion.func_name, c.met) for c in reward.env_assertions or ()],
        "ACTION": [Check("check", f"calls {c.action.name}", c.action_match) for c in reward.action_checks or ()],
        "COMMUNICATE": [Check("check", f"says {c.info}", c.met) for c in reward.communicate_checks or ()],
        "NL_ASSERTION": [Check("rubric", c.nl_assertion, c.met, c.justification) for c in reward.nl_assertions or ()],
    }
    counted = [checks if basis in (reward.reward_basis or by_basis) else [] for basis, checks in by_basis.items()]
    return counted[0] + counted[1], [check for checks in counted[2:] for check in checks]


def _join_ticks(simulation: _Simulation) -> Iterator[_Message]:
    """Convert a voice run, stored in sub-second ticks, to messages. Uninterrupted speech becomes one message."""
    pieces: list[_Message] = []
    for tick in simulation.ticks or ():
        for role, chunk, calls, results in (
            ("assistant", tick.agent_chunk, tick.agent_tool_calls, tick.agent_tool_results),
            ("user", tick.user_chunk, tick.user_tool_calls, tick.user_tool_results),
        ):
            pieces += [_Message(role=role, tool_calls=calls), *results] if calls else results
            pieces += [_Message(role=role, content=chunk.content)] if chunk and chunk.content else []
    for speaker, run in groupby(pieces, lambda piece: None if piece.tool_calls or piece.role == "tool" else piece.role):
        parts = list(run)
        yield from [_Message(role=speaker, content="".join(part.content or "" for part in parts))] if speaker else parts


def _build_conversation(messages: Sequence[_Message]) -> ConversationBuilder:
    """Convert messages to events. In some domains the user has tools too, and those calls become the user's text."""
    conversation = ConversationBuilder()
    tools: dict[str | None, str] = {}
    for message in messages:
        text = message.content or ""
        if message.role == "tool" and message.requestor == "user":
            conversation.say("user", f"[sees: {text}]")
        elif message.role == "tool":
            conversation.answer(message.id, text, message.error, [] if tools.get(message.id) == HANDOVER_TOOL else None)
        elif text:
            conversation.say(message.role, text)
        for call in message.tool_calls or ():
            if message.role == "user":
                conversation.say("user", f"[uses {call.name} {json.dumps(call.arguments, ensure_ascii=False)}]")
            else:
                tools[call.id] = call.name
                conversation.call(call.id, call.name, call.arguments)
    return conversation


def _read_usage(messages: Sequence[_Message], models: dict[Role, str | None]) -> Iterator[Usage]:
    """Yield the usage of each model request. The agent's fixed greeting is not a request."""
    for position, message in enumerate(messages):
        is_greeting = position == 0 and message.role == "assistant" and not (message.usage or message.cost)
        if message.role not in ("assistant", "user") or is_greeting:
            continue
        role: Role = "user" if message.role == "user" else "agent"
        tokens = None
        if counts := message.usage:
            details = (message.raw_data and message.raw_data.usage) or counts
            cached = details.prompt_tokens_details and details.prompt_tokens_details.cached_tokens
            reasoning = details.completion_tokens_details and details.completion_tokens_details.reasoning_tokens
            tokens = convert_token_counts(
                counts.prompt_tokens or 0, cached or 0, counts.completion_tokens or 0, reasoning or 0
            )
        yield Usage(
            role, tokens, message.cost or calculate_cost_by_name(models[role], tokens), message.generation_time_seconds
        )


def _is_results_file(record: dict[str, Any]) -> bool:
    info = record.get("info")
    return "simulations" in record or (isinstance(info, dict) and "agent_info" in info)


IMPORTER = Importer("τ²-bench", _is_results_file, read_entries)
