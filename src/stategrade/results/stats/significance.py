"""Test whether two runs on the same tasks differ by more than chance. The permutation tests are seeded."""

from collections.abc import Callable, Sequence
from math import comb

import numpy as np

from stategrade.results.stats.intervals import Values
from stategrade.results.stats.reliability import Tally

SIGNIFICANCE_LEVEL = 0.05
PERMUTATIONS = 3999
MIN_TASKS_TO_GENERALISE = 10  # with five tasks, even winning all of them has a p-value above 0.05
_TIE = 1e-9


def compute_p_across_tasks(differences: Values) -> list[float]:
    """Return a p-value per column that also speaks for similar tasks, by swapping the runs' results task by task."""
    distinct, counts = np.unique(differences, axis=0, return_counts=True)
    kept = np.random.default_rng(0).binomial(counts, 0.5, (PERMUTATIONS, len(counts)))
    return _adjust_for_multiple_tests(differences.sum(axis=0), np.einsum("pt,tm->pm", 2.0 * kept - counts, distinct))


def compute_p_within_tasks(
    pairs: Sequence[tuple[Tally, Tally]], measures: Callable[[Tally], Sequence[float]]
) -> list[float]:
    """Return a p-value per measure for these tasks only, by shuffling each task's attempts between the two runs."""
    rng = np.random.default_rng(0)
    observed, permuted = [], []
    for first, second in pairs:
        passes, attempts = first.passes + second.passes, first.n + second.n
        draws = rng.hypergeometric(passes, attempts - passes, first.n, PERMUTATIONS)
        splits, which = np.unique([first.passes, *draws], return_inverse=True)
        gaps = np.array(
            [np.subtract(measures(Tally(second.n, passes - c)), measures(Tally(first.n, c))) for c in splits.tolist()]
        )
        observed.append(gaps[which[0]])
        permuted.append(gaps[which[1:]])
    return _adjust_for_multiple_tests(np.sum(observed, axis=0), np.sum(permuted, axis=0))


def _adjust_for_multiple_tests(observed: Values, permuted: Values) -> list[float]:
    """Return p-values that compare each measure with the most extreme one, so more measures add no false alarms."""
    spread = np.sqrt(np.mean(np.vstack([observed, permuted]) ** 2, axis=0))
    spread[spread < _TIE] = np.inf
    largest = np.abs(permuted / spread).max(axis=1)
    return [float((1 + np.sum(largest >= size - _TIE)) / (1 + PERMUTATIONS)) for size in np.abs(observed / spread)]


def find_significant_changes(pairs: Sequence[tuple[Tally, Tally]]) -> list[bool]:
    """Return whether each task changed significantly, by Fisher's exact test with Holm's correction."""
    p_values = [_compute_fisher_p(first, second) for first, second in pairs]
    changed = [False] * len(pairs)
    for rank, position in enumerate(sorted(range(len(pairs)), key=p_values.__getitem__)):
        if p_values[position] > SIGNIFICANCE_LEVEL / (len(pairs) - rank):
            break
        changed[position] = True
    return changed


def _compute_fisher_p(first: Tally, second: Tally) -> float:
    passes = first.passes + second.passes
    ways = [comb(first.n, count) * comb(second.n, passes - count) for count in range(min(passes, first.n) + 1)]
    return sum(way for way in ways if way <= ways[first.passes]) / sum(ways)
