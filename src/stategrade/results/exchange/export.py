"""A run's attempts for other programs. docs/import-export.md describes the lines."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from stategrade.core.attempt import Attempt
from stategrade.core.events import Call, Event, Message
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo

OWN_FORMAT = "stategrade"
# The suite's place and what a resume compares mean nothing away from the run file.
_NOT_EXPORTED = ("source", "identity", "agent_inputs", "suite_inputs", "utc_offset")
RUN_KEYS = tuple(field.name for field in fields(RunInfo) if field.name not in _NOT_EXPORTED)
TASK_KEYS = tuple(field.name for field in fields(TaskInfo) if field.name not in ("id", "system", "start"))
ATTEMPT_KEYS = tuple(field.name for field in fields(Attempt) if field.name not in ("task", "number", "events"))


def jsonl_lines(run: RunReader) -> Iterator[str]:
    return (json.dumps(record) + "\n" for _, record in records(run))


def records(run: RunReader, *, transcripts: bool = True) -> Iterator[tuple[Attempt, dict[str, Any]]]:
    """The first also lists the tasks that have no attempt, so that an unfinished run does not come back whole."""
    info, prompts, tasks = run.info(), run.prompts(), run.tasks()
    attempted = {task for task, _ in run.statuses()}
    unattempted = [{"task": task.id, **_values(task, TASK_KEYS)} for task in tasks if task.id not in attempted]
    for task in tasks:
        for attempt in run.attempts(task.id, transcripts=transcripts):
            record = attempt_record(attempt, task, info, prompts)
            if unattempted:
                record["unattempted"], unattempted = unattempted, []
            yield attempt, record


def attempt_record(attempt: Attempt, task: TaskInfo, info: RunInfo, prompts: Mapping[str, str]) -> dict[str, Any]:
    verdict = verdict_record(attempt)
    return {
        "task": attempt.task,
        "attempt": attempt.number,
        **verdict,
        "cost_usd": attempt.cost_usd,
        **_values(task, TASK_KEYS),
        **_values(info, RUN_KEYS),
        **_values(attempt, [key for key in ATTEMPT_KEYS if key not in verdict]),
        "system": [prompts[digest] for digest in task.system],
        "messages": list(chat_messages(attempt.events)),
    }


def _values(record: Attempt | TaskInfo | RunInfo, keys: Sequence[str]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return asdict(value) if hasattr(value, "__dataclass_fields__") else value

    return {key: plain(getattr(record, key)) for key in keys}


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
        noted: dict[str, Any] = {"notes": notes} if notes else {}
        notes = []
        if isinstance(event, Message):
            said = {"role": "user" if event.role == "user" else "assistant", "content": event.text}
            messages.append({**said, **({"direct": True} if event.direct else {}), **noted})
            continue
        call_id, calls = f"call_{calls}", calls + 1
        function = {"name": event.tool, "arguments": json.dumps(event.arguments, ensure_ascii=False)}
        call = {"id": call_id, "type": "function", "function": function}
        changes = None if event.changes is None else [asdict(change) for change in event.changes]
        role, whose = ("user", {"by_user": True}) if event.by_user else ("assistant", {})
        reply = {"joined": event.joined, "unrun": [asdict(sent) for sent in event.unrun or ()]}
        noted |= {key: value for key, value in reply.items() if value}
        messages.append({"role": role, "content": "", "tool_calls": [call], **whose, **noted})
        outcome = {"content": event.result, "error": event.error, "changes": changes}
        messages.append({"role": "tool", "tool_call_id": call_id, **outcome, **whose})
    if notes and messages:
        messages[-1]["notes_after"] = notes
    return iter(messages)


# MERGED: A run's verdicts as a table for a spreadsheet.
COLUMNS = (
    *("task", "attempt", "passed", "status", "domain", "cost_usd", "seconds", "signature", "blame"),
    *("error_party", "error", "tags", "planned"),
    *("suite", "agent", "scripted", "user", "judge", "state_only", "stop_at_first_failure", "conditions"),
    "unattempted",
)
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # they would drive a terminal


def csv_lines(run: RunReader) -> Iterator[str]:
    yield _line(COLUMNS)
    for attempt, record in records(run, transcripts=False):
        record |= {
            "passed": None if attempt.status == "error" else attempt.status == "passed",
            "error_party": attempt.error and attempt.error.party,
            "error": attempt.error and attempt.error.message,
        }
        yield _line(_cell(record.get(column)) for column in COLUMNS)


def needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run it or an import would trim it.

    Text that only looks as if it had been given an apostrophe gets one too, so that taking one off is always right.
    """
    bare = text.lstrip("'")
    return bare.startswith(("=", "+", "-", "@")) or bare != bare.strip()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], value)
        return f"'{text}" if needs_apostrophe(text) else text
    text = "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    return _CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _line(cells: Iterable[str]) -> str:
    # The writer quotes a carriage return only when it is a part of its own line ending.
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
