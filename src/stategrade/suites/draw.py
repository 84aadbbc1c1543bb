"""What a suite's task generators are written with: the `workflow` decorator, and the choices that it is handed."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, TypeVar, overload

T = TypeVar("T")


class Draw:
    """The seeded choices of one task.

    All rest on `random.random()`, the one method whose results Python keeps from version to version.
    """

    def __init__(self, seed: str, turn: int, now: datetime) -> None:
        self._random, self._turn = random.Random(seed).random, turn
        self.now = now  # as suite.yaml states it

    def in_turn(self, options: Sequence[T]) -> T:
        """The first option for a workflow's first task, and so on round, so that no case is left to luck."""
        return _ordered(options)[self._turn % len(options)]

    def one_of(self, options: Sequence[T]) -> T:
        return _ordered(options)[self.between(0, len(options) - 1)]

    def some_of(self, options: Sequence[T], count: int) -> list[T]:
        """`count` different items, in a random order."""
        left = list(_ordered(options))
        if not 0 <= count <= len(left):
            raise ValueError(f"cannot draw {count} of {len(left)} options")
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(count)]

    def between(self, low: int, high: int, step: int = 1) -> int:
        """Both ends are included."""
        try:
            options = range(low, high + 1, step)
        except TypeError:
            raise TypeError(
                f"`between` takes whole numbers, not {low!r}, {high!r} and the step {step!r}; "
                "for a fraction write `draw.between(70, 99) / 10`, and for a date `draw.day(draw.between(1, 30))`"
            ) from None
        if not options:
            raise ValueError(f"there is no number between {low} and {high}")
        return options[int(self._random() * len(options))]

    def chance(self, share: float) -> bool:
        return self._random() < share

    def day(self, offset: int = 0) -> date:
        """The date that many days after the suite's today; before it if negative."""
        return self.now.date() + timedelta(days=offset)


def _ordered(options: Sequence[T]) -> Sequence[T]:
    if not isinstance(options, Sequence):
        raise TypeError(f"the options need a fixed order, as in a list or a tuple, not a {type(options).__name__}")
    if not options:
        raise ValueError("there is no option to draw from")
    return options


Generator = Callable[[Draw], Mapping[str, Any]]


@dataclass(frozen=True)
class Workflow:
    generate: Generator
    tasks: int
    held_out: bool

    @property
    def name(self) -> str:
        return self.generate.__name__.replace("_", "-")

    def __call__(self, draw: Draw) -> Mapping[str, Any]:
        return self.generate(draw)


@overload
def workflow(function: Generator, /) -> Workflow: ...
@overload
def workflow(*, tasks: int = 10, held_out: bool = False) -> Callable[[Generator], Workflow]: ...
def workflow(
    function: Generator | None = None, /, *, tasks: int = 10, held_out: bool = False
) -> Workflow | Callable[[Generator], Workflow]:
    """Mark a function that takes a `Draw` and returns one task, with the keys of a task file.

    It gives `tasks` evaluation tasks and, unless it is `held_out`, any number of others for training.
    """
    if not isinstance(tasks, int) or tasks < 0:
        raise ValueError(f"`tasks` must be a whole number, 0 or more, not {tasks!r}")

    def mark(generate: Generator) -> Workflow:
        return Workflow(generate, tasks, held_out)

    return mark if function is None else mark(function)
