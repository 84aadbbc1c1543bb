"""Seeded checks of the baseline gate's test. benchmarks/gate_power.py runs the same with more repeats and suites."""

import runpy

import pytest
from scipy.stats import fisher_exact

from stategrade.results.stats.regression import compute_p_value
from stategrade.results.stats.reliability import Tally
from support.suites import ROOT

simulation = runpy.run_path(str(ROOT / "benchmarks" / "gate_power.py"))


@pytest.mark.parametrize("passes", [4, 7, 9, 12])
def test_one_task_is_judged_as_by_fishers_one_sided_test(passes):
    expected = fisher_exact([[18, 2], [passes, 12 - passes]], alternative="greater").pvalue

    assert compute_p_value([(Tally(20, 18), Tally(12, passes))]) == pytest.approx(expected, abs=0.025)


def test_thousands_of_attempts_overflow_nothing():
    assert compute_p_value([(Tally(5000, 4500), Tally(5000, 2000))]) < 0.001
    assert compute_p_value([(Tally(5000, 2500), Tally(5000, 2500))]) > 0.4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spread", "tasks", "k", "design"),
    [
        ("mixed", 12, 5, "equal k"),
        ("all at 50%", 5, 20, "equal k"),
        ("2 failures a run", 20, 20, "equal k"),
        ("4 failures a run", 20, 4, "both stop early"),
    ],
)
def test_an_unchanged_agent_fails_at_most_6_percent_of_gates(spread, tasks, k, design):
    assert 0.01 <= simulation["false_alarms"](spread, tasks, k, 1500, design) <= 0.06


@pytest.mark.slow
def test_a_few_broken_tasks_among_many_are_caught():
    assert simulation["caught"]("100 mixed tasks; 3 go from always to never", 5, 50) >= 0.95
