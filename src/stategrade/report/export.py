"""A run's attempts for other programs."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Event, Message
from stategrade.store.reader import RunReader
from stategrade.store.records import RunInfo, TaskInfo


def jsonl_lines(run: RunReader) -> Iterator[str]:
    info, prompts = run.info(), run.prompts()
    for task in run.tasks():
        for attempt in run.attempts(task.id):
            yield json.dumps(attempt_record(attempt, task, info, prompts)) + "\n"


def attempt_record(attempt: Attempt, task: TaskInfo, info: RunInfo, prompts: Mapping[str, str]) -> dict[str, Any]:
    return {
        "task": attempt.task,
        "attempt": attempt.number,
        **verdict_record(attempt),
        "cost_usd": attempt.cost_usd,
        "seconds": attempt.seconds,
        "usage": [asdict(usage) for usage in attempt.usage],
        "suite": info.suite,
        "domain": task.domain,
        "tags": task.tags,
        "agent": info.agent,
        "scripted": info.scripted,
        "state_only": info.state_only,
        "system": [prompts[digest] for digest in task.system],
        "messages": list(chat_messages(attempt.events)),
        "changes": [asdict(change) for change in attempt.changes],
    }


def verdict_record(attempt: Attempt) -> dict[str, Any]:
    return {
        "status": attempt.status,
        "blame": attempt.blame,
        "signature": attempt.signature,
        "findings": [asdict(finding) for finding in attempt.findings],
        "checks": [asdict(check) for check in attempt.checks],
        "only_generated_ids": attempt.only_generated_ids,
        "error": asdict(attempt.error) if attempt.error else None,
        "ending": attempt.ending,
    }


def chat_messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """In the shape of chat completions. A note rides on the message that follows it, or else on the last."""
    messages: list[dict[str, Any]] = []
    notes: list[dict[str, str]] = []
    calls = 0
    for event in events:
        if not isinstance(event, Message | Call):
            notes.append({"kind": event.kind, "text": event.text})
            continue
        noted, notes = {"notes": notes} if notes else {}, []
        if isinstance(event, Message):
            messages.append({"role": "user" if event.role == "user" else "assistant", "content": event.text, **noted})
            continue
        call_id, calls = f"call_{calls}", calls + 1
        function = {"name": event.tool, "arguments": json.dumps(event.arguments, ensure_ascii=False)}
        call = {"id": call_id, "type": "function", "function": function}
        changes = None if event.changes is None else [asdict(change) for change in event.changes]
        messages.append({"role": "assistant", "content": "", "tool_calls": [call], **noted})
        messages.append(
            {"role": "tool", "tool_call_id": call_id, "content": event.result, "error": event.error, "changes": changes}
        )
    if notes and messages:
        messages[-1]["notes_after"] = notes
    return iter(messages)
