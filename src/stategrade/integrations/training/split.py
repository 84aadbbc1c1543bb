"""Which tasks a model is trained on, and which ones measure it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import refuse_evaluation_only
from stategrade.integrations.training.overlap import Overlap, overlap, same_content
from stategrade.integrations.training.selection_list import listed_tasks
from stategrade.suites.workflows import HELD_OUT_TAG

ONE_IN = 5  # of a suite's tasks is held out, where nothing says which


@dataclass(frozen=True)
class Split:
    suite: Suite
    tasks: Sequence[Task]
    evaluation_suite: Suite
    evaluation_tasks: Sequence[Task]
    overlap: Overlap


def split(suite: Suite, task_list: Path | None, evaluation: str | None, load: Callable[[str], Suite]) -> Split:
    """Raises `BadInput` if any task that would be trained on is for evaluation only."""
    tagged = [task for task in suite.tasks if HELD_OUT_TAG in task.tags]
    others = [task for task in suite.tasks if HELD_OUT_TAG not in task.tags]
    tasks = listed_tasks(task_list, suite) if task_list else others or tagged
    refuse_evaluation_only(suite, tasks)

    generated = re.fullmatch(r"(.+):train=\d+", suite.source)
    if name := evaluation or (generated and generated[1]):
        measuring = load(name)
        held_out = list(measuring.tasks)
    else:
        measuring, held_out = suite, tagged or _set_aside(suite)
        aside = {task.id for task in held_out}
        if not (tasks := [task for task in tasks if task.id not in aside]):
            raise BadInput(f"{suite.source}: no task is left to train on once some are held out; add tasks or --eval")
    shared = overlap(suite, tasks, measuring, held_out)
    shared.refuse_identical()
    return Split(suite, tasks, measuring, held_out, shared)


def _set_aside(suite: Suite) -> list[Task]:
    """The same ones for every seed and task list, each with its duplicates."""
    groups = sorted(same_content(suite, suite.tasks), key=lambda group: digest(min(task.id for task in group)))
    return [task for group in groups[: max(len(groups) // ONE_IN, 1)] for task in group]
