"""The figures of a run. A `Scorecard` is what `report --json` prints; docs/measures.md defines its fields."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from stategrade.core.attempt import Role
from stategrade.core.prices import PriceTable
from stategrade.results.report.causes import FailureCounts, Failures, failures_of
from stategrade.results.report.interventions import InterventionTotals, TaskInterventions, intervention_totals
from stategrade.results.report.mismatches import shown_conditions
from stategrade.results.report.results import Outcomes, Results, TaskResults, as_plain, each_task
from stategrade.results.report.spending import Cost, Latency, RoleUsage, Spent, agent_cost, latency, usage_by_role
from stategrade.results.stats.intervals import Estimate, rates, ratio
from stategrade.results.store.reader import reading
from stategrade.results.store.records import RunInfo


# MERGED: What a scorecard needs of one task, so that a long run's attempts are never all in memory.
@dataclass(frozen=True)
class TaskTotals(Outcomes):
    errors_by_party: Counter[str]
    replaced_errors: Counter[str]
    warnings: Counter[str]
    spent: Spent
    failures: FailureCounts
    interventions: TaskInterventions

    @classmethod
    def of(cls, task: TaskResults) -> Self:
        errors = Counter[str](a.error.party if a.error else "unknown" for a in task.attempts if a.status == "error")
        warnings = Counter(warning for attempt in task.graded for warning in attempt.warnings)
        counts = FailureCounts(task.failures), TaskInterventions(task.sample)
        replaced = Counter(task.replaced_errors)
        return cls(task.info, task.statuses, task.stopped_early, errors, replaced, warnings, Spent(task), *counts)


T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Measures(Generic[T]):
    """One thing about each measure of reliability. The curves are keyed by k."""

    pass_at: dict[str, T | None]
    pass_all: dict[str, T | None]
    retention: T | None


@dataclass(frozen=True, slots=True)
class TaskLine:
    attempts: int
    passes: int
    errors: int


@dataclass(frozen=True, slots=True)
class Scorecard:
    suite: str
    agent: str
    scripted: bool
    user: str | None
    judge: str | None
    state_only: bool
    stop_at_first_failure: bool
    imported_from: str | None
    conditions: dict[str, str]

    complete: bool
    tasks: int
    suite_tasks: int | None  # unknown for imported results
    ungraded_tasks: int  # of `tasks`; they are in no rate
    skipped: list[str]  # not of `tasks`
    planned: int
    attempts: int  # graded
    errors: int
    errors_by_party: dict[str, int]
    replaced_errors: dict[str, int]  # by party; they were made again, and no rate counts them
    warnings: dict[str, int]  # the graded attempts that have each, commonest first

    k: int
    pass_at: dict[str, float | None]
    pass_all: dict[str, float | None]
    always: int
    flaky: int | None
    never: int | None
    retention: float | None
    standard_errors: Measures[float]
    intervals: Measures[tuple[float, float]]
    errors_as_failures: Measures[float]

    cost_usd: Cost
    usage: dict[Role, RoleUsage]
    seconds: Latency
    failures: Failures
    interventions: InterventionTotals | None  # None with no fault and no safeguard
    per_task: dict[str, TaskLine]
    domains: dict[str, "Scorecard"]
    tags: dict[str, "Scorecard"]

    def as_json(self) -> dict[str, Any]:
        return as_plain(self)


def read_scorecard(path: Path, prices: PriceTable | None = None) -> Scorecard:
    with reading(path) as run:
        return _with_groups(run.info(), list(map(TaskTotals.of, each_task(run, prices))))


def scorecard(results: Results) -> Scorecard:
    return _with_groups(results.info, list(map(TaskTotals.of, results.tasks)))


def scorecard_of(info: RunInfo, chosen: Iterable[TaskResults]) -> Scorecard:
    """Of some of a run's tasks, without domains and tags."""
    return _totalled(info, list(map(TaskTotals.of, chosen)))


def domain_of(task: Outcomes, info: RunInfo) -> str:
    return task.info.domain or info.suite


def _with_groups(info: RunInfo, tasks: Sequence[TaskTotals]) -> Scorecard:
    def by(names_of: Callable[[TaskTotals], Iterable[str]]) -> dict[str, Scorecard]:
        groups = defaultdict(list)
        for task in tasks:
            for name in dict.fromkeys(names_of(task)):
                groups[name].append(task)
        return {name: _totalled(info, groups[name]) for name in sorted(groups)}

    domains, tags = by(lambda task: [domain_of(task, info)]), by(lambda task: task.info.tags)
    return replace(_totalled(info, tasks), domains=domains, tags=tags)


def _totalled(info: RunInfo, chosen: Sequence[TaskTotals]) -> Scorecard:
    tasks = [task for task in chosen if task.info.planned or task.statuses]
    played, spent = [task for task in tasks if task.tally.n], [task.spent for task in tasks]
    errors = sum((task.errors_by_party for task in tasks), Counter[str]())
    warnings = Counter[str]()
    for task in tasks:
        warnings.update(task.warnings)
    estimates = _estimates(tasks)
    values = _each(estimates, lambda estimate: estimate.value)
    strict = _each(_estimates(map(_errors_as_failures, tasks)), lambda estimate: estimate.value) if errors else values
    always, never = sum(not task.has_failed for task in played), sum(not task.tally.passes for task in played)
    return Scorecard(
        suite=info.suite,
        suite_tasks=info.suite_tasks,
        agent=info.agent,
        scripted=info.scripted,
        user=info.user,
        judge=info.judge,
        state_only=info.state_only,
        stop_at_first_failure=info.stop_at_first_failure,
        imported_from=info.imported_from,
        conditions=shown_conditions(info),
        complete=bool(tasks) and all(task.complete for task in tasks),
        tasks=len(tasks),
        ungraded_tasks=len(tasks) - len(played),
        skipped=[task.info.id for task in chosen if not (task.info.planned or task.statuses)],
        planned=sum(task.info.planned for task in tasks),
        attempts=sum(task.tally.n for task in played),
        errors=errors.total(),
        errors_by_party=dict(errors.most_common()),
        replaced_errors=dict(sum((task.replaced_errors for task in tasks), Counter[str]()).most_common()),
        warnings=dict(warnings.most_common()),
        k=len(values.pass_all),
        pass_at=values.pass_at,
        pass_all=values.pass_all,
        always=always,
        flaky=None if info.stop_at_first_failure else len(played) - always - never,
        never=None if info.stop_at_first_failure else never,
        retention=values.retention,
        standard_errors=_each(estimates, lambda estimate: estimate.standard_error),
        intervals=_each(estimates, lambda estimate: estimate.interval),
        errors_as_failures=strict,
        cost_usd=agent_cost(tasks, spent),
        usage=usage_by_role(spent, info),
        seconds=latency(spent),
        failures=failures_of(
            (task.failures for task in tasks),
            imported=info.imported_from is not None,
            stopped_early=info.stop_at_first_failure,
        ),
        interventions=intervention_totals(task.interventions for task in tasks),
        per_task={t.info.id: TaskLine(t.tally.n, t.tally.passes, t.errors_by_party.total()) for t in tasks},
        domains={},
        tags={},
    )


def _estimates(tasks: Iterable[Outcomes]) -> Measures[Estimate]:
    if not (played := [task for task in tasks if task.tally.n]):
        return Measures({}, {}, None)
    k = min(task.depth for task in played)
    curves = np.array([task.pass_all(k) + task.pass_at(k) for task in played])
    estimates = rates(curves)
    unknown = dict.fromkeys(map(str, range(1, k + 1)))
    return Measures(
        pass_at=unknown | dict(zip(unknown, estimates[k:], strict=False)),
        pass_all=dict(zip(unknown, estimates[:k], strict=True)),
        retention=ratio(np.column_stack([[not task.has_failed for task in played], curves[:, 0]])),
    )


def _each(estimates: Measures[Estimate], part: Callable[[Estimate], T | None]) -> Measures[T]:
    def of(estimate: Estimate | None) -> T | None:
        return None if estimate is None else part(estimate)

    at, every = ({k: of(e) for k, e in curve.items()} for curve in (estimates.pass_at, estimates.pass_all))
    return Measures(at, every, of(estimates.retention))


def _errors_as_failures(task: Outcomes) -> Outcomes:
    return Outcomes(task.info, ["failed" if s == "error" else s for s in task.statuses], task.stopped_early)
