"""The results of ThinkingBox's `tb infer`."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from stategrade.core.attempt import Attempt, Check, Status, SystemFailure, Usage
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, Party
from stategrade.core.events import Ending, Note
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import Document
from stategrade.integrations.thinkingbox.datasets.dataset import BENCHMARK, DOMAINS
from stategrade.integrations.thinkingbox.datasets.effects import Effects
from stategrade.integrations.thinkingbox.results.export import FINISH_REASONS
from stategrade.models.prices import price_by_name
from stategrade.results.exchange.entries import (
    Amount,
    Conversation,
    Count,
    Entry,
    Record,
    Shape,
    counted_tokens,
    explained,
    refuse_misspelt,
    validated,
)
from stategrade.results.exchange.json_lines import NO_CAUSE, own_entry
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.sandbox.tools.python import reports_error

# MERGED: The differences that the benchmark's tests list in their message, for results that hold no states.
#
# They become checks and not findings: without the starting state, a wrong value cannot be told from a missing change.
_DIFFERENCE = re.compile(
    r"^\d+\. Path: (?P<table>[^\[.\n]+)(\[\d+\])?(?P<field>\.[^\[.\n]+)?.*\n"
    r" +Type: (?P<type>.*)(\n +Result: +(?P<result>.*)\n +Golden: +(?P<golden>.*))?",
    re.MULTILINE,
)


def listed_differences(message: str) -> list[Check]:
    """One for each column that differs. A table with too many or too few rows gets one, since its rows have shifted."""
    differences = list(_DIFFERENCE.finditer(message))
    resized = {found["table"] for found in differences if found["type"] == "length mismatch" and not found["field"]}
    details: dict[str, str] = {}
    for found in differences:
        if found["table"] in resized and found["field"]:
            continue
        name = found["table"] + found["field"] if found["field"] else f"rows of {found['table']}"
        # The other types give the name of a value's type in its place.
        has_values = found["type"] in ("value mismatch", "length mismatch") and found["result"]
        details.setdefault(name, f"{found['result']}, not {found['golden']}" if has_values else found["type"])
    return [Check("check", name, False, detail) for name, detail in details.items()]


# MERGED: The models of a ThinkingBox run, which only the metadata file beside its results names.
logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Models:
    agent: str | None = None
    user: str | None = None
    judge: str | None = None
    anthropic: bool = False  # whether the agent's tokens are counted in Anthropic's way


def models_beside(results: Path) -> Models:
    """That file also holds API keys, so nothing but these names is taken from it, not even for a message."""
    path = results.with_name(f"{results.stem}_run_metadata.yaml")
    if not path.is_file():
        return Models()
    try:
        setup = _at(Document(path).data, "setup_config")
    except BadInput:
        logger.warning("%s: cannot be read as YAML, so the models are unknown", path)
        return Models()
    agent = _at(setup, "orchestrator", "agent_model") or _at(setup, "agent_model")
    names = (_at(model, "deployment") for model in (agent, _at(setup, "user_model"), _at(setup, "judge_model")))
    agent_name, user, judge = (str(name) if isinstance(name, str) else None for name in names)
    return Models(agent_name, user, judge, anthropic=_at(agent, "type") == "anthropic")


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


FORMAT = "thinkingbox"
_ENDINGS: dict[str, Ending | None] = {reason: ending for ending, reason in reversed(FINISH_REASONS.items())}
_ERROR = re.compile(r"Error\b")


class _Outcome(Shape):
    error: bool
    by_user: bool = False
    changes: list[Change] | None = None


class _Marks(Shape):
    tag: str | None = None
    is_dummy: bool = False
    error: Any = None
    stategrade: _Outcome | None = None  # in our own export


class _Message(Shape):
    """Any of their four kinds, which older files tell apart only by their keys."""

    role: str | None = None
    content: str | None = None
    id: str | None = None
    name: str = ""
    arguments: dict[str, Any] | None = None
    tool_calls: list["_Message"] | None = None
    metadata: _Marks = Field(default_factory=_Marks)


class _TestResult(Shape):
    result: bool
    reward: float | None = Field(None, ge=0, le=1)
    is_system_error: bool = False
    tb: str = ""
    line_content: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)


class _Tags(Shape):
    labels: Sequence[str] = ()
    category: Sequence[str] = ()
    domain: str | None = None
    eval_type: str | None = None


class _Usage(Shape):
    input_tokens: Count = 0
    output_tokens: Count = 0
    input_tokens_details: dict[str, Count | None] | None = None
    output_tokens_details: dict[str, Count | None] | None = None


class _Metadata(Shape):
    scenario: str | None = None
    repetition: Count | None = None
    time_agent_user_loop: Amount | None = None
    execution_time: Amount | None = None
    error: Any = None
    stategrade: dict[str, Any] | None = None  # in our own export


class _Context(Shape):
    effects: dict[str, Any] = Field(default_factory=dict)


class _Result(Shape):
    uid: str
    messages: Sequence[_Message] = ()
    test_result: _TestResult | None = None
    test_context: _Context | None = None
    test_tags: _Tags | None = None
    usage: list[_Usage] | None = None
    metadata: _Metadata = Field(default_factory=_Metadata)
    is_system_error: bool = False
    finish_reason: str = "done"


def read(path: Path, records: Iterable[Record]) -> Iterator[Entry]:
    models, run = models_beside(path), None
    for place, value in records:
        refuse_misspelt(_Result, value, place)
        result = validated(_Result, value, place)
        conversation, metadata = _conversation(result.messages), result.metadata
        attempt = _attempt(result, conversation, models)
        if metadata.stategrade is not None:
            entry = own_entry(metadata.stategrade, place)
            if entry.attempt.status == attempt.status:  # else ThinkingBox has graded it again since the export
                attempt = replace(entry.attempt, task=attempt.task, number=attempt.number, events=attempt.events)
            entry = replace(entry, task=replace(entry.task, id=attempt.task), attempt=attempt)
        else:
            run = run or _run(result, models)
            entry = Entry(place, run, _task(result), attempt)
        yield replace(
            entry, numbered=metadata.repetition is not None, system=conversation.system, fingerprint=digest(value)
        )


def _run(first: _Result, models: Models) -> RunInfo:
    suite = BENCHMARK if first.metadata.scenario in DOMAINS else "ThinkingBox"
    if first.finish_reason == "skipped":
        return RunInfo(suite, "no agent (--skip-agent)", scripted=True, imported_from=FORMAT)
    return RunInfo(suite, models.agent or "", user=models.user, judge=models.judge, imported_from=FORMAT)


def _task(result: _Result) -> TaskInfo:
    tags, scenario, repetition = result.test_tags or _Tags(), result.metadata.scenario, result.metadata.repetition
    kinds = [*(("category", name) for name in tags.category), ("domain", tags.domain), ("eval", tags.eval_type)]
    return TaskInfo(
        result.uid,
        planned=0 if repetition is None else repetition + 1,
        domain=tags.domain or DOMAINS.get(scenario or "", scenario),
        tags=(*tags.labels, *(f"{kind}:{name}" for kind, name in kinds if name)),
    )


def _conversation(messages: Sequence[_Message]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        text, marks = message.content or "", message.metadata
        if message.tool_calls is not None or message.arguments is not None:
            for call in [message] if message.tool_calls is None else message.tool_calls:
                conversation.call(call.id, call.name, call.arguments, refused=bool(call.metadata.error))
        elif message.role is None and marks.stategrade:
            own = marks.stategrade
            conversation.answer(message.id, text, own.error, own.changes, own.by_user)
        elif message.role is None:
            conversation.answer(message.id, text, bool(_ERROR.match(text)) or reports_error(text, "error"))
        elif marks.tag == "think":
            conversation.events.append(Note("reasoning", text))
        elif not marks.is_dummy:
            conversation.say(message.role, text, direct=marks.tag == "direct")
    return conversation


def _attempt(result: _Result, conversation: Conversation, models: Models) -> Attempt:
    metadata, test, error = result.metadata, result.test_result, _failure(result)
    status: Status = "error" if error or not test else "passed" if test.result else "failed"
    attempt = Attempt(
        result.uid,
        metadata.repetition or 0,
        status,
        error=error,
        events=conversation.events,
        usage=[_usage(usage, models) for usage in result.usage or ()],
        seconds=metadata.time_agent_user_loop or metadata.execution_time,
    )
    if error or not test:
        return attempt
    check = Check("test", result.uid.rpartition(":")[2], test.result, _detail(test))
    partial_reward = test.reward if test.result and test.reward != 1 else None
    attempt = replace(attempt, checks=[check], ending=_ENDINGS.get(result.finish_reason), reward=partial_reward)
    reported = result.test_context.effects if result.test_context else {}
    states = [effects for effects in reported.values() if isinstance(effects, dict) and "result_db_state" in effects]
    known = bool(states) and all("initial_db_state" in effects for effects in states)
    if known:
        attempt = _with_effects(attempt, reported)
    if not attempt.findings:
        attempt = replace(attempt, checks=[check, *listed_differences(check.detail)])
    state_matched = bool(states) and all(effects.get("diff") == [] for effects in states)
    state_wrong = False if state_matched or "judge." in test.line_content else None
    return explained(attempt, changes_known=known, state_wrong=state_wrong)


def _with_effects(attempt: Attempt, reported: Mapping[str, Any]) -> Attempt:
    changes, findings, only_ids = [], [], []
    for server, state in reported.items():
        effects, prefix = Effects(state, {}), f"{server}." if len(reported) > 1 else ""
        changes += [replace(change, table=prefix + change.table) for change in effects.changes()]
        found, ids_alone = effects.findings() if attempt.status == "failed" else ([], False)
        findings += [replace(finding, table=prefix + finding.table) for finding in found]
        only_ids += [ids_alone] if found else []
    return replace(attempt, changes=changes, findings=findings, only_generated_ids=bool(only_ids) and all(only_ids))


def _detail(test: _TestResult) -> str:
    """The assertion's message, which on the benchmark lists the differences, and what the judge answered."""
    message = test.tb.partition("AssertionError")[2].removeprefix(":") if "AssertionError" in test.tb else test.tb
    judged = test.metadata.get("judge_motivation")
    answers = [item for item in judged if isinstance(item, dict)] if isinstance(judged, list) else []
    lines = [f"{'Yes' if item.get('answer') else 'No'}: {item.get('question')}" for item in answers]
    return "\n".join([message.strip() or test.line_content.strip(), *lines]).strip()


def _failure(result: _Result) -> SystemFailure | None:
    """ThinkingBox names no party, so it is read from where the error arose."""
    test, error = result.test_result, result.metadata.error
    if result.is_system_error:
        stated = error if isinstance(error, dict) else {"message": error}
        message = str(stated.get("message") or stated.get("type") or NO_CAUSE)
        in_servers = "mcp_proxy_client" in str(stated.get("tb"))
        party: Party = "user" if "user LLM" in message else "sandbox" if in_servers else "provider"
        return SystemFailure(party, message)
    if test is None:
        return SystemFailure("task", "the test was not run")
    if test.is_system_error:
        cause = test.tb.strip().rpartition("\n")[2] or NO_CAUSE
        return SystemFailure("judge" if "judge." in test.line_content else "task", f"the test crashed: {cause}")
    return None


def _usage(usage: _Usage, models: Models) -> Usage:
    cached = (usage.input_tokens_details or {}).get("cached_tokens") or 0
    reasoning = (usage.output_tokens_details or {}).get("reasoning_tokens") or 0
    tokens = counted_tokens(usage.input_tokens, cached, usage.output_tokens, reasoning, cached_apart=models.anthropic)
    return Usage("agent", tokens, price_by_name(models.agent, tokens))
