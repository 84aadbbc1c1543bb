"""Replay a stored attempt's calls on the current suite.

This shows whether the tools still give the results that the agent saw, and which dates the calls would write today.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.attempt import Attempt, TimeSpan
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, list_calls
from stategrade.core.protocols import SuiteRuntime, ToolResult, wait_for_late_writes
from stategrade.core.task import Task
from stategrade.episode.playback import repeat_call

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = re.compile(
    r"(?<!\d)(?:\d{4}-\d\d(?:-\d\d)?|\d\d?[./]\d\d?[./]\d{2,4}|\d{4}/\d\d/\d\d|20\d\d[01]\d[0-3]\d(?:[-_T]?\d{6})?"
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?|[12]\d{9}(?:\d{3})?(?:\.\d+)?)(?!\d)"
    rf"|\b(?:{_MONTH} \d\d?|\d\d? {_MONTH})(?:,? \d{{4}})?\b|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b"
)


@dataclass(frozen=True, slots=True)
class Replay:
    results: list[ToolResult | None]  # one per call; None unless it reached the backend exactly once and unaltered
    changes: list[Change]
    span: TimeSpan


async def replay(runtime: SuiteRuntime, task: Task, attempt: Attempt) -> Replay:
    """Replay the calls in a fresh sandbox. Stop at the first tool crash, which may have happened in the attempt too."""
    started = time.time()
    results: list[ToolResult | None] = []
    changes: list[Change] = []
    async with runtime.sandbox(task) as sandbox:
        with suppress(InfrastructureError):
            for call in list_calls(attempt.events):
                outputs = [await repeat_call(sandbox, sent, call.forms) for sent in call.executed_calls]
                results.append(outputs[0] if outputs and call.reached is None else None)
            await wait_for_late_writes(sandbox)
            changes = await sandbox.changes()
    return Replay(results, changes, TimeSpan(started, time.time()))


def find_differing_call(attempt: Attempt, replays: Sequence[Replay]) -> Call | None:
    """Return the first call for which all replays agree on a result that differs from the stored one."""
    has_written = False
    for call, *results in zip(list_calls(attempt.events), *(each.results for each in replays), strict=False):
        has_written |= call.changes != []
        # Before the first write, any date comes from the starting rows, so it must match exactly.
        normalize = _without_times if has_written else str
        answers = {None if result.error else normalize(result.text) for result in results if result is not None}
        if len(answers) == 1 and answers != {None if call.error else normalize(call.result)}:
            found: Call = call
            return found
    return None


def use_replayed_times(
    stored: Sequence[Change], replayed: Sequence[Change]
) -> tuple[list[Change], set[tuple[str, str]]]:
    """Return the stored changes with the dates and times that the replay wrote, and the columns that this changed."""
    moved: set[tuple[str, str]] = set()
    changes = []
    for old, new in _pair_changes(stored, replayed):
        times = {}
        if new is not None and old.after and new.after:
            differing = {column: value for column, value in new.after.items() if value != old.after.get(column)}
            times = {
                c: value for c, value in differing.items() if _without_times(value) == _without_times(old.after.get(c))
            }
        moved |= {(old.table, column) for column in times}
        key = {column: times.get(column, value) for column, value in old.key.items()}
        changes.append(replace(old, key=key, after=old.after | times) if old.after and times else old)
    return changes, moved


def _pair_changes(stored: Sequence[Change], replayed: Sequence[Change]) -> Iterator[tuple[Change, Change | None]]:
    """Pair each stored change with a replayed one: existing rows by their old values, new rows by their order."""
    partners = defaultdict(list)
    for change in reversed(replayed):
        partners[change.table, repr(change.before)].append(change)
    for change in stored:
        waiting = partners[change.table, repr(change.before)]
        yield change, waiting.pop() if waiting else None


def _without_times(value: Any) -> str:
    return _TIME.sub("<time>", str(value))
