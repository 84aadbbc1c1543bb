"""Whether two runs on the same tasks differ by more than chance. Permutation tests, seeded."""

from collections.abc import Callable, Sequence
from math import comb

import numpy as np

from stategrade.stats.intervals import Values
from stategrade.stats.reliability import Tally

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
