"""Write and read the rows of verl's dataset. A row only names a task, and the agent loop builds the prompt."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.integrations.training.leaks import load_for_training

AGENT_NAME = "stategrade"


def build_rows(suite: Suite, tasks: Sequence[Task]) -> Iterator[dict[str, Any]]:
    """Yield a dataset row for each task."""
    for index, task in enumerate(tasks):
        yield {
            "data_source": f"stategrade/{suite.name}",
            "agent_name": AGENT_NAME,
            "prompt": [{"role": "user", "content": task.request}],
            "reward_model": {
                "style": "rule",
                "ground_truth": "",
            },  # verl requires the key; the expected state stays hidden
            "extra_info": {"index": index, "suite": suite.source, "task": task.id, "digest": task.digest},
        }


def _names_task(extra_info: object) -> bool:
    return isinstance(extra_info, Mapping) and all(isinstance(extra_info.get(key), str) for key in ("suite", "task"))


def find_task(extra_info: Any, server_python: str | None = None) -> tuple[Suite, Task]:
    """Return the suite and task that a row names. Raise `BadInput` if the task is missing or has changed."""
    if not _names_task(extra_info):
        raise BadInput("this row names no suite and task; write the dataset with `stategrade tasks SUITE --verl`")
    suite, tasks = _load_cached(extra_info["suite"], server_python)
    if (task := tasks.get(extra_info["task"])) is None:
        raise BadInput(f"{suite.source}: {describe_unknown('task', extra_info['task'], tasks)}")
    if extra_info.get("digest") not in (None, task.digest):
        raise BadInput(f"{suite.source}: {task.id} has changed since the dataset was written; write it again")
    return suite, task


def group_tasks_by_suite(extra_infos: Iterable[object]) -> list[tuple[Suite, list[Task]]]:
    """Group the rows' tasks by suite. Rows for other agent loops are skipped."""
    suites, tasks = {}, defaultdict(list)
    for suite, task in map(find_task, filter(_names_task, extra_infos)):
        suites[suite.source] = suite
        tasks[suite.source].append(task)
    return [(suite, tasks[source]) for source, suite in suites.items()]


@cache
def _load_cached(source: str, server_python: str | None) -> tuple[Suite, dict[str, Task]]:
    suite = load_for_training(source, server_python=server_python)
    return suite, {task.id: task for task in suite.tasks}
