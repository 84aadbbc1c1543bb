"""Import the results of ThinkingBox's `tb infer` as attempts."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stategrade.core.attempt import Attempt, Check, SystemFailure, Usage
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput
from stategrade.core.events import Ending, Note
from stategrade.core.io.json_files import JsonRecord
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.integrations.thinkingbox.datasets.dataset import BENCHMARK, DOMAINS
from stategrade.integrations.thinkingbox.datasets.effects import Effects
from stategrade.integrations.thinkingbox.datasets.formats import Tags
from stategrade.integrations.thinkingbox.messages import MessageT, TestResult, Text, ToolResponse, list_calls
from stategrade.integrations.thinkingbox.results.result import FINISH_REASONS, Result, TokenUsage
from stategrade.models.prices import calculate_cost_by_name
from stategrade.results.exchange.entries import (
    ConversationBuilder,
    Entry,
    ForeignModel,
    convert_token_counts,
    diagnose_imported,
    reject_misspelt_keys,
    validate_record,
)
from stategrade.results.exchange.export import OWN_FORMAT
from stategrade.results.exchange.formats import Importer
from stategrade.results.exchange.json_lines import NO_CAUSE, parse_export_record
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.sandbox.tools.python import reports_error

logger = logging.getLogger(__name__)

_DIFFERENCE = re.compile(
    r"^\d+\. Path: (?P<table>[^\[.\n]+)(\[\d+\])?(?P<field>\.[^\[.\n]+)?.*\n"
    r" +Type: (?P<type>.*)(\n +Result: +(?P<result>.*)\n +Golden: +(?P<golden>.*))?",
    re.MULTILINE,
)
FORMAT = "thinkingbox"
_ENDINGS: dict[str, Ending | None] = {reason: ending for ending, reason in reversed(FINISH_REASONS.items())}
_ERROR = re.compile(r"Error\b")


@dataclass(frozen=True, slots=True)
class _ModelNames:
    """This class names the models of a run. Only the metadata file beside the results has them."""

    agent: str | None = None
    user: str | None = None
    judge: str | None = None
    anthropic: bool = False  # whether the agent's input count excludes cached tokens, as Anthropic's does


class _CallOutcome(ForeignModel):
    """This class describes what `stategrade export` adds to the metadata of a tool response."""

    error: bool
    by_user: bool = False
    changes: list[Change] | None = None


def read_entries(path: Path, records: Iterable[JsonRecord]) -> Iterator[Entry]:
    """Yield an entry for each result. Restore the original attempt where `stategrade export` wrote the result."""
    models, run = _read_model_names(path), None
    for place, value in records:
        reject_misspelt_keys(Result, value, place)
        # ThinkingBox requires the messages, but a verdict can be imported without them.
        result = validate_record(Result, {"messages": [], **value} if isinstance(value, dict) else value, place)
        conversation, metadata = _build_conversation(result.messages, place), result.metadata
        attempt = _build_attempt(result, conversation, models, place)
        if metadata.stategrade is not None:
            entry = parse_export_record(metadata.stategrade, place)
            if entry.attempt.status == attempt.status:  # otherwise ThinkingBox has graded it again since the export
                attempt = replace(entry.attempt, task=attempt.task, number=attempt.number, events=attempt.events)
            entry = replace(entry, task=replace(entry.task, id=attempt.task), attempt=attempt)
        else:
            run = run or _build_run_info(result, models)
            entry = Entry(place, run, _build_task_info(result), attempt)
        yield replace(
            entry, numbered=metadata.repetition is not None, system=conversation.system, fingerprint=digest(value)
        )


def _read_model_names(results: Path) -> _ModelNames:
    """Read the model names from the metadata file beside the results.

    That file also holds API keys, so nothing else is taken from it, not even for an error message.
    """
    path = results.with_name(f"{results.stem}_run_metadata.yaml")
    if not path.is_file():
        return _ModelNames()
    try:
        setup = _get_nested(YamlDocument(path).data, "setup_config")
    except BadInput:
        logger.warning("%s: cannot be read as YAML, so the models are unknown", path)
        return _ModelNames()
    agent = _get_nested(setup, "orchestrator", "agent_model") or _get_nested(setup, "agent_model")
    names = (
        _get_nested(model, "deployment")
        for model in (agent, _get_nested(setup, "user_model"), _get_nested(setup, "judge_model"))
    )
    agent_name, user, judge = (str(name) if isinstance(name, str) else None for name in names)
    return _ModelNames(agent_name, user, judge, anthropic=_get_nested(agent, "type") == "anthropic")


def _get_nested(value: Any, *keys: str) -> Any:
    """Return the value under nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _build_run_info(first: Result, models: _ModelNames) -> RunInfo:
    suite = BENCHMARK if _scenario_name(first) in DOMAINS else "ThinkingBox"
    if first.finish_reason == "skipped":
        return RunInfo(suite, "no agent (--skip-agent)", scripted=True, imported_from=FORMAT)
    return RunInfo(suite, models.agent or "", user=models.user, judge=models.judge, imported_from=FORMAT)


def _build_task_info(result: Result) -> TaskInfo:
    tags, scenario, repetition = result.test_tags or Tags(), _scenario_name(result), result.metadata.repetition
    kinds = [*(("category", name) for name in tags.category), ("domain", tags.domain), ("eval", tags.eval_type)]
    return TaskInfo(
        result.uid,
        planned=0 if repetition is None else repetition + 1,
        domain=tags.domain or DOMAINS.get(scenario or "", scenario),
        tags=(*tags.labels, *(f"{kind}:{name}" for kind, name in kinds if name)),
    )


def _scenario_name(result: Result) -> str | None:
    return None if result.metadata.scenario is None else str(result.metadata.scenario)


def _build_conversation(messages: Sequence[MessageT], place: str) -> ConversationBuilder:
    conversation = ConversationBuilder()
    for position, message in enumerate(messages):
        if isinstance(message, Text):
            if message.tag == "think":
                conversation.events.append(Note("reasoning", message.content))
            elif not message.metadata.get("is_dummy"):
                conversation.say(message.role, message.content, direct=message.tag == "direct")
        elif not isinstance(message, ToolResponse):
            for call in list_calls(message):
                conversation.call(call.id, call.name, call.arguments, refused=bool(call.metadata.get("error")))
        elif (exported := message.metadata.get(OWN_FORMAT)) is not None:
            outcome = validate_record(_CallOutcome, exported, f"{place}: messages.{position}.metadata.{OWN_FORMAT}")
            conversation.answer(message.id, message.content, outcome.error, outcome.changes, outcome.by_user)
        else:
            is_error = bool(_ERROR.match(message.content)) or reports_error(message.content, "error")
            conversation.answer(message.id, message.content, is_error)
    return conversation


def _build_attempt(result: Result, conversation: ConversationBuilder, models: _ModelNames, place: str) -> Attempt:
    metadata, test, error = result.metadata, result.test_result, _find_failure(result)

    attempt = Attempt(
        result.uid,
        metadata.repetition or 0,
        result.status,
        error=error,
        events=conversation.events,
        usage=[_convert_usage(usage, models) for usage in result.usage or ()],
        seconds=metadata.time_agent_user_loop or metadata.execution_time,
    )
    if error or not test:
        return attempt
    check = Check("test", result.uid.rpartition(":")[2], test.result, _describe_test(test))
    partial_reward = test.reward if test.result and test.reward != 1 else None
    attempt = replace(attempt, checks=[check], ending=_ENDINGS.get(result.finish_reason), reward=partial_reward)
    reported = validate_record(
        dict[str, Any], (result.test_context or {}).get("effects", {}), f"{place}: test_context.effects"
    )
    states = [effects for effects in reported.values() if isinstance(effects, dict) and "result_db_state" in effects]
    changes_known = bool(states) and all("initial_db_state" in effects for effects in states)
    if changes_known:
        attempt = _add_effects(attempt, reported)
    if not attempt.findings:
        attempt = replace(attempt, checks=[check, *_parse_differences(check.detail)])
    state_matched = bool(states) and all(effects.get("diff") == [] for effects in states)
    state_wrong = False if state_matched or "judge." in test.line_content else None
    return diagnose_imported(attempt, changes_known=changes_known, state_wrong=state_wrong)


def _add_effects(attempt: Attempt, reported: Mapping[str, Any]) -> Attempt:
    """Return the attempt with the changes and findings that the servers' effects show."""
    changes, findings, only_ids = [], [], []
    for server, state in reported.items():
        effects, prefix = Effects(state, {}), f"{server}." if len(reported) > 1 else ""
        changes += [replace(change, table=prefix + change.table) for change in effects.changes()]
        found, ids_alone = effects.findings() if attempt.status == "failed" else ([], False)
        findings += [replace(finding, table=prefix + finding.table) for finding in found]
        only_ids += [ids_alone] if found else []
    return replace(attempt, changes=changes, findings=findings, only_generated_ids=bool(only_ids) and all(only_ids))


def _describe_test(test: TestResult) -> str:
    """Return the assertion's message, which on the benchmark lists the differences, and the judge's answers."""
    message = test.tb.partition("AssertionError")[2].removeprefix(":") if "AssertionError" in test.tb else test.tb
    judged = test.metadata.get("judge_motivation")
    answers = [item for item in judged if isinstance(item, dict)] if isinstance(judged, list) else []
    lines = [f"{'Yes' if item.get('answer') else 'No'}: {item.get('question')}" for item in answers]
    return "\n".join([message.strip() or test.line_content.strip(), *lines]).strip()


def _parse_differences(message: str) -> list[Check]:
    """Parse the differences that a benchmark test lists in its message, for results that hold no states.

    They become checks, not findings: without the initial state, a wrong value cannot be told from a missing change.
    There is one check for each column that differs. A table with the wrong number of rows gets only one, because its
    rows have shifted.
    """
    differences = list(_DIFFERENCE.finditer(message))
    resized = {found["table"] for found in differences if found["type"] == "length mismatch" and not found["field"]}
    details: dict[str, str] = {}
    for found in differences:
        if found["table"] in resized and found["field"]:
            continue
        name = found["table"] + found["field"] if found["field"] else f"rows of {found['table']}"
        # For the other types of difference, the message shows type names and not values.
        has_values = found["type"] in ("value mismatch", "length mismatch") and found["result"]
        details.setdefault(name, f"{found['result']}, not {found['golden']}" if has_values else found["type"])
    return [Check("check", name, False, detail) for name, detail in details.items()]


def _find_failure(result: Result) -> SystemFailure | None:
    """Return a result's system error, if any. ThinkingBox names no party, so infer it from where the error arose."""
    test, error = result.test_result, result.metadata.error
    if result.is_system_error:
        stated = error if isinstance(error, dict) else {"message": error}
        message = str(stated.get("message") or stated.get("type") or NO_CAUSE)
        in_servers = "mcp_proxy_client" in str(stated.get("tb"))
        if "user LLM" in message:
            return SystemFailure("user", message)
        return SystemFailure("sandbox" if in_servers else "provider", message)
    if test is None:
        return SystemFailure("task", "the test was not run")
    if test.is_system_error:
        cause = test.tb.strip().rpartition("\n")[2] or NO_CAUSE
        return SystemFailure("judge" if "judge." in test.line_content else "task", f"the test crashed: {cause}")
    return None


def _convert_usage(usage: TokenUsage, models: _ModelNames) -> Usage:
    tokens = convert_token_counts(
        usage.input_tokens,
        usage.cached_tokens,
        usage.output_tokens,
        usage.reasoning_tokens,
        cached_apart=models.anthropic,
    )
    return Usage("agent", tokens, calculate_cost_by_name(models.agent, tokens))


def _is_result(record: dict[str, Any]) -> bool:
    return "uid" in record and bool(record.keys() & {"messages", "test_result", "is_system_error"})


IMPORTER = Importer("ThinkingBox", _is_result, read_entries)
