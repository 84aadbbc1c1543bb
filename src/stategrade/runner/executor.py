"""A place where attempts are made: this process, or a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from stategrade.core.attempt import Attempt, Role
from stategrade.core.prices import Price, repriced
from stategrade.core.protocols import Suite
from stategrade.results.store.schema import encode_attempt
from stategrade.runner.attempt import make_attempt
from stategrade.runner.participants import Participants


class WorkerLost(Exception):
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


class Executor(Protocol):
    async def make(self, task: str, number: int) -> Finished:
        """Raises `WorkerLost`, or `BadInput` if no attempt can work."""


class LocalExecutor:
    def __init__(self, suite: Suite, participants: Participants, seed: int, prices: Mapping[Role, Price]) -> None:
        self._backend, self._participants, self._seed, self._prices = suite.runtime, participants, seed, prices
        self._tasks = {task.id: task for task in suite.tasks}

    async def make(self, task: str, number: int) -> Finished:
        attempt = await make_attempt(self._backend, self._participants, self._tasks[task], number, self._seed)
        return Finished.of(repriced(attempt, self._prices))
