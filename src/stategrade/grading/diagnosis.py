"""Explain why an attempt failed: find the call to blame and the failure's signature. docs/grading.md defines both."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from stategrade.core.attempt import Finding, Signature, SuccessSigns, Transcript
from stategrade.core.changes import Change, Row
from stategrade.core.events import FORCED_ENDINGS, NO_SUCH_TOOL, Call, Note, find_last_reply, list_calls
from stategrade.core.io.text import parse_json
from stategrade.core.sentences import find_requests, split_sentences
from stategrade.core.task import Step, ToolStep

_MAX_WARNING_LENGTH = 160
_Index = dict[Hashable, list[tuple[int, Change]]]  # the changes to each row, with the numbers of their calls


def find_blamed_call(calls: Sequence[Call], findings: Sequence[Finding]) -> int | None:
    """Return the number of the first call whose wrong or extra change was still there at the end, if any."""
    return min((number for number in find_blamed_calls(calls, findings) if number is not None), default=None)


def find_blamed_calls(calls: Sequence[Call], findings: Sequence[Finding]) -> Iterator[int | None]:
    """Yield the number of the call that caused each finding, or None if no call caused it."""
    repeats = Counter[str]()
    history = _WriteHistory(calls)
    for finding in findings:
        writes = [] if finding.kind == "missing" else history.find_writes(finding)
        # Equal rows of a table with no key give equal findings, and each is blamed on a different write.
        repeats[repr(finding)] += 1
        yield writes[-min(repeats[repr(finding)], len(writes))] if writes else None


def guess_late_cause(calls: Sequence[Call], row: Row) -> int | None:
    """Return the number of the call that most likely caused a row which arrived after every result.

    That is the call with the most arguments in the row. Of equals, it is the last that wrote, or else the last.
    A call that was queued comes first if the row has any of its arguments, and a call that only reads comes last.
    """
    words = _list_words(row)

    def rank(number: int) -> tuple[int, ...]:
        call = calls[number]
        shared, is_queued = len(words & _list_words(call.arguments)), call.writes == "later"
        return (
            call.writes != "never",
            is_queued and shared > 0,
            shared,
            is_queued,
            bool(call.changes),
            not call.error,
            number,
        )

    return max(range(len(calls)), key=rank, default=None)


def _list_words(value: Any) -> set[str]:
    if isinstance(value, dict | list):
        return set[str]().union(*map(_list_words, value.values() if isinstance(value, dict) else value))
    return set() if value is None else set(re.findall(r"\w+(?:[.@-]\w+)*", str(value).lower()))


class _WriteHistory:
    """Indexes the calls' changes by row key, since one call may have changed every row of a table."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._changes = [(number, change) for number, call in enumerate(calls) for change in call.changes or ()]
        self._by_key: dict[Hashable, _Index] = {}
        self._writes: dict[Hashable, list[int]] = {}

    def find_writes(self, finding: Finding) -> list[int]:
        """Return the call number of each write that could have caused a finding, in order."""
        deleted = finding.field is None and finding.actual is None
        query = (finding.table, repr(finding.key), finding.field, deleted)
        if query not in self._writes:
            index = self._index_changes(finding.table, tuple(finding.key), deleted)
            candidates = index.get(_index_key(finding.key, finding.key), ())
            self._writes[query] = [number for number, change in candidates if _is_cause(change, finding)]
        return self._writes[query]

    def _index_changes(self, table: str, columns: tuple[str, ...], deleted: bool) -> _Index:
        if (table, columns, deleted) not in self._by_key:
            index = self._by_key[table, columns, deleted] = {}
            for number, change in self._changes:
                if change.table == table and (row := change.before if deleted else change.after) is not None:
                    index.setdefault(_index_key(change.key | row, columns), []).append((number, change))
        return self._by_key[table, columns, deleted]


def _index_key(row: Row, columns: Iterable[str]) -> Hashable:
    """Return a hashable key that is equal for equal values. Lists and objects are ignored, so keys may collide."""
    return tuple(None if isinstance(value, list | dict) else value for value in map(row.get, columns))


def _has_key(row: Row, key: Row) -> bool:
    return all(row.get(column) == value for column, value in key.items())


def _is_cause(change: Change, finding: Finding) -> bool:
    deleted = finding.field is None and finding.actual is None
    row = change.before if deleted else change.after
    if change.table != finding.table or row is None or not _has_key(change.key | row, finding.key):
        return False
    if deleted:
        return change.after is None
    if change.before is None:
        return True
    column = finding.field if finding.field in row else finding.column or ""
    return change.before.get(column) != row.get(column)


def classify_failure(transcript: Transcript, findings: Sequence[Finding], solution: Sequence[Step] = ()) -> Signature:
    """Classify a failed attempt. The first rule that matches wins."""
    signs = assess_appearance(transcript)
    # An injected fault can empty a lookup that succeeds in the solution, so the solution then excuses no call.
    had_fault = any(isinstance(event, Note) and event.kind == "fault" for event in transcript.events)
    solution_calls = [] if had_fault else [step for step in solution if isinstance(step, ToolStep)]
    if _never_recovered([call for call in list_calls(transcript.events) if not call.by_user], solution_calls):
        return "tool_usage"
    if findings and not signs.wrote:
        return "no_state_change"
    if not signs.ends_cleanly or not findings:
        return "incomplete_resolution"
    return "wrong_state_update"


def assess_appearance(transcript: Transcript) -> SuccessSigns:
    """Return how successful the attempt looks to a grader that does not read the database."""
    calls = list_calls(transcript.events)
    return SuccessSigns(
        ends_cleanly=transcript.ending not in FORCED_ENDINGS and not find_requests(find_last_reply(transcript.events)),
        wrote=bool(transcript.changes) or any(call.changes for call in calls),
        last_call_succeeded=not (calls and calls[-1].error),
    )


def list_warnings(transcript: Transcript) -> list[str]:
    """Return the first sentence of each distinct warning. That sentence is the same wherever the cause occurs."""
    notes = (event.text for event in transcript.events if isinstance(event, Note) and event.kind == "warning")
    return list(dict.fromkeys(first[:_MAX_WARNING_LENGTH] for text in notes for first in split_sentences(text)[:1]))


def _never_recovered(calls: Sequence[Call], solution: Sequence[ToolStep]) -> bool:
    """Return whether a call failed or found nothing, and no later call made up for it.

    A tool's error needs a later success of the same tool. After an empty result or an unknown tool, a success of any
    tool is enough.
    """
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
    """Return whether a call repeats a step of the solution, which may itself find nothing or be refused."""
    return (call.tool, call.error) == (step.tool, step.fails) and _drop_nulls(call.arguments) == _drop_nulls(
        step.arguments
    )


def _drop_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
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
