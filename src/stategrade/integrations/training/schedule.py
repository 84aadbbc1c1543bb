"""Choose the order in which tasks are trained on."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from stategrade.core.task import Task, ToolStep

T = TypeVar("T")


def task_kind(task: Task) -> Hashable:
    """Return a task's kind, which is the sequence of tools that its solution calls."""
    return tuple(step.tool for step in task.solution or () if isinstance(step, ToolStep))


def cycle_evenly(items: Sequence[T], kind: Callable[[T], Hashable], seed: int) -> Iterator[T]:
    """Yield the items in endless shuffled epochs, with each kind spread evenly through each epoch.

    If one answer happens to be right for a whole batch, the model is pushed to always give it. Once it does, its groups
    are uniform, and it cannot learn its way back.
    """
    for epoch in count():
        generator, kinds = random.Random(f"{seed}/{epoch}"), defaultdict(list)
        for item in generator.sample(items, len(items)):
            kinds[kind(item)].append(item)
        placed = []
        for alike in kinds.values():
            offset = generator.random()
            placed += [((number + offset) / len(alike), item) for number, item in enumerate(alike)]
        yield from (item for _, item in sorted(placed, key=lambda entry: entry[0]))
