"""Test what the manual promises of every bundled world."""

import ast
import logging
import shutil

import pytest

import stategrade
from stategrade.api import WORLDS
from stategrade.core.task import SayStep, ToolStep
from support.command import cli
from support.worlds import load_world

pytestmark = pytest.mark.parametrize("world", ["retail", "travel", "insurance", "bank", "helpdesk"])


def statuses(suite, agent, tasks=()):
    run = stategrade.run(suite, agent, k=1, tasks=tasks, state_only=True, workers=1)
    return [attempt.status for attempt in run.attempts()]


@pytest.mark.slow
def test_it_has_the_size_and_variety_that_the_manual_gives(world):
    suite = load_world(world)
    tasks, backend = suite.tasks, suite.runtime
    workflows = {task.tags[0] for task in tasks if task.id.startswith(f"{task.tags[0]}-")}

    assert len(backend.sandboxes.store.tables) >= 8
    assert len(backend.sandboxes.tools) >= 15  # with search_knowledge
    assert len(tasks[0].policy.replace("|", "").replace("-", "").split()) >= 900
    assert len(workflows) >= 10
    assert len({task.content for task in tasks}) == len(tasks) >= 100
    assert all(3 <= sum(isinstance(step, ToolStep) for step in task.solution) <= 12 for task in tasks)
    assert all(isinstance(task.solution[-1], SayStep) for task in tasks)
    assert all(end.expect is not None for rules in backend.rules.values() for end in rules.end_states)
    assert sum(bool({"refusal", "escalation"} & set(task.tags)) for task in tasks) >= len(tasks) / 5
    assert any("two-requests" in task.tags for task in tasks)
    assert any(len(rules.end_states) > 1 for rules in backend.rules.values())
    assert any(task.needs_judge for task in tasks)
    assert "\npinned: " in (WORLDS / world / "suite.yaml").read_text()


def test_it_is_written_against_the_public_api_alone(world):
    nodes = [node for file in (WORLDS / world).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    ours = [node for node in imports if "stategrade" in ast.unparse(node)]

    assert {getattr(node, "module", None) for node in ours} == {"stategrade"}
    assert {alias.name for node in ours for alias in node.names} <= set(stategrade.__all__)


@pytest.mark.parametrize("sample", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["sample", "rest"])
def test_reference_passes_every_task_and_idle_none(world, sample, caplog):
    suite = load_world(world)
    tasks = [task.id for number, task in enumerate(suite.tasks) if (number % 16 == 0) == sample]

    with caplog.at_level(logging.WARNING):
        assert statuses(suite, "reference", tasks) == ["passed"] * len(tasks)
    assert caplog.messages == []
    assert statuses(suite, "idle", tasks) == ["failed"] * len(tasks)


@pytest.mark.slow
def test_a_copy_of_its_folder_has_the_same_tasks(world):
    copy = stategrade.load(shutil.copytree(WORLDS / world, "my-suite"))

    assert [task.digest for task in copy.tasks] == [task.digest for task in load_world(world).tasks]


@pytest.mark.slow
def test_training_tasks_are_sound_and_leave_whole_workflows_out(world):
    evaluation, training = load_world(world).tasks, stategrade.load(f"{world}:train=200")
    held_out = {task.tags[0] for task in evaluation if "held-out" in task.tags}

    assert len(held_out) >= 2
    assert not held_out & {task.tags[0] for task in training.tasks}
    assert not {task.content for task in evaluation} & {task.content for task in training.tasks}
    assert statuses(training, "reference") == ["passed"] * 200


@pytest.mark.slow
def test_the_audit_finds_nothing(world):
    done = cli("audit", world, "--json")

    assert (done.code, done.json["tasks"], done.json["findings"]) == (0, len(load_world(world).tasks), [])
