"""Pack the tasks that changed between runs, each with failures of the weaker run beside passes of the stronger."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import zip_longest
from typing import NamedTuple

from stategrade.core.attempt import Attempt
from stategrade.core.formatting import escape_controls
from stategrade.results.report.comparison import Comparison
from stategrade.results.report.divergence import PassingAttempts
from stategrade.results.report.explanations import explain_by_passes, explain_failure
from stategrade.results.report.html.packs import (
    Pack,
    Selector,
    Views,
    add_compared_passes,
    compress_views,
    read_whole_attempts,
)
from stategrade.results.report.html.views import View, build_attempt_view, build_divergence_view
from stategrade.results.report.results import Results
from stategrade.results.store.reader import open_reader

_MAX_FAILURES = 3  # shown for one task of one pair


class _Change(NamedTuple):
    pair: int  # its position in the comparison
    weaker: str
    stronger: str
    is_worse: bool


def pack_changed_tasks(comparison: Comparison, runs: Mapping[str, Results]) -> dict[str, Pack]:
    """Return a pack for each task that changed. All pairs of runs share it, so that a step is stored once."""
    changes = defaultdict[str, list[_Change]](list)
    for position, pair in enumerate(comparison.pairs):
        for worse in pair.worse:
            changes[worse.task].append(_Change(position, pair.run, pair.baseline, True))
        for better in pair.better:
            changes[better.task].append(_Change(position, pair.baseline, pair.run, False))
    tasks = {name: {task.info.id: task for task in run.tasks} for name, run in runs.items()}
    packs = {}
    with ExitStack() as stack:
        readers = {name: stack.enter_context(open_reader(run.path)) for name, run in runs.items() if run.path}
        for task, own in changes.items():
            names = {name for change in own for name in (change.weaker, change.stronger)}
            attempts = {name: read_whole_attempts(readers[name], tasks[name][task]) for name in names}
            packs[task] = compress_views(dict(view for change in own for view in _build_views(change, attempts)))
    return packs


def _build_views(change: _Change, attempts: Mapping[str, Sequence[Attempt]]) -> Iterator[tuple[str, View]]:
    passes = [attempt for attempt in attempts[change.stronger] if attempt.status == "passed"]
    failures = [attempt for attempt in attempts[change.weaker] if attempt.status == "failed"]
    index = PassingAttempts(passes)
    for failure, alike in _choose_failures(explain_by_passes([*passes, *failures])[len(passes) :]):
        divergence = index.find_divergence(failure)
        passed = divergence.passed if divergence else max(passes, key=lambda attempt: bool(attempt.events))
        key = escape_controls(f"{change.stronger} passed {passed.number}")
        view = build_attempt_view(failure) | {"pair": change.pair, "worse": change.is_worse, "alike": alike}
        if divergence:
            view["beside"] = build_divergence_view(divergence, key)
        else:  # the conversations are equal, or one was not recorded
            steps = zip_longest(range(len(passed.events)), range(len(failure.events)))
            view["beside"] = {"key": key, "pairs": [[*pair, True] for pair in steps], "at": None}
        yield f"{change.pair} failed {failure.number}", view | {"run": escape_controls(change.weaker)}
        yield key, build_attempt_view(passed) | {"run": escape_controls(change.stronger)}


def _choose_failures(failures: Sequence[Attempt]) -> list[tuple[Attempt, int]]:
    """Return one failure for each set of causes, with how many have that set. Critical and frequent ones lead."""
    groups = defaultdict[frozenset[str], list[Attempt]](list)
    for failure in sorted(failures, key=lambda attempt: not attempt.events):
        groups[frozenset(cause.general for cause in explain_failure(failure))].append(failure)
    ranked = sorted(groups.values(), key=lambda group: (not group[0].is_critical, -len(group)))
    return [(group[0], len(group)) for group in ranked[:_MAX_FAILURES]]


def _select_first_of_each_pair(views: Views) -> list[str]:
    return list({view["pair"]: key for key, view in reversed(views.items()) if "pair" in view}.values())


def _select_worse(views: Views) -> list[str]:
    return [key for key in _select_first_of_each_pair(views) if views[key]["worse"]]


# Each selects fewer conversations than the one before.
COMPARISON_SELECTORS: list[Selector] = [
    lambda views: add_compared_passes(views, _select_first_of_each_pair(views)),
    lambda views: add_compared_passes(views, _select_worse(views)),
    _select_worse,
]
