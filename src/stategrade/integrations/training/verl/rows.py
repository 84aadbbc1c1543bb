"""The rows of the dataset that verl reads. A row names a task; the agent loop makes its prompt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from stategrade.core.errors import BadInput, unknown
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import load_for_training

AGENT_NAME = "stategrade"


def rows_of(suite: Suite, tasks: Sequence[Task]) -> Iterator[dict[str, Any]]:
    for index, task in enumerate(tasks):
        yield {
            "data_source": f"stategrade/{suite.name}",
            "agent_name": AGENT_NAME,
            "prompt": [{"role": "user", "content": task.request}],
            "reward_model": {"style": "rule", "ground_truth": ""},  # verl wants the key; the end state is not shown
            "extra_info": {"index": index, "suite": suite.source, "task": task.id, "digest": task.digest},
        }


def names_a_task(extra_info: object) -> bool:
    return isinstance(extra_info, Mapping) and all(isinstance(extra_info.get(key), str) for key in ("suite", "task"))


def task_named(extra_info: Any, server_python: str | None = None) -> tuple[Suite, Task]:
    if not names_a_task(extra_info):
        raise BadInput("this row names no suite and task; write the dataset with `stategrade tasks SUITE --verl`")
    suite, tasks = _loaded(extra_info["suite"], server_python)
    if (task := tasks.get(extra_info["task"])) is None:
        raise BadInput(f"{suite.source}: {unknown('task', extra_info['task'], tasks)}")
    if extra_info.get("digest") not in (None, task.digest):
        raise BadInput(f"{suite.source}: {task.id} has changed since the dataset was written; write it again")
    return suite, task


def tasks_by_suite(extra_infos: Iterable[object]) -> list[tuple[Suite, list[Task]]]:
    """Rows for other agent loops are passed over."""
    suites, tasks = {}, defaultdict(list)
    for suite, task in map(task_named, filter(names_a_task, extra_infos)):
        suites[suite.source] = suite
        tasks[suite.source].append(task)
    return [(suite, tasks[source]) for source, suite in suites.items()]


@cache
def _loaded(source: str, server_python: str | None) -> tuple[Suite, dict[str, Task]]:
    suite = load_for_training(source, server_python=server_python)
    return suite, {task.id: task for task in suite.tasks}
