"""Split tasks into a training set and an evaluation set."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import refuse_evaluation_only
from stategrade.integrations.training.overlap import Overlap, group_duplicates, measure_overlap
from stategrade.integrations.training.task_list import read_task_list
from stategrade.suites.workflows import HELD_OUT_TAG

_HOLD_OUT_ONE_IN = 5  # one task in this many is held out, if no tag or option chooses them


@dataclass(frozen=True)
class Split:
    suite: Suite
    tasks: Sequence[Task]
    evaluation_suite: Suite
    evaluation_tasks: Sequence[Task]
    overlap: Overlap


def split_tasks(suite: Suite, task_list: Path | None, evaluation: str | None, load: Callable[[str], Suite]) -> Split:
    """Choose both sets. Raise `BadInput` if a task that would be trained on is for evaluation only.

    The evaluation set is the first of these that exists: the suite named by `evaluation`, the suite that the training
    tasks were generated from, the tasks tagged as held out, or a fifth of the tasks.
    """
    tagged = [task for task in suite.tasks if HELD_OUT_TAG in task.tags]
    others = [task for task in suite.tasks if HELD_OUT_TAG not in task.tags]
    tasks = read_task_list(task_list, suite) if task_list else others or tagged
    refuse_evaluation_only(suite, tasks)

    generated = re.fullmatch(r"(.+):train=\d+", suite.source)
    if name := evaluation or (generated and generated[1]):
        evaluation_suite = load(name)
        held_out = list(evaluation_suite.tasks)
    else:
        evaluation_suite, held_out = suite, tagged or _choose_held_out(suite)
        held_out_ids = {task.id for task in held_out}
        if not (tasks := [task for task in tasks if task.id not in held_out_ids]):
            raise BadInput(f"{suite.source}: no task is left to train on once some are held out; add tasks or --eval")
    shared = measure_overlap(suite, tasks, evaluation_suite, held_out)
    shared.refuse_identical()
    return Split(suite, tasks, evaluation_suite, held_out, shared)


def _choose_held_out(suite: Suite) -> list[Task]:
    """Choose the tasks to hold out, with their duplicates. The choice does not depend on the seed or the task list."""
    groups = sorted(group_duplicates(suite, suite.tasks), key=lambda group: digest(min(task.id for task in group)))
    return [task for group in groups[: max(len(groups) // _HOLD_OUT_ONE_IN, 1)] for task in group]
