"""The order of a run's attempts: every task's first, then every task's second."""

from collections import deque
from collections.abc import Iterable

from stategrade.core.attempt import Attempt
from stategrade.core.task import Task


class Queue:
    """Where tasks stop at their first failure, a task's next attempt waits for the one before it."""

    def __init__(self, waiting: Iterable[tuple[Task, list[int]]], stop_at_first_failure: bool) -> None:
        self._turns = deque((task, deque(numbers)) for task, numbers in waiting if numbers)
        self._held: dict[str, tuple[Task, deque[int]]] = {}
        self._one_at_a_time = stop_at_first_failure
        self.waiting = sum(len(numbers) for _, numbers in self._turns)

    @property
    def has_ready(self) -> bool:
        return bool(self._turns)

    def take(self) -> tuple[Task, int]:
        task, numbers = self._turns.popleft()
        number = numbers.popleft()
        self.waiting -= 1
        if numbers and self._one_at_a_time:
            self._held[task.id] = task, numbers
        elif numbers:
            self._turns.append((task, numbers))
        return task, number

    def finish(self, attempt: Attempt) -> None:
        if (held := self._held.pop(attempt.task, None)) is None:
            return
        if attempt.status == "failed":
            self.waiting -= len(held[1])
        else:
            self._turns.append(held)
