"""Which of a suite's tasks `--task` and `--sample` choose."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from stategrade.core.errors import BadInput, unknown
from stategrade.core.protocols import Suite
from stategrade.core.sampling import sample_tasks
from stategrade.core.task import Task


def select_tasks(suite: Suite, globs: Sequence[str], sample: int | None = None) -> list[Task]:
    """In the suite's order."""
    chosen: set[str] = set()
    for glob in globs or ["*"]:
        matching = {task.id for task in suite.tasks if task.id == glob or fnmatchcase(task.id, glob)}
        if not matching and any(task.id.startswith(f"{glob}-") for task in suite.tasks):
            raise BadInput(f"{suite.name}: unknown task {glob!r}; did you mean {glob + '-*'!r}?")
        if not matching:
            raise BadInput(f"{suite.name}: {unknown('task', glob, (task.id for task in suite.tasks))}")
        chosen |= matching
    if sample is not None:
        if sample < 1:
            raise BadInput(f"--sample must be 1 or more, not {sample}")
        chosen = sample_tasks({task.id: task.domain for task in suite.tasks if task.id in chosen}, sample)
    return [task for task in suite.tasks if task.id in chosen]
