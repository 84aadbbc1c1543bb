"""Test which reward curves count as a collapse, and what `train` does with a folder that it must not go on with."""

import random
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from stategrade.integrations.training.collapse import ModelCollapsed, check_for_collapse
from stategrade.integrations.training.curve import RewardCurve, Step
from stategrade.integrations.training.tuning import Tuning
from support.command import cli


def simulate(*kinds, seed=0, groups=4, size=16):
    """Return 50 steps. Each kind of task is its pass rates at even intervals, the last of which holds from step 30."""
    chance, steps = random.Random(seed), []
    for number in range(50):
        passes = []
        for rates in chance.choices(kinds, k=groups):
            rate = rates[min(number * (len(rates) - 1) // 30, len(rates) - 1)]
            passes.append(sum(chance.random() < rate for _ in range(size)))
        passed, failed = sum(passes) / groups / size, passes.count(0)
        steps.append(Step(number + 1, passed, passed, groups, failed + passes.count(size), 0, 1, 1, failed))
    return steps


def find_stop(steps):
    for step in steps:
        try:
            check_for_collapse(steps[: step.step], "mean")
        except ModelCollapsed:
            return step.step
    return None


COLLAPSING = [(0.5, 0.8, 1), (0.5, 0.2, 0)]


@pytest.mark.parametrize("groups", [4, 18])
@pytest.mark.parametrize(
    ("kinds", "collapses"),
    [
        pytest.param(COLLAPSING, True, id="one answer"),
        pytest.param([(0.5, 0.9, 0.998), (0.5, 0.1, 0.002)], True, id="nearly one answer"),
        pytest.param([(0, 0.5, 1), (0, 0.5, 0)], True, id="after a slow start"),
        pytest.param([(0.5, 1, 0)], True, id="forgets everything"),
        pytest.param([(0.5, 0.8, 1)], False, id="learns everything"),
        pytest.param([(0.5, 0.8, 1), (0,)], False, id="easy and impossible"),
        pytest.param([(1,), (0,)], False, id="nothing to learn"),
        pytest.param([(0,)], False, id="never passes"),
        pytest.param([(0.5,), (0.5, 0.2, 0)], False, id="still has a signal"),
    ],
)
def test_only_a_model_that_lost_what_it_could_do_is_stopped(kinds, collapses, groups):
    for seed in range(3):
        stop = find_stop(simulate(*kinds, seed=seed, groups=groups))

        assert stop > 30 if collapses else stop is None


def test_a_table_without_the_count_of_failed_groups_can_be_read_and_is_no_evidence(tmp_path):
    rows = [f"{s.step},{s.reward},{s.passed},4,{s.uniform_groups},0,1,1\n" for s in simulate(*COLLAPSING)]
    header = "step,reward,passed,groups,uniform_groups,errors,agent_tokens,seconds\n"
    (tmp_path / "steps.csv").write_text(header + "".join(rows))

    assert len(steps := RewardCurve(tmp_path).steps) == 50
    assert find_stop(steps) is None


@pytest.mark.slow
def test_a_collapsed_training_stops_unsaved_and_is_resumed_with_neither_scaling(monkeypatch):
    steps = simulate(*COLLAPSING)

    def run_grpo(*given):
        *_, checkpoints, model, watch = given
        (checkpoints / "checkpoint-10").mkdir(parents=True)
        for step in steps:
            watch(step)
        model.mkdir()

    def train(*flags):
        return cli("train", "kiosk:train=4", "--model", "owner/model", "--out", "out", *flags)

    monkeypatch.setitem(sys.modules, "stategrade.integrations.training.grpo", SimpleNamespace(run_grpo=run_grpo))
    monkeypatch.setattr("stategrade.integrations.training.tuning.require_train_extra", lambda _: None)
    monkeypatch.setattr(Tuning, "_evaluate", lambda *_: None)

    first, again = (train("--set", "train.scale_by=spread") for _ in range(2))
    by_default = train()

    assert (first.code, again.code, by_default.code) == (1, 1, 2)
    assert f"stopped at step {find_stop(steps)}" in first.err
    assert "train.scale_by=mean" in again.err
    assert "train.scale_by was spread, and is now mean" in by_default.err
    assert not Path("out/model").exists()
