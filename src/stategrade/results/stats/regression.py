"""Test whether a run does worse than a baseline on the same tasks. docs/gate.md gives the method and its power.

The tasks are fixed and only the attempts are random. If the agent is unchanged, each of a task's passes is equally
likely to belong to either run, whatever the task's true rate. That gives an exact permutation test for any k and any
number of tasks.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import gammaln, softmax

from stategrade.results.stats.intervals import Values
from stategrade.results.stats.reliability import Tally
from stategrade.results.stats.significance import (
    PERMUTATIONS,
    SIGNIFICANCE_LEVEL,
)

TallyPair = tuple[Tally, Tally]  # one task in the baseline and in the run

# The permutation test needs five failures against none, because it ignores how rare a flawless baseline is.
# An unchanged agent has no failure in one run and three in the next at most 4.5% of the time.
FAILURES_AFTER_FLAWLESS = 3
_DIGITS = 9  # so that equal sums tie, in whatever order they were added


@dataclass(frozen=True, slots=True)
class PairedCounts:
    """Holds the results of the baseline and the run, in the form that the regression test takes."""

    attempts: Sequence[TallyPair]  # only attempts that were made regardless of earlier results
    streaks: Sequence[
        TallyPair
    ] = ()  # if a run stopped early: each task as one trial, passed if its first k attempts did


def has_regressed(counts: PairedCounts) -> bool:
    """Return whether the run is significantly worse than the baseline."""
    views = [view for view in (counts.attempts, counts.streaks) if view]
    return _fails_after_flawless_baseline(views[-1]) or any(
        compute_p_value(view) <= SIGNIFICANCE_LEVEL / len(views) for view in views
    )


def count_losses_to_fail(counts: PairedCounts) -> int | None:
    """Return how many more of the best tasks would have to stop passing to fail the test, or None if it cannot fail."""
    pass_rates = [(old.passes / old.n, new.passes / new.n) for old, new in counts.streaks or counts.attempts]
    best = sorted((task for task, (_, new) in enumerate(counts.attempts) if new.passes), key=pass_rates.__getitem__)[
        ::-1
    ]

    def would_fail(number: int) -> bool:
        lost = set(best[:number])
        attempts, streaks = (
            [(old, Tally(new.n, 0) if task in lost else new) for task, (old, new) in enumerate(view)]
            for view in (counts.attempts, counts.streaks)
        )
        return has_regressed(PairedCounts(attempts, streaks))

    enough = 1  # the answer is usually small, so doubling finds it in fewer tests than halving
    while not would_fail(enough):
        if enough >= len(best):
            return None
        enough *= 2
    return bisect_left(range(enough), True, enough // 2 + 1, key=would_fail)


def compute_p_value(pairs: Sequence[TallyPair]) -> float:
    """Return the chance that an unchanged agent looks this much worse on any of four scores.

    Three are the sums of the scores in `_score_splits`, and the fourth is the single most surprising task.
    """
    tasks = sorted((old.n, new.n, old.passes + new.passes, new.passes) for old, new in pairs)
    rng = np.random.default_rng(sum(passes for _, _, passes, _ in tasks))  # the same seed for every permutation
    scores = np.zeros((4, 1 + PERMUTATIONS))  # the first column is what happened
    for old_n, new_n, passes, new_passes in tasks:
        if 0 < passes < old_n + new_n:
            cumulative, table = _score_splits(old_n, new_n, passes)
            splits = np.searchsorted(cumulative[:-1], rng.random(1 + PERMUTATIONS))
            splits[0] = new_passes - max(0, passes - old_n)
            drawn = table.take(splits, axis=1)
            scores[:3] += drawn
            np.maximum(scores[3], drawn[2], out=scores[3])
    # Westfall and Young's method: rank each permutation by its rarest score, so four scores add no false alarms.
    as_extreme = [np.searchsorted(np.sort(row), row, side="right") for row in -scores.round(_DIGITS)]
    rarest = np.min(as_extreme, axis=0)
    return float(np.mean(rarest <= rarest[0]))


@lru_cache(maxsize=256)
def _score_splits(old_n: int, new_n: int, passes: int) -> tuple[Values, Values]:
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


def _fails_after_flawless_baseline(pairs: Sequence[TallyPair]) -> bool:
    """Return whether the baseline never failed, and the run failed at least `FAILURES_AFTER_FLAWLESS` times."""
    failures = sum(new.n - new.passes for old, new in pairs if new.n <= old.n)
    return failures >= FAILURES_AFTER_FLAWLESS and all(old.passes == old.n for old, _ in pairs)
