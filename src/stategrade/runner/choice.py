"""Which of a suite's tasks `--task` and `--sample` choose."""

from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import digest
from stategrade.core.protocols import Suite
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
        chosen = _sampled([task for task in suite.tasks if task.id in chosen], sample)
    return [task for task in suite.tasks if task.id in chosen]


def _sampled(tasks: Sequence[Task], size: int) -> set[str]:
    """The start of one fixed order, in which each domain keeps its share. So a larger sample holds a smaller one."""
    if size < 1:
        raise BadInput(f"--sample must be 1 or more, not {size}")
    by_domain = defaultdict[str | None, list[str]](list)
    for task in tasks:
        by_domain[task.domain].append(task.id)
    places = {
        task: ((rank + 0.5) / len(ids), digest(task))
        for ids in by_domain.values()
        for rank, task in enumerate(sorted(ids, key=digest))
    }
    return set(sorted(places, key=places.__getitem__)[:size])
