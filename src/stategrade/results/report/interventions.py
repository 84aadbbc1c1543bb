"""Add up the effects of injected faults and safeguards over a run. docs/safeguards.md defines the figures."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stategrade.core.attempt import Attempt

_ANY_KIND = ""


@dataclass(frozen=True, slots=True)
class Recovery:
    injected: int
    attempts: int  # the attempts with at least one such fault
    recovery_rate: float | None  # the share of these attempts that passed


@dataclass(frozen=True, slots=True)
class InterventionTotals:
    attempts: int  # the attempts that these figures cover
    faults: int
    faulted_attempts: int
    recovery_rate: float | None
    by_kind: dict[str, Recovery]
    duplicate_writes: int
    approvals: int  # how often approval was requested
    counts: dict[str, int]  # every counter of the safeguards, including approvals


class TaskInterventions:
    """Counts the interventions in one task's attempts. `injected`, `faulted` and `recovered` are by kind of fault."""

    def __init__(self, attempts: Iterable[Attempt] = ()) -> None:
        self.injected: Counter[str] = Counter()
        self.faulted: Counter[str] = Counter()
        self.recovered: Counter[str] = Counter()
        self.safeguards: Counter[str] = Counter()
        self.attempts = self.duplicate_writes = 0
        for attempt in attempts:
            if (interventions := attempt.interventions) is None:
                continue
            faults = interventions.faults | {_ANY_KIND: sum(interventions.faults.values())}
            kinds = [kind for kind, count in faults.items() if count]
            self.injected.update(faults)
            self.faulted.update(kinds)
            self.recovered.update(kinds if attempt.status == "passed" else [])
            self.safeguards.update(interventions.safeguards)
            self.attempts += 1
            self.duplicate_writes += interventions.duplicate_writes


def sum_interventions(tasks: Iterable[TaskInterventions]) -> InterventionTotals | None:
    """Add up the counts of all tasks. Return None for a run without faults and safeguards."""
    if not (affected := [task for task in tasks if task.attempts]):
        return None

    def recovery(kind: str) -> Recovery:
        faulted, recovered = (
            sum(task.faulted[kind] for task in affected),
            sum(task.recovered[kind] for task in affected),
        )
        return Recovery(
            sum(task.injected[kind] for task in affected), faulted, recovered / faulted if faulted else None
        )

    counts: Counter[str] = Counter()
    for task in affected:
        counts.update(task.safeguards)
    overall = recovery(_ANY_KIND)
    return InterventionTotals(
        attempts=sum(task.attempts for task in affected),
        faults=overall.injected,
        faulted_attempts=overall.attempts,
        recovery_rate=overall.recovery_rate,
        by_kind={
            kind: recovery(kind) for kind in sorted({kind for t in affected for kind in t.injected} - {_ANY_KIND})
        },
        duplicate_writes=sum(task.duplicate_writes for task in affected),
        approvals=counts["approvals"],
        counts=dict(sorted(counts.items())),
    )
