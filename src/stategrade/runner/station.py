"""A place where attempts are made: this process, or a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from stategrade.core.attempt import Attempt, Role
from stategrade.core.prices import Price, repriced
from stategrade.core.protocols import Suite
from stategrade.runner.attempt import make_attempt
from stategrade.runner.cast import Cast
from stategrade.store.layout import encode_attempt


class StationLost(Exception):
    """The worker is gone, and so are the attempts that it was making."""


@dataclass(frozen=True, slots=True)
class Finished:
    """Encoded where it was made, so that the one writer has little to do."""

    attempt: Attempt  # without its transcript
    encoded: tuple[str, bytes]
    warnings: tuple[str, ...] = ()  # that a worker has logged since its last attempt

    @classmethod
    def of(cls, attempt: Attempt) -> "Finished":
        return cls(replace(attempt, events=[], changes=[]), encode_attempt(attempt))


class Station(Protocol):
    async def make(self, task: str, number: int) -> Finished:
        """Raises `StationLost`, or `BadInput` if no attempt can work."""


class ThisProcess:
    def __init__(self, suite: Suite, cast: Cast, seed: int, prices: Mapping[Role, Price]) -> None:
        self._backend, self._cast, self._seed, self._prices = suite.backend, cast, seed, prices
        self._tasks = {task.id: task for task in suite.tasks}

    async def make(self, task: str, number: int) -> Finished:
        attempt = await make_attempt(self._backend, self._cast, self._tasks[task], number, self._seed)
        return Finished.of(repriced(attempt, self._prices))
