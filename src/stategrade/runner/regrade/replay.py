"""Makes a stored attempt's calls again, to tell whether it met today's suite and what it would have written today."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.attempt import Attempt, Span
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, calls_in
from stategrade.core.protocols import SuiteRuntime, ToolResult, settle
from stategrade.core.task import Task

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = re.compile(
    r"(?<!\d)(?:\d{4}-\d\d(?:-\d\d)?|\d\d?[./]\d\d?[./]\d{2,4}|\d{4}/\d\d/\d\d|20\d\d[01]\d[0-3]\d(?:[-_T]?\d{6})?"
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?|[12]\d{9}(?:\d{3})?(?:\.\d+)?)(?!\d)"
    rf"|\b(?:{_MONTH} \d\d?|\d\d? {_MONTH})(?:,? \d{{4}})?\b|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
)


@dataclass(frozen=True, slots=True)
class Replayed:
    results: list[ToolResult | None]  # of each call; None where it did not reach the backend just once and as it was
    changes: list[Change]
    span: Span


async def replay(runtime: SuiteRuntime, task: Task, attempt: Attempt) -> Replayed:
    """Replay the calls up to the first that crashes its tool, which it may have done in the attempt too."""
    started, results, changes = time.time(), list[ToolResult | None](), list[Change]()
    async with runtime.sandbox(task) as sandbox:
        known = {tool.name for tool in (*sandbox.tools, *sandbox.user_tools) if not tool.ends_conversation}
        with suppress(InfrastructureError):
            for call in calls_in(attempt.events):
                made = [await sandbox.call(sent.tool, sent.arguments) for sent in call.as_run if sent.tool in known]
                results.append(made[0] if made and call.reached is None else None)
            await settle(sandbox)
            changes = await sandbox.changes()
    return Replayed(results, changes, Span(started, time.time()))


def call_with_another_result(attempt: Attempt, replays: Sequence[Replayed]) -> Call | None:
    """Return the first call for which the replays agree on another result than the stored one."""
    has_written = False
    for call, *results in zip(calls_in(attempt.events), *(made.results for made in replays), strict=False):
        has_written |= call.changes != []
        shown = _timeless if has_written else str  # until then, a date is one of the start's
        answers = {None if result.error else shown(result.text) for result in results if result is not None}
        if len(answers) == 1 and answers != {None if call.error else shown(call.result)}:
            found: Call = call
            return found
    return None


def with_todays_times(stored: Sequence[Change], today: Sequence[Change]) -> tuple[list[Change], set[tuple[str, str]]]:
    """Give the stored rows the dates and times that the replay wrote. Also returns the columns in which they moved."""
    moved, changes = set[tuple[str, str]](), []
    for old, new in _paired(stored, today):
        times = {}
        if new is not None and old.after and new.after:
            differing = {column: value for column, value in new.after.items() if value != old.after.get(column)}
            times = {c: value for c, value in differing.items() if _timeless(value) == _timeless(old.after.get(c))}
        moved |= {(old.table, column) for column in times}
        key = {column: times.get(column, value) for column, value in old.key.items()}
        changes.append(replace(old, key=key, after=old.after | times) if old.after and times else old)
    return changes, moved


def _paired(stored: Sequence[Change], today: Sequence[Change]) -> Iterator[tuple[Change, Change | None]]:
    """Pair rows by what they were before, and new rows by their order."""
    partners = defaultdict(list)
    for change in reversed(today):
        partners[change.table, repr(change.before)].append(change)
    for change in stored:
        waiting = partners[change.table, repr(change.before)]
        yield change, waiting.pop() if waiting else None


def _timeless(value: Any) -> str:
    return _TIME.sub("<time>", str(value))
