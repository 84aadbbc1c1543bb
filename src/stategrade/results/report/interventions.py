"""What injected faults and safeguards did over a run. docs/safeguards.md defines the figures."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stategrade.core.attempt import Attempt

_ANY_KIND = ""


@dataclass(frozen=True, slots=True)
class Recovery:
    injected: int
    attempts: int  # that met at least one
    recovery_rate: float | None  # the share of those that passed


@dataclass(frozen=True, slots=True)
class InterventionTotals:
    attempts: int  # that these figures are about
    faults: int
    faulted_attempts: int
    recovery_rate: float | None
    by_kind: dict[str, Recovery]
    duplicate_writes: int
    approvals: int  # asked for
    counts: dict[str, int]  # whatever the safeguards counted, approvals too


class TaskInterventions:
    """Of one task. The first three are by kind of fault."""

    def __init__(self, attempts: Iterable[Attempt] = ()) -> None:
        self.injected: Counter[str] = Counter()
        self.met: Counter[str] = Counter()
        self.recovered: Counter[str] = Counter()
        self.safeguards: Counter[str] = Counter()
        self.attempts = self.duplicate_writes = 0
        for attempt in attempts:
            if (done := attempt.interventions) is None:
                continue
            faults = done.faults | {_ANY_KIND: sum(done.faults.values())}
            kinds = [kind for kind, count in faults.items() if count]
            self.injected.update(faults)
            self.met.update(kinds)
            self.recovered.update(kinds if attempt.status == "passed" else [])
            self.safeguards.update(done.safeguards)
            self.attempts += 1
            self.duplicate_writes += done.duplicate_writes


def intervention_totals(tasks: Iterable[TaskInterventions]) -> InterventionTotals | None:
    """None for a run with no fault and no safeguard."""
    if not (rigged := [task for task in tasks if task.attempts]):
        return None

    def recovery(kind: str) -> Recovery:
        met, recovered = sum(task.met[kind] for task in rigged), sum(task.recovered[kind] for task in rigged)
        return Recovery(sum(task.injected[kind] for task in rigged), met, recovered / met if met else None)

    counts: Counter[str] = Counter()
    for task in rigged:
        counts.update(task.safeguards)
    whole = recovery(_ANY_KIND)
    return InterventionTotals(
        attempts=sum(task.attempts for task in rigged),
        faults=whole.injected,
        faulted_attempts=whole.attempts,
        recovery_rate=whole.recovery_rate,
        by_kind={kind: recovery(kind) for kind in sorted({kind for t in rigged for kind in t.injected} - {_ANY_KIND})},
        duplicate_writes=sum(task.duplicate_writes for task in rigged),
        approvals=counts["approvals"],
        counts=dict(sorted(counts.items())),
    )
