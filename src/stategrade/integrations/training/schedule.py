"""The order in which tasks are trained on."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import count
from typing import TypeVar

from stategrade.core.task import Task, ToolStep

T = TypeVar("T")


def kind_of(task: Task) -> Hashable:
    """The tools that its solution calls."""
    return tuple(step.tool for step in task.solution or () if isinstance(step, ToolStep))


def evenly(items: Sequence[T], kind: Callable[[T], Hashable], seed: int) -> Iterator[T]:
    """Every item once, and again without end, with each kind spread through each pass.

    A batch in which one answer happens to be right pushes a model towards always giving it, and once it always does,
    its groups are uniform and it cannot learn its way back.
    """
    for epoch in count():
        chance, kinds = random.Random(f"{seed}/{epoch}"), defaultdict(list)
        for item in chance.sample(items, len(items)):
            kinds[kind(item)].append(item)
        placed = []
        for alike in kinds.values():
            offset = chance.random()
            placed += [((number + offset) / len(alike), item) for number, item in enumerate(alike)]
        yield from (item for _, item in sorted(placed, key=lambda entry: entry[0]))
