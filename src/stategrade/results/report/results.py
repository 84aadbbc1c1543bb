"""A run's attempts by task, without their transcripts. Every figure is computed from this."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, Self

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Attempt, Role, Status
from stategrade.core.prices import Price, PriceTable, prices_by_role, repriced
from stategrade.results.stats.reliability import Tally, clean_start_curve, pass_all_curve, pass_at_curve
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo


# MERGED: A record of figures as the lists and dictionaries that JSON has.
def as_plain(record: object) -> dict[str, Any]:
    """Not by pydantic alone, which refuses half a character in a key, and some keys are an agent's words."""
    data: dict[str, Any] = json.loads(json.dumps(record, default=_one_level))
    return data


def _one_level(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return to_jsonable_python(value)


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcomes:
    """How a task's attempts ended, which is all that its rates depend on."""

    info: TaskInfo
    statuses: Sequence[Status]
    stopped_early: bool  # at the first failure, by rule

    @cached_property
    def tally(self) -> Tally:
        return Tally(len(self.statuses) - self.statuses.count("error"), self.statuses.count("passed"))

    @property
    def has_failed(self) -> bool:
        return self.tally.passes < self.tally.n

    @property
    def depth(self) -> int:
        """The highest k for which its pass^k is known."""
        return max(self.info.planned, self.tally.n) if self.stopped_early and self.has_failed else self.tally.n

    @property
    def complete(self) -> bool:
        return self.depth >= self.info.planned and self.tally.n == len(self.statuses)

    def pass_all(self, most: int) -> list[float]:
        if self.stopped_early:
            return clean_start_curve([status == "passed" for status in self.statuses if status != "error"], most)
        return pass_all_curve(self.tally, most)

    def pass_at(self, most: int) -> list[float]:
        """After an early stop nobody knows whether a later attempt would have passed, so there is pass@1 alone."""
        return self.pass_all(1) if self.stopped_early else pass_at_curve(self.tally, most)


@dataclass(frozen=True)
class TaskResults(Outcomes):
    attempts: list[Attempt]
    replaced_errors: Sequence[str] = ()  # the party of each error that was made again

    @classmethod
    def of(cls, info: TaskInfo, attempts: list[Attempt], stopped_early: bool, replaced: Sequence[str] = ()) -> Self:
        return cls(info, [attempt.status for attempt in attempts], stopped_early, attempts, replaced)

    @cached_property
    def graded(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status != "error"]

    @cached_property
    def failures(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.status == "failed"]

    @property
    def sample(self) -> list[Attempt]:
        """The graded attempts that were made whatever the others gave, so that a mean over them is unbiased."""
        return self.graded[:1] if self.stopped_early else self.graded


@dataclass(frozen=True)
class Results:
    info: RunInfo
    tasks: list[TaskResults]  # a task that the agent skipped has none planned
    restated: dict[Role, Price] = field(default_factory=dict)  # the prices that replace those of the run's own time


def read_results(run: RunReader, prices: PriceTable | None = None) -> Results:
    info = run.info()
    return Results(info, list(each_task(run, prices)), prices_by_role(prices or {}, info.models))


def each_task(run: RunReader, prices: PriceTable | None = None) -> Iterator[TaskResults]:
    info = run.info()
    stated = prices_by_role(prices or {}, info.models)
    if prices and not stated:
        logger.warning("%s: the price table names none of its models, such as %s", run.path, info.agent)
    replaced = defaultdict[str, list[str]](list)
    for attempt in run.replaced():
        replaced[attempt.task] += [attempt.error.party] if attempt.error else []
    for task in run.tasks():
        attempts = [repriced(attempt, stated) for attempt in run.attempts(task.id, transcripts=False)]
        yield TaskResults.of(task, attempts, info.stop_at_first_failure, replaced[task.id])
