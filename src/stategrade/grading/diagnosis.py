"""Why an attempt failed: the call to blame, and the failure's signature. docs/grading.md defines both."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from stategrade.core.attempt import Appearance, Finding, Signature, Transcript
from stategrade.core.changes import Change, Row
from stategrade.core.events import CUT_SHORT, NO_SUCH_TOOL, Call, Note, calls_in, last_reply
from stategrade.core.io.text import parse_json
from stategrade.core.sentences import requests_in, sentences_in
from stategrade.core.task import Step, ToolStep

_LONGEST_WARNING = 160


def blame(calls: Sequence[Call], findings: Sequence[Finding]) -> int | None:
    """The number of the call that brought in the first lasting wrong or extra change."""
    return min((author for author in blame_each(calls, findings) if author is not None), default=None)


def blame_each(calls: Sequence[Call], findings: Sequence[Finding]) -> Iterator[int | None]:
    """Yield the number of the call behind each finding, or None for one that no call is behind."""
    repeats: dict[str, int] = {}
    history = _History(calls)
    for finding in findings:
        writes = [] if finding.kind == "missing" else history.writes_behind(finding)
        # Equal rows of a table with no key give equal findings, each with a write of its own.
        earlier = repeats[repr(finding)] = repeats.get(repr(finding), 0) + 1
        yield writes[-min(earlier, len(writes))] if writes else None


class _History:
    """The calls' changes by their rows' keys, since one call may have changed every row of a table."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._changes = [(number, change) for number, call in enumerate(calls) for change in call.changes or ()]
        self._by_key: dict[Hashable, dict[Hashable, list[tuple[int, Change]]]] = {}
        self._writes: dict[Hashable, list[int]] = {}

    def writes_behind(self, finding: Finding) -> list[int]:
        """The number of the call of each."""
        deleted = finding.field is None and finding.actual is None
        if (asked := (finding.table, repr(finding.key), finding.field, deleted)) not in self._writes:
            near = self._indexed(finding.table, tuple(finding.key), deleted).get(_hashed(finding.key, finding.key), ())
            self._writes[asked] = [number for number, change in near if _causes(change, finding)]
        return self._writes[asked]

    def _indexed(self, table: str, columns: tuple[str, ...], deleted: bool) -> dict[Hashable, list[tuple[int, Change]]]:
        if (table, columns, deleted) not in self._by_key:
            index = self._by_key[table, columns, deleted] = {}
            for number, change in self._changes:
                if change.table == table and (row := change.before if deleted else change.after) is not None:
                    index.setdefault(_hashed(row, columns), []).append((number, change))
        return self._by_key[table, columns, deleted]


def _hashed(row: Row, columns: Iterable[str]) -> Hashable:
    """Equal for equal values, and at times for others."""
    return tuple(None if isinstance(value, list | dict) else value for value in map(row.get, columns))


def _causes(change: Change, finding: Finding) -> bool:
    deleted = finding.field is None and finding.actual is None
    row = change.before if deleted else change.after
    if change.table != finding.table or row is None or any(row.get(c) != value for c, value in finding.key.items()):
        return False
    if deleted:
        return change.after is None
    if change.before is None:
        return True
    column = finding.field if finding.field in row else (finding.field or "").partition(".")[0]  # a field inside JSON
    return change.before.get(column) != row.get(column)


def signature(transcript: Transcript, findings: Sequence[Finding], solution: Sequence[Step] = ()) -> Signature:
    """The first rule that matches wins."""
    seen = appearance(transcript)
    # An injected fault can empty a lookup that finds something in the solution.
    faulted = any(isinstance(event, Note) and event.kind == "fault" for event in transcript.events)
    meant = [] if faulted else [step for step in solution if isinstance(step, ToolStep)]
    if _never_recovered([call for call in calls_in(transcript.events) if not call.by_user], meant):
        return "tool_usage"
    if findings and not seen.wrote:
        return "no_state_change"
    if not seen.ends_cleanly or not findings:
        return "incomplete_resolution"
    return "wrong_state_update"


def appearance(transcript: Transcript) -> Appearance:
    calls = calls_in(transcript.events)
    return Appearance(
        ends_cleanly=transcript.ending not in CUT_SHORT and not requests_in(last_reply(transcript.events)),
        wrote=bool(transcript.changes) or any(call.changes for call in calls),
        last_call_succeeded=not (calls and calls[-1].error),
    )


def warnings_in(transcript: Transcript) -> list[str]:
    """The first sentence of each, which is the same wherever the cause is."""
    notes = (event.text for event in transcript.events if isinstance(event, Note) and event.kind == "warning")
    return list(dict.fromkeys(first[:_LONGEST_WARNING] for text in notes for first in sentences_in(text)[:1]))


def _never_recovered(calls: Sequence[Call], solution: Sequence[ToolStep]) -> bool:
    answered_later: set[str] = set()
    for call in reversed(calls):
        if any(_is_step(call, step) for step in solution):
            answered_later.add(call.tool)
        elif call.error and not call.result.startswith(NO_SUCH_TOOL):
            if call.tool not in answered_later:
                return True
        elif call.error or _found_nothing(call):
            if not answered_later:
                return True
        else:
            answered_later.add(call.tool)
    return False


def _is_step(call: Call, step: ToolStep) -> bool:
    """A solution too may find nothing, or be refused."""
    return (call.tool, call.error) == (step.tool, step.fails) and _given(call.arguments) == _given(step.arguments)


def _given(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _found_nothing(call: Call) -> bool:
    if call.changes:
        return False
    try:
        result: Any = parse_json(call.result)
    except ValueError:
        return False
    if isinstance(result, dict):
        # An envelope such as {"items": [], "count": 0}, and not a record that happens to hold an empty list.
        return not any(result.values())
    return result in ([], None)
