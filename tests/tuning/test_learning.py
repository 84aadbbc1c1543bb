"""The whole command, on a model that starts from random weights."""

import csv
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file

import stategrade
from stategrade.core.errors import InfrastructureError
from stategrade.integrations.training.curve import RewardCurve
from stategrade.integrations.training.grpo import EpisodeTrainer
from stategrade.integrations.training.rollouts import Rollouts
from support.command import cli
from support.tiny_model import WHATEVER_THE_STATE, tiny_model, tiny_world

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return tiny_world(tmp_path_factory.mktemp("world"))


def sampling(world):
    return ["--set", f"agent.prompt={world}/prompt.md", "--set", "agent.max_tokens=6"]


def train(world, model, out, flags):
    return cli("train", f"{world}:train=64", "--model", model, "--out", out, *flags.split(), *sampling(world))


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    """It knows the format, and decides by chance."""
    folder = tmp_path_factory.mktemp("guesser")
    flags = "--steps 0 -k 1 --warm-start solutions --set train.warm_epochs=16 --set train.warm_learning_rate=3e-3"
    result = train(
        tiny_world(folder / "world", WHATEVER_THE_STATE),
        tiny_model(folder / "random", initializer_range=0.1),
        folder / "out",
        flags,
    )
    assert result.code == 0, result.err
    return folder / "out" / "model"


def pass_at_1(run):
    return stategrade.open_run(run).report()["pass_at"]["1"]


def steps_in(folder):
    rows = csv.DictReader(Path(folder, "steps.csv").read_text().splitlines())
    return [row | {"seconds": None} for row in rows]


def same_weights(first, second):
    ours, theirs = (load_file(Path(folder, "model.safetensors")) for folder in (first, second))
    return all(ours[name].allclose(theirs[name], atol=1e-5) for name in ours)


LEARNING = "--steps 60 --learning-rate 1e-3 -k 8 --set train.tasks_per_step=4"
BRIEFLY = "--steps 4 --learning-rate 1e-3 -k 1 --set train.tasks_per_step=2 --set train.save_every=2"


def test_held_out_passes_rise_and_the_tuned_model_can_be_the_agent_of_a_run(world, guesser):
    result = train(world, guesser, "out", LEARNING)

    assert result.code == 0, result.err
    assert pass_at_1("out/before.run") < 0.62
    assert pass_at_1("out/after.run") > 0.8
    assert "after.run is better on pass@1" in result.out
    for report in (result.out, Path("out/report.html").read_text()):
        assert "none of the 20 evaluation tasks" in report
        assert "of 240 groups were uniform" in report
    assert len(steps_in("out")) == 60
    assert "mean reward" in Path("out/reward.svg").read_text()

    assert cli("run", world, "--agent", "hf:out/model", "-k", 8, "-j", 5, "--out", "a.run", *sampling(world)).code == 0
    events = [[attempt.events for attempt in stategrade.open_run(run).attempts()] for run in ("a.run", "out/after.run")]
    assert events[0] == events[1]


def test_they_do_not_rise_when_each_group_has_its_rewards_shuffled(world, guesser, monkeypatch):
    roll_out, chance = EpisodeTrainer._roll_out, random.Random(0)

    async def shuffled(trainer, tasks):
        made = await roll_out(trainer, tasks)
        groups = [[rollout.reward for rollout in made[start : start + 8]] for start in range(0, len(made), 8)]
        rewards = [reward for group in groups for reward in chance.sample(group, 8)]
        return [replace(rollout, reward=reward) for rollout, reward in zip(made, rewards, strict=True)]

    monkeypatch.setattr(EpisodeTrainer, "_roll_out", shuffled)
    # Noise may also make it settle on one answer, and this test needs the saved model either way.
    monkeypatch.setattr("stategrade.integrations.training.tuning.check_for_collapse", lambda *_: None)
    assert train(world, guesser, "out", LEARNING).code == 0

    assert not same_weights(guesser, "out/model")
    assert pass_at_1("out/after.run") < pass_at_1("out/before.run") + 0.12  # three standard errors


@pytest.mark.parametrize("lora", ["", "--lora 4"])
def test_an_interrupted_training_resumes_to_the_same_weights(world, guesser, monkeypatch, lora):
    flags = f"{BRIEFLY} {lora}"
    assert train(world, guesser, "whole", flags).code == 0
    add = RewardCurve.add

    def interrupted(curve, step):
        add(curve, step)
        if step.step == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(RewardCurve, "add", interrupted)
        assert train(world, guesser, "parts", flags).code == 130
    Path("parts/checkpoints/checkpoint-3").mkdir()  # as a kill leaves one that was being written
    refused = train(world, guesser, "parts", f"{flags} --seed 5")
    resumed = train(world, guesser, "parts", flags)

    assert (refused.code, resumed.code) == (2, 0), resumed.err
    assert "--seed was 0, and is now 5" in refused.err
    assert "step 2/4" not in resumed.err
    assert "step 3/4" in resumed.err
    assert steps_in("parts") == steps_in("whole")
    assert same_weights("parts/model", "whole/model")
    assert not same_weights("parts/model", guesser)
    assert "step" not in train(world, guesser, "parts", f"{flags} -k 2").err.replace("steps", "")


def test_a_probe_feeds_the_task_list_and_the_warm_start(world, guesser):
    probe = ["run", f"{world}:train=64", "--agent", f"hf:{guesser}", "-k", 4, "--out", "probe.run"]
    assert cli(*probe, *sampling(world)).code == 0
    assert cli("select", "probe.run", "--out", "list.json").code == 0
    kept = [entry["task"] for entry in json.loads(Path("list.json").read_text())["tasks"] if entry["kept"]]
    warm = "--warm-start probe.run --set train.warm_learning_rate=3e-3 --set train.warm_epochs=6"
    result = train(world, guesser, "out", f"--tasks list.json --steps 1 -k 4 --reward checks {warm}")

    assert result.code == 0, result.err
    assert 0 < len(kept) < 64
    assert sorted(json.loads(Path("out/training.json").read_text())["training_tasks"]) == sorted(kept)
    assert "3 runs compared" in result.out
    assert pass_at_1("out/warm-start.run") > pass_at_1("out/before.run") + 0.2


def test_a_step_of_nothing_but_system_errors_stops_the_training(world, guesser, monkeypatch):
    roll_out = Rollouts.roll_out

    async def down(ids, most):
        raise InfrastructureError("provider", "it is down")

    monkeypatch.setattr(Rollouts, "roll_out", lambda self, task, number, _: roll_out(self, task, number, down))
    result = train(world, guesser, "out", BRIEFLY)

    assert result.code == 3
    assert "it is down" in result.err
    assert not Path("out/model").exists()


def test_a_model_that_never_passes_is_told_about_the_warm_start(world, tmp_path):
    result = train(world, model := tiny_model(tmp_path / "random"), "out", BRIEFLY)

    assert result.code == 0, result.err
    assert "--warm-start" in result.err
    assert same_weights(model, "out/model")


def test_a_folder_that_holds_no_model_is_bad_input_and_blocks_no_later_command(world, guesser):
    Path("empty").mkdir()
    result = train(world, "empty", "out", BRIEFLY)

    assert result.code == 2
    assert "empty: cannot be loaded as a Hugging Face language model" in result.err
    assert train(world, guesser, "out", BRIEFLY).code == 0
