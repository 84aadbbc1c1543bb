"""Export a run's attempts as JSON Lines or CSV. docs/import-export.md describes the fields."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from stategrade.core.attempt import Attempt, Check
from stategrade.core.events import Call, Event, Message
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo

OWN_FORMAT = "stategrade"
# The suite's path, and the values that a resume compares, are useless outside the run file.
_NOT_EXPORTED = ("source", "identity", "agent_inputs", "suite_inputs", "utc_offset")
RUN_KEYS = tuple(field.name for field in fields(RunInfo) if field.name not in _NOT_EXPORTED)
TASK_KEYS = tuple(field.name for field in fields(TaskInfo) if field.name not in ("id", "system", "start"))
ATTEMPT_KEYS = tuple(field.name for field in fields(Attempt) if field.name not in ("task", "number", "events"))


CSV_COLUMNS = (
    *("task", "attempt", "passed", "status", "domain", "cost_usd", "seconds", "signature", "blame"),
    *("error_party", "error", "tags", "planned"),
    *("suite", "agent", "scripted", "user", "judge", "state_only", "stop_at_first_failure", "conditions"),
    "unattempted",
)
# These are escaped, because a terminal would obey them.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def export_jsonl(run: RunReader) -> Iterator[str]:
    return (json.dumps(record) + "\n" for _, record in iter_export_records(run))


def export_csv(run: RunReader) -> Iterator[str]:
    yield _format_csv_line(CSV_COLUMNS)
    for attempt, record in iter_export_records(run, transcripts=False):
        record |= {
            "passed": None if attempt.status == "error" else attempt.status == "passed",
            "error_party": attempt.error and attempt.error.party,
            "error": attempt.error and attempt.error.message,
        }
        yield _format_csv_line(_format_cell(record.get(column)) for column in CSV_COLUMNS)


def iter_export_records(run: RunReader, *, transcripts: bool = True) -> Iterator[tuple[Attempt, dict[str, Any]]]:
    """Yield each attempt with its export record.

    The first record also lists the tasks that have no attempt, so that an unfinished run is not imported as complete.
    """
    info, prompts, tasks = run.info(), run.prompts(), run.tasks()
    attempted = {task for task, _ in run.statuses()}
    unattempted = [{"task": task.id, **_select_fields(task, TASK_KEYS)} for task in tasks if task.id not in attempted]
    for task in tasks:
        for attempt in run.attempts(task.id, transcripts=transcripts):
            record = _build_attempt_record(attempt, task, info, prompts)
            if unattempted:
                record["unattempted"], unattempted = unattempted, []
            yield attempt, record


def _build_attempt_record(
    attempt: Attempt, task: TaskInfo, info: RunInfo, prompts: Mapping[str, str]
) -> dict[str, Any]:
    verdict = build_verdict_record(attempt)
    return {
        "task": attempt.task,
        "attempt": attempt.number,
        **verdict,
        "cost_usd": attempt.cost_usd,
        **_select_fields(task, TASK_KEYS),
        **_select_fields(info, RUN_KEYS),
        **_select_fields(attempt, [key for key in ATTEMPT_KEYS if key not in (*verdict, "details")]),
        "system": [prompts[digest] for digest in task.system],
        "messages": _convert_events(attempt.events),
    }


def _select_fields(record: Attempt | TaskInfo | RunInfo, keys: Sequence[str]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return asdict(value) if hasattr(value, "__dataclass_fields__") else value

    return {key: plain(getattr(record, key)) for key in keys}


def build_verdict_record(attempt: Attempt) -> dict[str, Any]:
    return {
        "status": attempt.status,
        "blame": attempt.blame,
        "signature": attempt.signature,
        "findings": [asdict(finding) for finding in attempt.findings],
        "checks": [_convert_check(check) for check in attempt.checks],
        "only_generated_ids": attempt.only_generated_ids,
        "error": asdict(attempt.error) if attempt.error else None,
        "ending": attempt.ending,
        **_drop_empty(details=attempt.details),
    }


def _convert_check(check: Check) -> dict[str, Any]:
    """Convert a check, with the fields of rules only where they say something."""
    unset = {"severity": "normal", "event": None}.items()
    return dict(item for item in asdict(check).items() if item not in unset)


def _convert_events(events: Sequence[Event]) -> list[dict[str, Any]]:
    """Convert events to Chat Completions messages. A note is attached to the next message, or else to the last."""
    messages: list[dict[str, Any]] = []
    notes: list[dict[str, str]] = []
    calls = 0
    for event in events:
        if not isinstance(event, Message | Call):
            notes.append({"kind": event.kind, "text": event.text})
            continue
        if isinstance(event, Message):
            role = "user" if event.role == "user" else "assistant"
            messages.append({"role": role, "content": event.text, **_drop_empty(direct=event.direct, notes=notes)})
        else:
            messages += _convert_call(event, f"call_{calls}", notes)
            calls += 1
        notes = []
    if notes and messages:
        messages[-1]["notes_after"] = notes
    return messages


def _convert_call(call: Call, call_id: str, notes: list[dict[str, str]]) -> list[dict[str, Any]]:
    """Return the message that makes a tool call, and the message with its result."""
    function = {"name": call.tool, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    unrun = [asdict(sent) for sent in call.unrun or ()]
    request = {
        "role": "user" if call.by_user else "assistant",
        "content": "",
        "tool_calls": [{"id": call_id, "type": "function", "function": function}],
        **_drop_empty(by_user=call.by_user, notes=notes, joined=call.joined, unrun=unrun),
    }
    result = {
        "role": "tool",
        "tool_call_id": call_id,
        "content": call.result,
        "error": call.error,
        "changes": None if call.changes is None else [asdict(change) for change in call.changes],
        **_drop_empty(by_user=call.by_user),
    }
    return [request, result]


def _drop_empty(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def needs_apostrophe(text: str) -> bool:
    """Return whether a spreadsheet would run the text as a formula, or an import would strip its spaces.

    Text that only looks as if it had been protected gets an apostrophe too, so that removing one is always right.
    """
    bare = text.lstrip("'")
    return bare.startswith(("=", "+", "-", "@")) or bare != bare.strip()


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], value)
        return f"'{text}" if needs_apostrophe(text) else text
    text = "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    return _CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _format_csv_line(cells: Iterable[str]) -> str:
    # The writer quotes a carriage return only when it is a part of its own line ending.
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
