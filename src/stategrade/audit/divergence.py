"""Find where two plays of the same steps differ: in a result, in the records or in the verdict."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stategrade.audit.defects import Severity
from stategrade.audit.plays import AuditedTask, Play, describe_step
from stategrade.audit.stamps import find_stamps
from stategrade.audit.states import StateComparer, list_fields
from stategrade.core.formatting import format_names
from stategrade.core.labels import LONG_ID
from stategrade.core.task import Step
from stategrade.suites.required.varying import Column

INSTANT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?")

_RANDOM = re.compile(r"\d[A-Za-z].*\d[A-Za-z].*\d")  # a time has fewer letters among its digits


@dataclass(frozen=True, slots=True)
class Divergence:
    """This is one difference between two plays."""

    position: int | None  # of the call that differs; None if only the end differs
    what: str
    severity: Severity
    only_in_times: bool = False  # the plays differ only in times of day

    def describe(self, steps: list[Step]) -> str:
        return f"{'the task' if self.position is None else describe_step(steps, self.position)} {self.what}"


def find_harmless_stamps(audited: AuditedTask, first: Play, second: Play) -> set[Column]:
    """Return the columns whose times have moved with a clock between two plays, and which no verdict depends on."""
    starts = filter(None, (first.started, audited.audit_info.now))
    shifts = [0, second.uptime - first.uptime, *((second.started - start).total_seconds() for start in starts)]
    stamps = find_stamps(first.changes, second.changes, shifts)
    return stamps if first.is_probe else stamps & audited.columns_free_to_move


def find_divergences(audited: AuditedTask, first: Play, second: Play) -> Iterator[Divergence]:
    """Yield each call that differs, up to the first that writes differently. Later ones may follow from that."""
    comparer = audited.comparer.ignore(find_harmless_stamps(audited, first, second))
    same_records = not (first.finished and second.finished and comparer.differences(first.changes, second.changes))
    found = False
    for position, one in first.calls.items():
        if (other := second.calls.get(position)) is None:
            return
        if one.error != other.error:
            found = True
            yield Divergence(position, "succeeds" if one.error else "fails", "warning" if same_records else "error")
            if one.changes or other.changes:
                return
        elif not same_records and (differences := comparer.differences(one.changes or [], other.changes or [])):
            only_in_times = all(
                isinstance(f.actual, str) and INSTANT.match(f.actual) and ":" in f.actual for f in differences
            )
            yield Divergence(
                position, f"writes something else to {format_names(list_fields(differences))}", "error", only_in_times
            )
            return
        elif one.result != other.result:
            answers = [
                str(strip_ungraded_values(comparer, play, call.result))
                for play, call in ((first, one), (second, other))
            ]
            if answers[0] != answers[1]:
                found = True
                only_in_times = len({INSTANT.sub(lambda time: time[0][:10], answer) for answer in answers}) == 1
                yield Divergence(position, "gives another answer", "warning", only_in_times)
    if not found and (not same_records or _have_other_verdicts(audited, first, second)):
        yield Divergence(None, "gets another verdict" if same_records else "ends with other records", "error")


def _have_other_verdicts(audited: AuditedTask, first: Play, second: Play) -> bool:
    """Return whether two plays that leave the same records are graded differently."""
    if first.verdict is None or second.verdict is None or first.passed == second.passed:
        return False
    failed = second.verdict if first.passed else first.verdict
    # Grading allows for the clocks of a run, and not for one that an audit has moved.
    is_due_to_stamps = audited.audit_info.clock_columns and failed.findings
    return not (is_due_to_stamps and all(check.passed for check in failed.checks))


def strip_ungraded_values(comparer: StateComparer, play: Play, result: str) -> Any:
    """Return a tool's result without random ids, and what this play wrote to ignored fields and generated keys."""
    result = LONG_ID.sub(lambda found: "" if _RANDOM.search(found[0]) else found[0], result)  # such as a session's
    written = list(comparer.find_ungraded_values(c for call in play.calls.values() for c in call.changes or ()))
    names = {name for name, _ in written}
    values = {str(value) for _, value in written if len(str(value)) >= 8}
    times = {time[:10] + gap + time[11:] for value in values for time in INSTANT.findall(value) for gap in "T "}
    texts = sorted(values | times, key=len, reverse=True)

    def strip(value: Any) -> Any:
        if isinstance(value, dict):
            return {strip(key): strip(item) for key, item in value.items() if key not in names}
        if isinstance(value, list):
            return list(map(strip, value))
        for text in texts:
            value = str(value).replace(text, "") if text in str(value) else value
        return value

    with suppress(ValueError, RecursionError):
        return strip(json.loads(result))
    return strip(result)
