"""Compute the figures of a run. A `Scorecard` is what `report --json` prints; docs/measures.md defines its fields."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np

from stategrade.core.attempt import Role
from stategrade.core.prices import PriceTable
from stategrade.results.report.failures import FailureCounts, Failures, summarise_failures
from stategrade.results.report.interventions import InterventionTotals, TaskInterventions, sum_interventions
from stategrade.results.report.mismatches import describe_conditions
from stategrade.results.report.model_settings import (
    SeenSetting,
    SettingsByRole,
    collect_changed_settings,
    find_settings_in_force,
)
from stategrade.results.report.results import Results, TaskOutcomes, TaskResults, iter_task_results, to_json_dict
from stategrade.results.report.spending import (
    Cost,
    Latency,
    RoleUsage,
    TaskSpending,
    compute_agent_cost,
    compute_latency,
    sum_usage_by_role,
)
from stategrade.results.stats.intervals import Estimate, estimate_rates, estimate_ratio
from stategrade.results.store.reader import open_reader
from stategrade.results.store.records import RunInfo

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Measures(Generic[T]):
    """Holds one value, such as an interval, for each measure of reliability. The curves are keyed by k."""

    pass_at: dict[str, T | None]
    pass_all: dict[str, T | None]
    retention: T | None


@dataclass(frozen=True, slots=True)
class TaskCounts:
    attempts: int
    passes: int
    errors: int


@dataclass(frozen=True, slots=True)
class Scorecard:
    suite: str
    agent: str  # its --label, if it has one
    agent_spec: str | None  # what --agent named, if `agent` is a label
    commits: dict[str, str]
    scripted: bool
    user: str | None
    judge: str | None
    state_only: bool
    stop_at_first_failure: bool
    imported_from: str | None
    conditions: dict[str, str]
    settings: SettingsByRole  # of the models, with the defaults

    complete: bool
    tasks: int
    suite_tasks: int | None  # unknown for imported results
    ungraded_tasks: int  # counted in `tasks`, but in no rate
    skipped: list[str]  # not counted in `tasks`
    planned: int
    attempts: int  # graded attempts only
    errors: int
    errors_by_party: dict[str, int]
    replaced_errors: dict[str, int]  # by party; they were retried, and no rate counts them
    warnings: dict[str, int]  # the number of graded attempts with each warning, most frequent first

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
    per_task: dict[str, TaskCounts]
    domains: dict[str, "Scorecard"]
    tags: dict[str, "Scorecard"]

    def as_json(self) -> dict[str, Any]:
        return to_json_dict(self)


@dataclass(frozen=True)
class _TaskTotals(TaskOutcomes):
    """Holds what a scorecard needs from one task, so that a long run's attempts are never all in memory."""

    errors_by_party: Counter[str]
    replaced_errors: Counter[str]
    warnings: Counter[str]
    spent: TaskSpending
    failures: FailureCounts
    interventions: TaskInterventions
    changed_settings: set[SeenSetting]

    @classmethod
    def of(cls, task: TaskResults) -> Self:
        errors = Counter[str](a.error.party if a.error else "unknown" for a in task.attempts if a.status == "error")
        warnings = Counter(warning for attempt in task.graded for warning in attempt.warnings)
        return cls(
            task.info,
            task.statuses,
            task.stopped_early,
            errors_by_party=errors,
            replaced_errors=Counter(task.replaced_errors),
            warnings=warnings,
            spent=TaskSpending(task),
            failures=FailureCounts(task.failures),
            interventions=TaskInterventions(task.sample),
            changed_settings=collect_changed_settings(task.attempts),
        )


def read_scorecard(path: Path, prices: PriceTable | None = None) -> Scorecard:
    """Compute the scorecard of a run file, holding only one task's attempts in memory at a time."""
    with open_reader(path) as run:
        return _build_with_groups(run.info(), list(map(_TaskTotals.of, iter_task_results(run, prices))))


def build_scorecard(results: Results) -> Scorecard:
    return _build_with_groups(results.info, list(map(_TaskTotals.of, results.tasks)))


def build_subset_scorecard(info: RunInfo, chosen: Iterable[TaskResults]) -> Scorecard:
    """Compute the scorecard of some of a run's tasks, without the breakdown by domain and tag."""
    return _build_from_totals(info, list(map(_TaskTotals.of, chosen)))


def get_domain(task: TaskOutcomes, info: RunInfo) -> str:
    """Return a task's domain, which defaults to the suite's name."""
    return task.info.domain or info.suite


def _build_with_groups(info: RunInfo, tasks: Sequence[_TaskTotals]) -> Scorecard:
    def group_by(names_of: Callable[[_TaskTotals], Iterable[str]]) -> dict[str, Scorecard]:
        groups = defaultdict(list)
        for task in tasks:
            for name in dict.fromkeys(names_of(task)):
                groups[name].append(task)
        return {name: _build_from_totals(info, groups[name]) for name in sorted(groups)}

    domains = group_by(lambda task: [get_domain(task, info)])
    tags = group_by(lambda task: task.info.tags)
    return replace(_build_from_totals(info, tasks), domains=domains, tags=tags)


def _build_from_totals(info: RunInfo, chosen: Sequence[_TaskTotals]) -> Scorecard:
    tasks = [task for task in chosen if task.info.planned or task.statuses]
    graded = [task for task in tasks if task.tally.n]
    spent = [task.spent for task in tasks]
    errors = sum((task.errors_by_party for task in tasks), Counter[str]())
    warnings = Counter[str]()
    for task in tasks:
        warnings.update(task.warnings)
    estimates = _estimate_measures(tasks)
    values = _map_measures(estimates, lambda estimate: estimate.value)
    strict = (
        _map_measures(_estimate_measures(map(_count_errors_as_failures, tasks)), lambda estimate: estimate.value)
        if errors
        else values
    )
    always = sum(not task.has_failed for task in graded)
    never = sum(not task.tally.passes for task in graded)
    return Scorecard(
        suite=info.suite,
        suite_tasks=info.suite_tasks,
        agent=info.agent,
        agent_spec=info.agent_spec,
        commits=info.commits,
        scripted=info.scripted,
        user=info.user,
        judge=info.judge,
        state_only=info.state_only,
        stop_at_first_failure=info.stop_at_first_failure,
        imported_from=info.imported_from,
        conditions=describe_conditions(info),
        settings=find_settings_in_force(info, set().union(*(task.changed_settings for task in tasks))),
        complete=bool(tasks) and all(task.complete for task in tasks),
        tasks=len(tasks),
        ungraded_tasks=len(tasks) - len(graded),
        skipped=[task.info.id for task in chosen if not (task.info.planned or task.statuses)],
        planned=sum(task.info.planned for task in tasks),
        attempts=sum(task.tally.n for task in graded),
        errors=errors.total(),
        errors_by_party=dict(errors.most_common()),
        replaced_errors=dict(sum((task.replaced_errors for task in tasks), Counter[str]()).most_common()),
        warnings=dict(warnings.most_common()),
        k=len(values.pass_all),
        pass_at=values.pass_at,
        pass_all=values.pass_all,
        always=always,
        flaky=None if info.stop_at_first_failure else len(graded) - always - never,
        never=None if info.stop_at_first_failure else never,
        retention=values.retention,
        standard_errors=_map_measures(estimates, lambda estimate: estimate.standard_error),
        intervals=_map_measures(estimates, lambda estimate: estimate.interval),
        errors_as_failures=strict,
        cost_usd=compute_agent_cost(tasks, spent),
        usage=sum_usage_by_role(spent, info),
        seconds=compute_latency(spent),
        failures=summarise_failures(
            (task.failures for task in tasks),
            imported=info.imported_from is not None,
            stopped_early=info.stop_at_first_failure,
        ),
        interventions=sum_interventions(task.interventions for task in tasks),
        per_task={t.info.id: TaskCounts(t.tally.n, t.tally.passes, t.errors_by_party.total()) for t in tasks},
        domains={},
        tags={},
    )


def _estimate_measures(tasks: Iterable[TaskOutcomes]) -> Measures[Estimate]:
    if not (graded := [task for task in tasks if task.tally.n]):
        return Measures({}, {}, None)
    k = min(task.max_k for task in graded)
    curves = np.array([task.pass_all(k) + task.pass_at(k) for task in graded])
    estimates = estimate_rates(curves)
    unknown = dict.fromkeys(map(str, range(1, k + 1)))
    return Measures(
        pass_at=unknown | dict(zip(unknown, estimates[k:], strict=False)),
        pass_all=dict(zip(unknown, estimates[:k], strict=True)),
        retention=estimate_ratio(np.column_stack([[not task.has_failed for task in graded], curves[:, 0]])),
    )


def _map_measures(estimates: Measures[Estimate], part: Callable[[Estimate], T | None]) -> Measures[T]:
    """Apply `part` to every known estimate."""

    def apply(estimate: Estimate | None) -> T | None:
        return None if estimate is None else part(estimate)

    pass_at, pass_all = ({k: apply(e) for k, e in curve.items()} for curve in (estimates.pass_at, estimates.pass_all))
    return Measures(pass_at, pass_all, apply(estimates.retention))


def _count_errors_as_failures(task: TaskOutcomes) -> TaskOutcomes:
    return TaskOutcomes(task.info, ["failed" if s == "error" else s for s in task.statuses], task.stopped_early)
