import json
from pathlib import Path

import numpy as np
import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.integrations.training.selection import BANDS, estimate_band
from stategrade.integrations.training.task_list import read_task_list
from support.command import cli
from support.runs import marks, write_run
from support.suites import LIBRARY, copy_of_library


def decisions(*arguments):
    result = cli("select", *arguments)
    assert result.code == 0, result.err
    return {entry["task"]: entry for entry in result.json["tasks"]}


def kept(*arguments):
    return [task for task, entry in decisions(*arguments).items() if entry["kept"]]


@pytest.mark.parametrize("attempts", [1, 4, 8, 20])
def test_the_band_is_the_one_with_the_most_probability(attempts):
    # With p = sin²θ the Jeffreys prior is flat in θ, so a plain sum over a grid is the posterior.
    rates = np.sin((np.arange(20_000) + 0.5) / 20_000 * np.pi / 2) ** 2
    for passes in range(attempts + 1):
        weights = rates**passes * (1 - rates) ** (attempts - passes)
        masses = {name: weights[(low < rates) & (rates <= high)].sum() for name, (low, high) in BANDS.items()}
        found = estimate_band(passes, attempts)
        assert found.probability == pytest.approx(max(masses.values()) / weights.sum(), abs=1e-3)
        assert masses[found.band] == pytest.approx(max(masses.values()), rel=3e-3)
        ends = np.interp([0.025, 0.975], weights.cumsum() / weights.sum(), rates)
        assert found.interval == pytest.approx(tuple(ends), abs=1e-3)


@pytest.mark.slow
def test_the_published_bands_are_kept_and_every_task_has_its_reason():
    run = write_run("probe.run", {str(passes): marks(passes) for passes in (0, 1, 2, 10, 17, 19, 20)})
    assert {task: (entry["kept"], entry["reason"]) for task, entry in decisions(run).items()} == {
        "0": (False, "too hard: passed 0 of 20"),
        "1": (False, "too hard: passed 1 of 20"),
        "2": (True, "hard: passed 2 of 20"),
        "10": (True, "medium: passed 10 of 20"),
        "17": (True, "easy: passed 17 of 20"),
        "19": (False, "too easy: passed 19 of 20"),
        "20": (False, "too easy: passed 20 of 20"),
    }
    assert kept(run, "--band", "too-hard", "--band", "medium") == ["0", "1", "10"]
    assert "Kept 3 of 7 tasks for openai/model: 1 hard, 1 medium, 1 easy." in cli("select", run).err


@pytest.mark.slow
def test_system_errors_are_neither_failures_nor_attempts():
    run = write_run("probe.run", {"steady": "." * 10 + "E" * 10, "few": ".FEEEEEE", "none": "EEEE"})
    found = decisions(run)
    assert (found["steady"]["band"], found["steady"]["attempts"], found["steady"]["errors"]) == ("too-easy", 10, 10)
    assert found["few"]["reason"] == "2 graded attempts and 6 system errors, where 4 graded are needed"
    assert found["none"]["band"] is None
    assert kept(run) == []
    assert kept(run, "--min-attempts", 1) == ["few"]


def test_a_stronger_agent_has_to_have_passed():
    probe = write_run("probe.run", dict.fromkeys(("solved", "failed", "broken", "absent"), ".FFF"))
    strong = write_run("strong.run", {"solved": "FF.", "failed": "FFE", "broken": "EE"}, agent="openai/strong")
    assert [entry["reason"] for entry in decisions(probe, "--solved-by", strong).values()] == [
        "hard: passed 1 of 4; the stronger agent solved it",
        "the stronger agent passed 0 of 2",
        *["the stronger agent has no graded attempt at it"] * 2,
    ]
    other = cli("select", probe, "--solved-by", write_run("other.run", {"else": "."}))
    assert (other.code, other.out) == (2, "")
    assert "has none of the probe's tasks" in other.err


@pytest.mark.slow
def test_the_list_gives_training_the_kept_tasks_for_as_long_as_they_are_the_same():
    folder = copy_of_library()
    stategrade.run(folder, "sloppy:0.5", k=6, out="probe.run", state_only=True)
    assert cli("select", "probe.run", "--out", "list.json").code == 0
    chosen = [entry["task"] for entry in json.loads(Path("list.json").read_text())["tasks"] if entry["kept"]]
    assert "first-renewal" in chosen
    assert [task.id for task in read_task_list(Path("list.json"), stategrade.load(folder))] == chosen
    rows = cli("tasks", folder, "--tasks", "list.json", "--verl", "train").lines
    assert [row["extra_info"]["task"] for row in rows] == chosen

    file = folder / "tasks" / "first-renewal.yaml"
    file.write_text(file.read_text() + "\nlimits: {turns: 9}\n")
    with pytest.raises(BadInput, match="first-renewal changed since the probe run"):
        read_task_list(Path("list.json"), stategrade.load(folder))
    stategrade.run(folder, "reference", k=1, out="strong.run", state_only=True)
    reason = decisions("probe.run", "--solved-by", "strong.run")["first-renewal"]["reason"]
    assert reason == "the stronger agent met another version of it"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("- first-renewal", "is not a task list"),
        ('{"tasks": [{"task": "first-renewal", "kept": true, "kept": false}]}', "kept"),
        ('{"tasks": ["first-renewal"]}', r"tasks\[0\]"),
        ('{"tasks": [{"task": "first-renewal", "kept": "no"}]}', r"tasks\[0\].kept"),
        ('{"tasks": [{"task": "first-renewal", "kept": false}]}', "keeps no task"),
        ('{"tasks": [{"task": "first-renewl", "kept": true}]}', "did you mean 'first-renewal'"),
        ('{"suite": "bank:train=9", "tasks": [{"task": "x", "kept": true}]}', "was made for bank:train=9"),
    ],
)
def test_a_bad_list_is_refused(text, problem):
    Path("list.json").write_text(text)
    with pytest.raises(BadInput, match=f"list.json:.*{problem}"):
        read_task_list(Path("list.json"), stategrade.load(LIBRARY))


def test_bad_options_lose_nothing():
    run = write_run("probe.run", [".FFF"])
    assert "did you mean 'medium'" in cli("select", run, "--band", "medum").err
    assert cli("select", run, "--out", run).code == 2
    assert kept(run) == ["t0"]
