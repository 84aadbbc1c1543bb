"""Load a run's attempts by task, without their transcripts. Every reported figure is computed from these records."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Attempt, Role, Status
from stategrade.core.prices import Price, PriceTable, find_role_prices, reprice_attempt
from stategrade.results.report.explanations import explain_by_passes, lacks_calls
from stategrade.results.stats.reliability import Tally, pass_all_curve, pass_at_curve, streak_curve
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo, TaskInfo

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskOutcomes:
    """Holds the statuses of a task's attempts, which are all that its rates depend on."""

    info: TaskInfo
    statuses: Sequence[Status]
    stopped_early: bool  # whether the run used --stop-at-first-failure

    @cached_property
    def tally(self) -> Tally:
        return Tally(len(self.statuses) - self.statuses.count("error"), self.statuses.count("passed"))

    @property
    def has_failed(self) -> bool:
        return self.tally.passes < self.tally.n

    @property
    def max_k(self) -> int:
        """Return the highest k for which the task's pass^k is known."""
        return max(self.info.planned, self.tally.n) if self.stopped_early and self.has_failed else self.tally.n

    @property
    def complete(self) -> bool:
        return self.max_k >= self.info.planned and self.tally.n == len(self.statuses)

    def pass_all(self, max_k: int) -> list[float]:
        """Return pass^k for k from 1 to `max_k`."""
        if self.stopped_early:
            return streak_curve([status == "passed" for status in self.statuses if status != "error"], max_k)
        return pass_all_curve(self.tally, max_k)

    def pass_at(self, max_k: int) -> list[float]:
        """Return pass@k for k from 1 to `max_k`. After an early stop, only pass@1 is known."""
        return self.pass_all(1) if self.stopped_early else pass_at_curve(self.tally, max_k)


@dataclass(frozen=True)
class TaskResults(TaskOutcomes):
    """Holds a task's attempts."""

    attempts: list[Attempt]
    replaced_errors: Sequence[str] = ()  # the party of each error that was retried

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
        """Return the graded attempts that were made regardless of earlier results. A mean over them is unbiased."""
        return self.graded[:1] if self.stopped_early else self.graded


@dataclass(frozen=True)
class Results:
    """Holds a run's description and the attempts at each of its tasks."""

    info: RunInfo
    tasks: list[TaskResults]  # a task that the agent skipped has no planned attempts
    custom_prices: dict[Role, Price] = field(default_factory=dict)  # from --prices; they replace the prices at run time
    path: Path | None = None  # of the run file, which has the conversations


def read_results(run: RunReader, prices: PriceTable | None = None) -> Results:
    info = run.info()
    return Results(info, list(iter_task_results(run, prices)), find_role_prices(prices or {}, info.models), run.path)


def iter_task_results(run: RunReader, prices: PriceTable | None = None) -> Iterator[TaskResults]:
    """Yield the results of one task at a time, with costs recomputed from `prices`."""
    info = run.info()
    role_prices = find_role_prices(prices or {}, info.models)
    if prices and not role_prices:
        logger.warning("%s: the price table names none of its models, such as %s", run.path, info.unlabelled_agent)
    replaced = defaultdict[str, list[str]](list)
    for attempt in run.replaced_attempts():
        replaced[attempt.task] += [attempt.error.party] if attempt.error else []
    for task in run.tasks():
        attempts = list(run.attempts(task.id, transcripts=False))
        if any(map(lacks_calls, attempts)) and any(attempt.status == "passed" for attempt in attempts):
            attempts = [replace(each, events=[], changes=[]) for each in explain_by_passes([*run.attempts(task.id)])]
        attempts = [reprice_attempt(attempt, role_prices) for attempt in attempts]
        yield TaskResults.of(task, attempts, info.stop_at_first_failure, replaced[task.id])


def to_json_dict(record: object) -> dict[str, Any]:
    """Convert a dataclass to the dictionaries and lists of JSON.

    pydantic alone would reject an unpaired Unicode surrogate in a key, and some keys are text from an agent.
    """
    data: dict[str, Any] = json.loads(json.dumps(record, default=_encode_value))
    return data


def _encode_value(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return to_jsonable_python(value)
