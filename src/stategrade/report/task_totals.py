"""What a scorecard needs of one task, so that a long run's attempts are never all in memory."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

from stategrade.report.failures import FailureCounts
from stategrade.report.interventions import InterventionCounts
from stategrade.report.results import Outcomes, TaskResults
from stategrade.report.spending import Spent


@dataclass(frozen=True)
class TaskTotals(Outcomes):
    errors_by_party: Counter[str]
    replaced_errors: Counter[str]
    warnings: Counter[str]
    spent: Spent
    failures: FailureCounts
    interventions: InterventionCounts

    @classmethod
    def of(cls, task: TaskResults) -> Self:
        errors = Counter[str](a.error.party if a.error else "unknown" for a in task.attempts if a.status == "error")
        warnings = Counter(warning for attempt in task.graded for warning in attempt.warnings)
        counts = FailureCounts(task.failures), InterventionCounts(task.sample)
        replaced = Counter(task.replaced_errors)
        return cls(task.info, task.statuses, task.stopped_early, errors, replaced, warnings, Spent(task), *counts)
