from itertools import combinations, product
from math import prod

import pytest

from stategrade.results.stats.reliability import (
    Tally,
    lowest_plausible_rate,
    pass_all_curve,
    pass_at_curve,
    streak_curve,
)


@pytest.mark.parametrize("passes", range(7))
def test_the_curves_are_the_shares_of_all_draws(passes):
    attempts = [True] * passes + [False] * (6 - passes)
    draws = [list(combinations(attempts, k)) for k in range(1, 7)]

    assert pass_at_curve(Tally(6, passes), 6) == pytest.approx([sum(map(any, d)) / len(d) for d in draws])
    assert pass_all_curve(Tally(6, passes), 6) == pytest.approx([sum(map(all, d)) / len(d) for d in draws])


def test_stopping_at_the_first_failure_leaves_pass_all_unbiased():
    rate, expected = 0.7, [0.0] * 4
    for results in product([True, False], repeat=4):
        made = results[: results.index(False) + 1] if False in results else results
        chance = prod(rate if passed else 1 - rate for passed in results)
        expected = [total + chance * value for total, value in zip(expected, streak_curve(made, 4), strict=True)]

    assert expected == pytest.approx([rate**k for k in range(1, 5)])


def test_twenty_clean_attempts_allow_86_percent():
    assert round(lowest_plausible_rate(20), 2) == 0.86
