"""Export a run's attempts as ThinkingBox results."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Event
from stategrade.integrations.thinkingbox.conversation import build_conversation
from stategrade.integrations.thinkingbox.datasets.formats import Tags
from stategrade.integrations.thinkingbox.messages import MessageT, TestResult, Text, ToolResponse
from stategrade.integrations.thinkingbox.results.result import FINISH_REASONS, Result, agent_usage, dump_result
from stategrade.results.exchange.export import OWN_FORMAT, iter_export_records
from stategrade.results.report.wording import format_finding
from stategrade.results.store.reader import RunReader


def export_thinkingbox_lines(run: RunReader) -> Iterator[str]:
    """Yield one line of JSON for each attempt of a run."""
    for attempt, record in iter_export_records(run):
        line = json.dumps(_export_attempt(attempt, record))
        if "\\ud" in line:  # ThinkingBox refuses unpaired Unicode surrogates, which models sometimes write
            valid = json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace")
            line = json.dumps(json.loads(valid))
        yield line + "\n"


def _export_attempt(attempt: Attempt, record: dict[str, Any]) -> dict[str, Any]:
    """Build one result. What ThinkingBox has no field for goes in `metadata`, where `import` finds it again."""
    metadata = {
        "scenario": record["domain"] or record["suite"],
        "agent": f"{record['agent']} (scripted)" if record["scripted"] else record["agent"],
        "repetition": attempt.number,
        OWN_FORMAT: {key: value for key, value in record.items() if key not in ("system", "messages")},
    }
    if attempt.seconds is not None:
        metadata["execution_time"] = attempt.seconds
    system = [Text(role="system", content=prompt) for prompt in record["system"]]
    result = Result(
        uid=attempt.task,
        messages=[*system, *_export_events(attempt.events)],
        test_result=None if attempt.status == "error" else _export_verdict(attempt),
        # ThinkingBox accepts a `domain` or `category` only from a list that each installation defines.
        test_tags=Tags(labels=record["tags"]),
        usage=agent_usage(attempt) or None,
        is_system_error=attempt.status == "error",
        finish_reason=FINISH_REASONS.get(attempt.ending, "done"),
    )
    return dump_result(result, metadata, attempt.error)


def _export_verdict(attempt: Attempt) -> TestResult:
    passed = attempt.status == "passed"
    causes = [format_finding(finding) for finding in attempt.findings]
    causes += [f"{check.name}: {check.detail}".removesuffix(": ") for check in attempt.checks if not check.passed]
    reward = float(passed) if attempt.reward is None else attempt.reward
    # Not validated: an imported attempt may have any reward, and that must not stop the export.
    return TestResult.model_construct(result=passed, reward=reward, tb="\n".join(causes))


def _export_events(events: Sequence[Event]) -> list[MessageT]:
    """Return the messages, with each call's outcome in the metadata of its response.

    Every call is written alone, and is followed by its response, so that `import` gives back the same calls.
    """
    ungrouped = [replace(event, joined=False, unrun=None) if isinstance(event, Call) else event for event in events]
    messages = build_conversation((), (), ungrouped, frozenset()).messages
    responses = (message for message in messages if isinstance(message, ToolResponse))
    for call, response in zip((event for event in events if isinstance(event, Call)), responses, strict=True):
        changes = None if call.changes is None else [asdict(change) for change in call.changes]
        outcome: dict[str, Any] = {"error": call.error, "changes": changes}
        if call.by_user:
            outcome["by_user"] = True
        response.metadata[OWN_FORMAT] = outcome
    return messages
