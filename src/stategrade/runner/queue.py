"""The order of a run's attempts."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from stategrade.core.attempt import Attempt

_STREAKS = (1, 19)  # attempts at one task before the next has its turn; the last length goes on


@dataclass(slots=True)
class _Waiting:
    task: str
    numbers: deque[int]
    turns: int = 0


class Queue:
    """Every task's first attempt comes first, so that an early score is of the whole suite.

    Later ones go in streaks to one taker, which can then reuse what it set up for the task. `evenly` gives that up, for
    a run that may be cut short. Where tasks stop at their first failure, an attempt waits for the one before it.
    """

    def __init__(self, waiting: Iterable[tuple[str, list[int]]], *, stop_at_first_failure: bool, evenly: bool) -> None:
        self._turns = deque(_Waiting(task, deque(numbers)) for task, numbers in waiting if numbers)
        self._streaks: dict[object, _Waiting] = {}  # by taker
        self._held: dict[str, _Waiting] = {}
        self._again: deque[tuple[str, int]] = deque()
        self._one_at_a_time = stop_at_first_failure
        self._lengths = (1,) if evenly or stop_at_first_failure else _STREAKS
        self.waiting = sum(len(entry.numbers) for entry in self._turns)

    @property
    def has_ready(self) -> bool:
        return bool(self._again or self._turns or self._streaks)

    def take(self, taker: object) -> tuple[str, int]:
        self.waiting -= 1
        if self._again:
            return self._again.popleft()
        if taker not in self._streaks and self._turns:
            self._streaks[taker] = self._next_streak()
        owner = taker if taker in self._streaks else next(iter(self._streaks))
        streak = self._streaks[owner]
        number = streak.numbers.popleft()
        if not streak.numbers:
            del self._streaks[owner]
        return streak.task, number

    def put_back(self, task: str, number: int) -> None:
        self.waiting += 1
        self._again.append((task, number))

    def finish(self, attempt: Attempt) -> None:
        if (held := self._held.pop(attempt.task, None)) is None:
            return
        if attempt.status == "failed":
            self.waiting -= len(held.numbers)
        else:
            self._turns.append(held)

    def _next_streak(self) -> _Waiting:
        entry = self._turns.popleft()
        length = min(self._lengths[min(entry.turns, len(self._lengths) - 1)], len(entry.numbers))
        streak = _Waiting(entry.task, deque(entry.numbers.popleft() for _ in range(length)))
        entry.turns += 1
        if entry.numbers and self._one_at_a_time:
            self._held[entry.task] = entry
        elif entry.numbers:
            self._turns.append(entry)
        return streak
