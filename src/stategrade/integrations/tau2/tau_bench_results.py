"""Import the results of τ-bench: a JSON list with one item per trial."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from stategrade.core.attempt import Attempt, Check, SystemFailure, Usage
from stategrade.core.events import Call, Ending, Event, Message, Note, SentCall
from stategrade.core.io.json_files import JsonRecord
from stategrade.core.io.text import parse_json
from stategrade.results.exchange.entries import (
    Amount,
    ChatMessage,
    Count,
    Entry,
    ForeignModel,
    Id,
    diagnose_imported,
    read_chat,
    reject_misspelt_keys,
    validate_record,
)
from stategrade.results.exchange.formats import Importer
from stategrade.results.store.records import RunInfo, TaskInfo

HANDOVER_TOOL = "transfer_to_human_agents"
STATE_CHECK = "database"
_RUN = RunInfo("tau-bench", "", imported_from="tau-bench")
_OBSERVATION = "API output: "


class _Grading(ForeignModel):
    r_actions: float | None = None
    outputs: dict[str, bool] = Field(default_factory=dict)


class _Reward(ForeignModel):
    info: _Grading = Field(default_factory=_Grading)


class _Action(ForeignModel):
    name: str
    kwargs: dict[str, Any] = Field(default_factory=dict)


class _Task(ForeignModel):
    actions: Sequence[_Action] | None = None


class _Info(ForeignModel):
    task: _Task = Field(default_factory=_Task)
    error: str | None = None
    user_cost: Amount | None = None
    reward_info: _Reward | None = None


class _Trial(ForeignModel):
    task_id: Id
    reward: float
    trial: Count | None = None
    info: _Info = Field(default_factory=_Info)
    traj: Sequence[ChatMessage] = ()


def is_success(reward: float) -> bool:
    return abs(reward - 1) <= 1e-6


def read_entries(records: Iterable[JsonRecord]) -> Iterator[Entry]:
    for place, value in records:
        reject_misspelt_keys(_Trial, value, place)
        trial = validate_record(_Trial, value, place)
        conversation = read_chat(trial.traj)
        attempt = _build_attempt(trial, [_annotate_call(event) for event in _parse_text_calls(conversation.events)])
        task = TaskInfo(trial.task_id, 0 if trial.trial is None else trial.trial + 1)
        yield Entry(place, _RUN, task, attempt, numbered=trial.trial is not None, system=conversation.system)


def _build_attempt(trial: _Trial, events: list[Event]) -> Attempt:
    info = trial.info
    usage = [Usage("user", None, info.user_cost)] if info.user_cost else []
    attempt = Attempt(trial.task_id, trial.trial or 0, "failed", events=events, usage=usage)
    if info.error is not None:
        return replace(attempt, status="error", error=SystemFailure("provider", info.error))
    grading = info.reward_info.info if info.reward_info else _Grading()
    checks = [Check("check", f"says {output}", said) for output, said in grading.outputs.items()]
    # For a task with required outputs, the file omits the state's result. If all were said, the reward reveals it.
    state_right = None if grading.r_actions is None else bool(grading.r_actions)
    if checks and all(check.passed for check in checks):
        state_right = is_success(trial.reward)
    if state_right is not None:
        checks.insert(0, Check("check", STATE_CHECK, state_right))
    status = "passed" if is_success(trial.reward) else attempt.status
    attempt = replace(attempt, status=status, checks=checks, ending=_infer_ending(trial, events))
    actions = info.task.actions
    solution = None if actions is None else [SentCall(a.name, a.kwargs) for a in actions if a.name != HANDOVER_TOOL]
    return diagnose_imported(attempt, state_wrong=None if state_right is None else not state_right, solution=solution)


def _infer_ending(trial: _Trial, events: Sequence[Event]) -> Ending | None:
    match events[-1:]:
        case [Call(tool=tool)] if tool == HANDOVER_TOOL:
            return "end_turn_tool"
        case [Message(role="user", text=text)] if "###STOP###" in text:
            return "user_done"
    ungraded = "reward_info" in trial.info.model_fields_set and trial.info.reward_info is None
    return "turn_limit" if ungraded else None


def _annotate_call(event: Event) -> Event:
    """Mark a call as failed if its result reads as an error, and record that a handover changes nothing."""
    if not isinstance(event, Call):
        return event
    failed = event.error or event.result.startswith(("Error", "Unknown action"))
    return replace(event, error=failed, changes=[] if event.tool == HANDOVER_TOOL else event.changes)


def _parse_text_calls(events: Sequence[Event]) -> list[Event]:
    """Recover the calls of `act` and `react` agents, which write them as text and get results as user messages."""
    rewritten: list[Event] = []
    for event in events:
        match rewritten[-1:], event:
            case [Call(result="", changes=[]) as call], Message("user", text) if text.startswith(_OBSERVATION):
                rewritten[-1] = replace(call, result=text.removeprefix(_OBSERVATION), changes=None)
            case _, Message("agent", text) if "Action:" in text:
                rewritten += _parse_action(text) or [event]
            case _:
                rewritten.append(event)
    return rewritten


def _parse_action(text: str) -> list[Event]:
    """Return the events that an "Action:" message describes, or none if it cannot be parsed."""
    thought, _, written = text.rpartition("Action:")
    reasoning: list[Event] = [Note("reasoning", thought.strip())] if thought.strip() else []
    try:
        action = parse_json(written)
    except ValueError:
        return []
    match action:
        case {"name": "respond", "arguments": {"content": str(content)}}:
            return [*reasoning, Message("agent", content)]
        case {"name": str(name), "arguments": dict(arguments)}:
            return [*reasoning, Call(name, arguments, "", changes=[])]
    return []


IMPORTER = Importer(
    "τ-bench", lambda record: record.keys() >= {"task_id", "reward"}, lambda _, records: read_entries(records)
)
