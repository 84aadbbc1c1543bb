"""pass@k and pass^k: the unbiased estimates, for a task with `n` graded attempts of which `passes` passed."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Tally:
    n: int
    passes: int


def pass_all_curve(tally: Tally, most: int) -> list[float]:
    """pass^1 to pass^most: the chance that k attempts, drawn from those made, all passed."""
    curve, chance = [], 1.0
    for drawn in range(most):
        chance *= max(tally.passes - drawn, 0) / (tally.n - drawn)
        curve.append(chance)
    return curve


def pass_at_curve(tally: Tally, most: int) -> list[float]:
    """pass@1 to pass@most: the chance that at least one of k passed."""
    curve = [1 - all_failed for all_failed in pass_all_curve(Tally(tally.n, tally.n - tally.passes), most)]
    return [tally.passes / tally.n, *curve[1:]][:most]  # the same float as pass^1


def clean_start_curve(passes: Sequence[bool], most: int) -> list[float]:
    """pass^1 to pass^most where attempts stop at the first failure: whether the first k all passed.

    The share of passes among such attempts is biased, and this is not.
    """
    streak = next((number for number, passed in enumerate(passes) if not passed), len(passes))
    return [float(streak >= k) for k in range(1, most + 1)]


def lowest_plausible_rate(clean_attempts: int) -> float:
    """The true pass rate at which that many passes in a row still happen one time in twenty."""
    return float(0.05 ** (1 / clean_attempts))
