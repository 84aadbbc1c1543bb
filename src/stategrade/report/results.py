"""A run's attempts by task, without their transcripts. Every figure is computed from this."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from stategrade.core.attempt import Attempt
from stategrade.core.prices import PriceTable, prices_by_role, repriced
from stategrade.stats.reliability import Tally, clean_start_curve, pass_all_curve, pass_at_curve
from stategrade.store.reader import RunReader
from stategrade.store.records import RunInfo, TaskInfo

logger = logging.getLogger(__name__)

_LONG_RUN = 20_000  # attempts; below it, saving memory is not worth the time


@dataclass(frozen=True)
class TaskResults:
    info: TaskInfo
    attempts: list[Attempt]
    stopped_early: bool  # at the first failure, by rule

    @cached_property
    def graded(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status != "error"]

    @cached_property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status == "failed"]

    @property
    def tally(self) -> Tally:
        return Tally(len(self.graded), len(self.graded) - len(self.failures))

    @property
    def sample(self) -> list[Attempt]:
        """The graded attempts that were made whatever the others gave, so that a mean over them is unbiased."""
        return self.graded[:1] if self.stopped_early else self.graded

    @property
    def depth(self) -> int:
        """The highest k for which its pass^k is known."""
        return max(self.info.planned, len(self.graded)) if self.stopped_early and self.failures else len(self.graded)

    @property
    def complete(self) -> bool:
        return self.depth >= self.info.planned and len(self.graded) == len(self.attempts)

    def pass_all(self, most: int) -> list[float]:
        if self.stopped_early:
            return clean_start_curve([attempt.status == "passed" for attempt in self.graded], most)
        return pass_all_curve(self.tally, most)

    def pass_at(self, most: int) -> list[float]:
        """After an early stop nobody knows whether a later attempt would have passed, so there is pass@1 alone."""
        return self.pass_all(1) if self.stopped_early else pass_at_curve(self.tally, most)


@dataclass(frozen=True)
class Results:
    info: RunInfo
    tasks: list[TaskResults]  # a task that the agent skipped has none planned


def read_results(run: RunReader, prices: PriceTable | None = None) -> Results:
    info = run.info()
    stated = prices_by_role(prices or {}, info.models)
    if prices and not stated:
        logger.warning("%s: the price table names none of its models, such as %s", run.path, info.agent)
    tasks, described = [], run.tasks()
    gathered = _sharing_parts if sum(task.planned for task in described) > _LONG_RUN else list
    for task in described:
        attempts = gathered(repriced(attempt, stated) for attempt in run.attempts(task.id, transcripts=False))
        tasks.append(TaskResults(task, attempts, info.stop_at_first_failure))
    return Results(info, tasks)


def _sharing_parts(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Most attempts at a task end alike. Holding what they have in common once keeps a long run small."""
    first_of_kind: dict[tuple[object, ...], Attempt] = {}
    shared = []
    for attempt in attempts:
        first = first_of_kind.setdefault((attempt.status, attempt.blame, repr(attempt.findings)), attempt)
        alike = replace(first, number=attempt.number, usage=attempt.usage or first.usage, seconds=attempt.seconds)
        shared.append(alike if alike == attempt else attempt)
    return shared
