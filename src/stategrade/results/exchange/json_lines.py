"""Import the JSON Lines that `stategrade export` writes. A line may omit most of its keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, get_args

from stategrade.core.attempt import Attempt, Status, SystemFailure
from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import JsonRecord
from stategrade.results.exchange.entries import (
    Amount,
    ChatMessage,
    Count,
    Entry,
    ForeignModel,
    Id,
    apply_total_cost,
    check_names,
    diagnose_imported,
    read_chat,
    validate_record,
)
from stategrade.results.exchange.export import ATTEMPT_KEYS, OWN_FORMAT, RUN_KEYS, TASK_KEYS
from stategrade.results.store.records import RunInfo, TaskInfo

NO_CAUSE = "the imported file gives no cause"


class _Task(ForeignModel):
    task: Id
    planned: Count | None = None


class _Line(_Task):
    attempt: Count | None = None
    passed: bool | None = None
    cost_usd: Amount | None = None
    seconds: Amount | None = None
    system: Sequence[str] = ()
    messages: Sequence[ChatMessage] = ()
    findings: Sequence[dict[str, Any]] = ()
    unattempted: Sequence[dict[str, Any]] = ()


_KEYS = (*_Line.model_fields, *RUN_KEYS, *TASK_KEYS, *ATTEMPT_KEYS)
_FINDING_DEFAULTS: dict[str, Any] = {"field": None, "expected": None, "actual": None, "key": {}}


def read_entries(records: Iterable[JsonRecord]) -> Iterator[Entry]:
    checked: set[str] = set(_KEYS)
    for place, value in records:
        record = validate_record(dict[str, Any], value, place)
        check_names("key", [key for key in record if key in _KEYS or key not in checked], _KEYS, place)
        checked.update(record)
        yield parse_export_record(record, place)


def parse_export_record(record: Mapping[str, Any], place: str, source: str = OWN_FORMAT) -> Entry:
    """Convert one export record to an entry. `source` names the format, unless the record names one."""
    given = {key: value for key, value in record.items() if value is not None}
    line = validate_record(_Line, given, place)
    conversation = read_chat(line.messages)
    values = {
        **({} if line.passed is None else {"status": "passed" if line.passed else "failed"}),
        **_select_keys(given, ATTEMPT_KEYS),
        "task": line.task,
        "number": line.attempt or 0,
        "findings": [_FINDING_DEFAULTS | finding for finding in line.findings],
    }
    if (status := str(values.get("status")).lower()) in get_args(Status):
        values["status"] = status
    if isinstance(values.get("error"), str):
        values["error"] = {"party": "provider", "message": values["error"]}
    attempt = validate_record(Attempt, values, place)
    if line.passed not in (None, attempt.status == "passed"):
        raise BadInput(f"{place}: passed is {str(line.passed).lower()}, but status is {attempt.status!r}")
    attempt = replace(
        attempt,
        events=conversation.events,
        usage=apply_total_cost(attempt.usage, "agent", line.cost_usd),
        error=(attempt.error or SystemFailure("provider", NO_CAUSE)) if attempt.status == "error" else None,
    )
    if "appearance" not in record:
        diagnosed = diagnose_imported(
            attempt, changes_known="changes" in given, state_wrong=bool(attempt.findings) or None
        )
        attempt = replace(diagnosed, signature=attempt.signature or diagnosed.signature)
    # An export keeps the original `imported_from`, which is null for a run that stategrade made.
    run = {
        "suite": "",
        "agent": "",
        "imported_from": record.get("imported_from", source),
        **_select_keys(given, RUN_KEYS),
    }
    return Entry(
        place,
        validate_record(RunInfo, run, place),
        _parse_task(given, place),
        attempt,
        numbered=line.attempt is not None,
        system=[*line.system, *conversation.system],
        unattempted=[_parse_task(task, place) for task in line.unattempted],
    )


def _parse_task(record: Mapping[str, Any], place: str) -> TaskInfo:
    task = validate_record(_Task, record, place)
    return validate_record(
        TaskInfo, {**_select_keys(record, TASK_KEYS), "id": task.task, "planned": task.planned or 0}, place
    )


def _select_keys(record: Mapping[str, Any], keys: Sequence[str]) -> dict[str, Any]:
    return {key: record[key] for key in keys if key in record}
