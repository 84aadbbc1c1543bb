"""Define the `Executor` that the scheduler hands attempts to, and the executor that runs them in this process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from stategrade.core.attempt import Attempt, Role
from stategrade.core.prices import Price, reprice_attempt
from stategrade.core.protocols import Suite
from stategrade.results.store.schema import encode_attempt
from stategrade.runner.attempt import make_attempt
from stategrade.runner.participants import Participants


class Executor(Protocol):
    """An executor makes attempts: in this process, in a worker process or on a cluster."""

    async def make(self, task: str, number: int) -> FinishedAttempt:
        """Make one attempt. Raise `WorkerLost` if the worker dies, or `BadInput` if no attempt can work."""


class LocalExecutor:
    """This executor makes attempts in the current process."""

    def __init__(self, suite: Suite, participants: Participants, seed: int, prices: Mapping[Role, Price]) -> None:
        self._runtime = suite.runtime
        self._tasks = {task.id: task for task in suite.tasks}
        self._participants = participants
        self._seed = seed
        self._prices = prices

    async def make(self, task: str, number: int) -> FinishedAttempt:
        attempt = await make_attempt(self._runtime, self._participants, self._tasks[task], number, self._seed)
        return FinishedAttempt.from_attempt(reprice_attempt(attempt, self._prices))


@dataclass(frozen=True, slots=True)
class FinishedAttempt:
    """This is an attempt that is ready to be saved. The executor encodes it, so the single writer has little to do."""

    attempt: Attempt  # without its events and changes
    encoded: tuple[str, bytes]  # the whole attempt, as the run file stores it
    warnings: tuple[str, ...] = ()  # what the worker has logged since its previous attempt

    @classmethod
    def from_attempt(cls, attempt: Attempt) -> FinishedAttempt:
        return cls(replace(attempt, events=[], changes=[]), encode_attempt(attempt))


class WorkerLost(Exception):
    """A worker died, and the attempts that it was making are lost."""
