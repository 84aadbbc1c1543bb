"""Seeded simulations. benchmarks/calibration.py runs the same with more repeats and more kinds of suite."""

import runpy

import numpy as np
import pytest
from scipy.stats import fisher_exact

from stategrade.results.stats import significance
from stategrade.results.stats.intervals import estimate_differences, estimate_rates
from stategrade.results.stats.reliability import Tally
from support.suites import ROOT

calibration = runpy.run_path(str(ROOT / "benchmarks" / "calibration.py"))


@pytest.fixture(autouse=True)
def _fewer_resamples(monkeypatch):
    monkeypatch.setattr("stategrade.results.stats.intervals.RESAMPLES", 500)
    monkeypatch.setattr("stategrade.results.stats.significance.PERMUTATIONS", 399)


@pytest.mark.slow
def test_intervals_cover_95_percent_and_equal_agents_are_seldom_called_different():
    shares = calibration["simulate"](calibration["POPULATIONS"][0], tasks=200, repeats=1000)

    assert shares.pop("false alarms") <= 0.06
    assert {name: share for name, share in shares.items() if not 0.93 <= share <= 0.97} == {}


@pytest.mark.slow
def test_equal_agents_on_a_few_tasks_are_seldom_called_different():
    assert calibration["simulate"](calibration["POPULATIONS"][0], tasks=5, repeats=300)["false alarms"] <= 0.06


def test_tasks_that_all_passed_leave_room_for_one_that_would_not():
    (few,), (many,) = estimate_rates(np.ones((20, 1))), estimate_rates(np.ones((500, 1)))

    assert few.interval[0] < 0.92 < 0.99 < many.interval[0] < 1 == many.interval[1]


def test_one_task_gives_no_interval():
    (estimate,) = estimate_differences(np.array([[0.5]]))

    assert (estimate.value, estimate.standard_error, estimate.interval) == (0.5, None, None)


@pytest.mark.parametrize("passes", [0, 6, 7, 8, 12])
def test_one_tasks_change_is_judged_as_fishers_test_would(passes):
    expected = fisher_exact([[18, 2], [passes, 12 - passes]]).pvalue <= 0.05

    assert significance.find_significant_changes([(Tally(20, 18), Tally(12, passes))]) == [expected]


def test_a_change_that_would_count_alone_is_chance_among_many_tasks():
    dip, steady = (Tally(20, 20), Tally(20, 14)), (Tally(20, 20), Tally(20, 20))

    assert significance.find_significant_changes([dip]) == [True]
    assert not any(significance.find_significant_changes([dip] + [steady] * 99))


@pytest.mark.parametrize("tasks", [2, 5, 100])
def test_one_failure_never_raises_the_lower_bound_nor_one_pass_lowers_the_upper(tasks):
    nearly = np.array([[0.95]] + [[1.0]] * (tasks - 1))
    (perfect,), (flawed,), (none,), (lucky,) = map(estimate_rates, (np.ceil(nearly), nearly, 0 * nearly, 1 - nearly))

    assert flawed.interval[0] <= perfect.interval[0]
    assert lucky.interval[1] >= none.interval[1]


@pytest.mark.parametrize("tasks", [3, 20, 120])
@pytest.mark.parametrize("changes", [[0.05], [0.05, -0.05], [0.2, 0.1], [1, 1], [1] * 120])
def test_equal_runs_never_get_a_wider_interval_than_unequal_ones(tasks, changes):
    columns = np.array([[0.0] * tasks, (changes + [0.0] * tasks)[:tasks]]).T
    equal, unequal = (estimate.interval for estimate in estimate_differences(columns))

    assert equal[0] == -equal[1] < 0
    assert equal[1] - equal[0] <= unequal[1] - unequal[0] + 1e-12
