"""Tests whether a run does worse than a baseline on the same tasks. docs/gate.md gives the method and its power.

The tasks are fixed and only the attempts are random. If the agent is unchanged, each task's passes could as well have
fallen to either run, whatever its true rate is. That gives an exact permutation test at any k and any number of tasks.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import comb

import numpy as np
from scipy.special import gammaln, softmax

from stategrade.results.stats.intervals import Values
from stategrade.results.stats.reliability import Tally

# MERGED: Whether two runs on the same tasks differ by more than chance. Permutation tests, seeded.
LEVEL = 0.05
PERMUTATIONS = 3999
FEWEST_TO_GENERALISE = 10  # tasks; with five, even a win on every one happens by chance more than one time in twenty
_TIE = 1e-9


def across_tasks(differences: Values) -> list[float]:
    """A p-value for each column: could this be so on other tasks like these? The runs swap places task by task."""
    distinct, counts = np.unique(differences, axis=0, return_counts=True)
    kept = np.random.default_rng(0).binomial(counts, 0.5, (PERMUTATIONS, len(counts)))
    return _adjusted(differences.sum(axis=0), np.einsum("pt,tm->pm", 2.0 * kept - counts, distinct))


def within_tasks(pairs: Sequence[tuple[Tally, Tally]], measures: Callable[[Tally], Sequence[float]]) -> list[float]:
    """A p-value for each measure, for these tasks alone. Each task's attempts are dealt out to the runs anew."""
    chance = np.random.default_rng(0)
    observed, dealt = [], []
    for first, second in pairs:
        passes, attempts = first.passes + second.passes, first.n + second.n
        draws = chance.hypergeometric(passes, attempts - passes, first.n, PERMUTATIONS)
        splits, which = np.unique([first.passes, *draws], return_inverse=True)
        gaps = np.array(
            [np.subtract(measures(Tally(second.n, passes - c)), measures(Tally(first.n, c))) for c in splits.tolist()]
        )
        observed.append(gaps[which[0]])
        dealt.append(gaps[which[1:]])
    return _adjusted(np.sum(observed, axis=0), np.sum(dealt, axis=0))


def _adjusted(observed: Values, permuted: Values) -> list[float]:
    """Each is held against the largest of all measures, so that testing three does not triple the false alarms."""
    spread = np.sqrt(np.mean(np.vstack([observed, permuted]) ** 2, axis=0))
    spread[spread < _TIE] = np.inf
    largest = np.abs(permuted / spread).max(axis=1)
    return [float((1 + np.sum(largest >= size - _TIE)) / (1 + PERMUTATIONS)) for size in np.abs(observed / spread)]


def changed_beyond_chance(pairs: Sequence[tuple[Tally, Tally]]) -> list[bool]:
    """For each task, by Fisher's exact test with Holm's allowance for the number of tasks."""
    p_values = [_fisher(first, second) for first, second in pairs]
    changed = [False] * len(pairs)
    for rank, position in enumerate(sorted(range(len(pairs)), key=p_values.__getitem__)):
        if p_values[position] > LEVEL / (len(pairs) - rank):
            break
        changed[position] = True
    return changed


def _fisher(first: Tally, second: Tally) -> float:
    passes = first.passes + second.passes
    ways = [comb(first.n, count) * comb(second.n, passes - count) for count in range(min(passes, first.n) + 1)]
    return sum(way for way in ways if way <= ways[first.passes]) / sum(ways)


Pair = tuple[Tally, Tally]  # one task in the baseline and in the run

# The permutation test needs five failures against none, because it ignores how rare a flawless baseline is.
# An unchanged agent has no failure in one run and three in the next at most 4.5% of the time.
FAILURES_AFTER_FLAWLESS = 3
_DIGITS = 9  # so that equal sums tie, in whatever order they were added


@dataclass(frozen=True, slots=True)
class Counts:
    """Holds both runs' results in the form that the test takes."""

    attempts: Sequence[Pair]  # only those that were made whatever the others gave
    streaks: Sequence[Pair] = ()  # if a run stopped early: each task as one trial, passed if its first k attempts did


def has_regressed(counts: Counts) -> bool:
    """Return whether the run is worse beyond chance."""
    views = [view for view in (counts.attempts, counts.streaks) if view]
    return _spoils_flawless(views[-1]) or any(p_value(view) <= LEVEL / len(views) for view in views)


def fewest_visible_losses(counts: Counts) -> int | None:
    """Return how many more of the best tasks would have to stop passing to fail the test, or None if it cannot fail."""
    merits = [(old.passes / old.n, new.passes / new.n) for old, new in counts.streaks or counts.attempts]
    best = sorted((task for task, (_, new) in enumerate(counts.attempts) if new.passes), key=merits.__getitem__)[::-1]

    def is_visible(number: int) -> bool:
        lost = set(best[:number])
        attempts, streaks = (
            [(old, Tally(new.n, 0) if task in lost else new) for task, (old, new) in enumerate(view)]
            for view in (counts.attempts, counts.streaks)
        )
        return has_regressed(Counts(attempts, streaks))

    enough = 1  # the answer is usually small, so doubling finds it in fewer tests than halving
    while not is_visible(enough):
        if enough >= len(best):
            return None
        enough *= 2
    return bisect_left(range(enough), True, enough // 2 + 1, key=is_visible)


def p_value(pairs: Sequence[Pair]) -> float:
    """Return the chance that an unchanged agent looks this much worse on any of four scores.

    Three are the sums of the scores in `_splits`, and the fourth is the single most surprising task.
    """
    tasks = sorted((old.n, new.n, old.passes + new.passes, new.passes) for old, new in pairs)
    chance = np.random.default_rng(sum(passes for _, _, passes, _ in tasks))  # the same for every deal of these passes
    scores = np.zeros((4, 1 + PERMUTATIONS))  # the first column is what happened
    for old_n, new_n, passes, new_passes in tasks:
        if 0 < passes < old_n + new_n:
            cumulative, table = _splits(old_n, new_n, passes)
            dealt = np.searchsorted(cumulative[:-1], chance.random(1 + PERMUTATIONS))
            dealt[0] = new_passes - max(0, passes - old_n)
            drawn = table.take(dealt, axis=1)
            scores[:3] += drawn
            np.maximum(scores[3], drawn[2], out=scores[3])
    # Westfall and Young's method: each deal is judged by its rarest score, so four scores cost no more alarms than one.
    as_extreme = [np.searchsorted(np.sort(row), row, side="right") for row in -scores.round(_DIGITS)]
    rarest = np.min(as_extreme, axis=0)
    return float(np.mean(rarest <= rarest[0]))


@lru_cache(maxsize=256)
def _splits(old_n: int, new_n: int, passes: int) -> tuple[Values, Values]:
    """Return the cumulative chance and three scores of each way to split a task's passes, worst for the run first.

    The scores are the drop in pass@1, the drop in pass^k, and the squared log of Fisher's one-sided p-value. The last
    two are never negative, so a gain on one task cannot cancel a loss on another.
    """
    new = np.arange(max(0, passes - old_n), min(passes, new_n) + 1, dtype=np.float64)
    old, k = passes - new, min(old_n, new_n)
    log_ways = _log_choose(old_n, old) + _log_choose(new_n, new)
    log_tail = np.logaddexp.accumulate(log_ways)
    old_all, new_all = (np.exp(_log_choose(c, k) - _log_choose(n, k)) for n, c in ((old_n, old), (new_n, new)))
    scores = [old / old_n - new / new_n, np.maximum(old_all - new_all, 0), (log_tail - log_tail[-1]) ** 2]
    return np.cumsum(softmax(log_ways)), np.array(scores)


def _log_choose(n: Values | int, k: Values | int) -> Values:
    """Return the log of the binomial coefficient, which is minus infinity where k exceeds n."""
    logs: Values = gammaln(n + 1) - gammaln(k + 1) - gammaln(np.maximum(n - k + 1, 0))
    return logs


def _spoils_flawless(pairs: Sequence[Pair]) -> bool:
    failures = sum(new.n - new.passes for old, new in pairs if new.n <= old.n)
    return failures >= FAILURES_AFTER_FLAWLESS and all(old.passes == old.n for old, _ in pairs)
