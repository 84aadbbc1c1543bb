"""Compute unbiased estimates of pass@k and pass^k for one task."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts a task's graded attempts (`n`) and how many of them passed."""

    n: int
    passes: int


def pass_all_curve(tally: Tally, max_k: int) -> list[float]:
    """Return pass^k for k from 1 to `max_k`: the chance that k attempts, drawn from those made, all passed."""
    curve, chance = [], 1.0
    for drawn in range(max_k):
        chance *= max(tally.passes - drawn, 0) / (tally.n - drawn)
        curve.append(chance)
    return curve


def pass_at_curve(tally: Tally, max_k: int) -> list[float]:
    """Return pass@k for k from 1 to `max_k`: the chance that at least one of k drawn attempts passed."""
    curve = [1 - all_failed for all_failed in pass_all_curve(Tally(tally.n, tally.n - tally.passes), max_k)]
    return [tally.passes / tally.n, *curve[1:]][:max_k]  # the same float as pass^1


def streak_curve(passes: Sequence[bool], max_k: int) -> list[float]:
    """Return pass^k for a task that stops at its first failure: 1 if its first k attempts passed, otherwise 0.

    This estimate is unbiased, while the share of passes among such attempts is not.
    """
    streak = next((number for number, passed in enumerate(passes) if not passed), len(passes))
    return [float(streak >= k) for k in range(1, max_k + 1)]


def lowest_plausible_rate(clean_attempts: int) -> float:
    """Return the true pass rate at which this many passes in a row still happen one time in twenty."""
    return float(0.05 ** (1 / clean_attempts))
