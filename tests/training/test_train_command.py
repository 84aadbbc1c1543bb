"""What `train` decides before it needs its extra."""

import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.integrations.training.curve import RewardCurve, Step
from stategrade.integrations.training.folder import TrainingFolder
from stategrade.integrations.training.schedule import cycle_evenly
from stategrade.integrations.training.split import split_tasks
from support.command import cli
from support.suites import make_suite, write


@pytest.fixture(autouse=True)
def _without_the_extra(monkeypatch):
    monkeypatch.setattr("stategrade.agents.local.extra.find_spec", lambda name: None)


def train(suite, *flags):
    return cli("train", suite, "--model", "owner/model", "--out", "out", *flags)


def own_suite(count, **more):
    tasks = {f"tasks/n{number}.yaml": f"request: Do {number}.\nexpect: []" for number in range(count - 1)}
    files = tasks | {f"tasks/{name}.yaml": text for name, text in more.items()}
    return make_suite("create table t (x);", "expect: []", files=files)


def ids(tasks):
    return {task.id for task in tasks}


@pytest.mark.slow
def test_evaluation_tasks_are_refused_before_any_library_of_the_extra_is_imported():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "stategrade",
        "train",
        "retail",
        "--model",
        "a/b",
        "--out",
        "o",
    ]
    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 2
    assert "for evaluation only" in result.stderr
    assert not {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()} & {"torch", "transformers"}
    assert not Path("o").exists()


@pytest.mark.parametrize(
    ("suite", "flags", "message"),
    [
        ("kiosk", [], "for evaluation only"),
        ("kiosk:train=8", ["--eval", "kiosk:train=4"], "also evaluation tasks"),
        ("kiosk:train=8", [], "pip install '.[train]'"),
        ("kiosk:train=8", ["--steps", "0"], "would change nothing"),
        ("kiosk:train=8", ["--steps", "-1"], "--steps: "),
        ("kiosk:train=8", ["--learning-rate", "nan"], "--learning-rate: "),
        ("kiosk:train=8", ["--reward", "length"], "'verdict' or 'checks'"),
        ("kiosk:train=8", ["--set", "train.group_size=1"], "train.group_size: "),
        ("kiosk:train=8", ["--set", "train.group_sise=4"], "did you mean 'group_size'"),
        ("kiosk:train=8", ["--set", "train.steps=4"], "it has a flag, --steps"),
        ("kiosk:train=8", ["--set", "agent.temperature=0"], "all alike"),
        ("kiosk:train=8", ["--set", "agent.top_p=0.9"], "unknown key 'top_p'"),
        ("kiosk:train=8", ["--model", "./gone"], "neither a folder nor a name"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(suite, flags, message):
    result = train(suite, *flags)

    assert result.code == 2
    assert message in result.err
    assert not Path("out").exists()


def test_rubrics_without_a_judge_are_refused_before_the_extra_is_asked_for():
    result = train(own_suite(5, judged="request: Greet me.\nexpect: []\nrubrics: [Was it polite?]"))

    assert result.code == 2
    assert "there is no judge" in result.err


def test_a_local_agent_names_the_missing_extra():
    result = cli("run", "kiosk", "--agent", "hf:owner/model")

    assert result.code == 2
    assert "pip install '.[train]'" in result.err


def test_generated_tasks_are_measured_on_their_suites_evaluation_tasks():
    sets = split_tasks(stategrade.load("kiosk:train=8"), None, None, stategrade.load)

    assert (len(sets.tasks), sets.evaluation_suite.source, len(sets.evaluation_tasks)) == (8, "kiosk", 60)


def test_a_fifth_of_written_tasks_is_held_out_with_its_duplicates_unless_some_are_tagged():
    copies = {f"copy{number}": f"request: Do {number}.\nexpect: []" for number in range(9)}
    sets = split_tasks(stategrade.load(own_suite(10, **copies)), None, None, stategrade.load)
    tagged = own_suite(10, mine="request: Mine.\nexpect: []\ntags: [held-out]")

    assert len({task.request for task in sets.evaluation_tasks}) == 2
    assert len(sets.tasks) + len(sets.evaluation_tasks) == 19
    assert not {task.request for task in sets.tasks} & {task.request for task in sets.evaluation_tasks}
    assert ids(split_tasks(stategrade.load(tagged), None, None, stategrade.load).evaluation_tasks) == {"mine"}
    with pytest.raises(BadInput, match="no task is left to train on"):
        split_tasks(stategrade.load(own_suite(1)), None, None, stategrade.load)


def test_each_pass_has_every_task_once_and_each_batch_its_share_of_each_kind():
    items = [(kind, number) for kind, count in (("pay", 30), ("deny", 10)) for number in range(count)]
    order = list(islice(cycle_evenly(items, lambda item: item[0], seed=3), 80))

    assert sorted(order[:40]) == sorted(order[40:]) == sorted(items)
    assert order[:40] != order[40:]
    assert all(Counter(kind for kind, _ in order[n : n + 4])["deny"] == 1 for n in range(0, 80, 4))


def test_a_folder_with_other_files_or_another_training_under_way_is_left_alone():
    with (
        pytest.raises(BadInput, match="holds other files"),
        TrainingFolder(write(Path("mine"), {"a": "b"})).locked({}, {}),
    ):
        pass
    with TrainingFolder(Path("out")).locked({}, {}):
        second = TrainingFolder(Path("out")).locked({}, {})
        with pytest.raises(BadInput, match="another training is using it"), second:
            pass
    assert [file.name for file in Path("mine").iterdir()] == ["a"]


@pytest.mark.slow
def test_no_fixed_answer_solves_the_kiosk():
    async def always_both(episode):
        order = int("".join(filter(str.isdigit, episode.request)))
        await episode.call("refund", {"id": order})
        await episode.call("reject", {"id": order})

    assert stategrade.run("kiosk", always_both, k=1, workers=1).report()["pass_at"]["1"] == 0.5


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        ([(0, 4)] * 3, "--warm-start"),
        ([(0.5, 1), *[(0.5, 4)] * 3], "train.group_size"),
        ([(0.5, 1), *[(0.5, 4)] * 4], None),  # it has been said
        ([(0.5, 1), *[(1, 4)] * 3], None),  # all is learned
        ([(0.5, 4), (0.5, 3), (0.5, 4)], None),
    ],
)
def test_steps_that_teach_nothing_get_advice(tmp_path, steps, advice):
    curve = RewardCurve(tmp_path)
    curve.steps = [Step(n, passed, passed, 4, uniform, 0, 1, 1) for n, (passed, uniform) in enumerate(steps, 1)]

    assert advice in curve.advice() if advice else curve.advice() is None
