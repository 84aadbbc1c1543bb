"""What injected faults and safeguards did over a run. docs/safeguards.md defines the figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stategrade.report.results import TaskResults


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


def intervention_totals(tasks: Sequence[TaskResults]) -> InterventionTotals | None:
    """None for a run with no fault and no safeguard."""
    made = [(a.interventions, a.status == "passed") for task in tasks for a in task.sample if a.interventions]
    if not made:
        return None

    def recovery(*kinds: str) -> Recovery:
        met = [(sum(done.faults.get(kind, 0) for kind in kinds), passed) for done, passed in made]
        passes = [passed for faults, passed in met if faults]
        return Recovery(sum(faults for faults, _ in met), len(passes), sum(passes) / len(passes) if passes else None)

    kinds = sorted({kind for done, _ in made for kind in done.faults})
    counts: Counter[str] = Counter()
    for done, _ in made:
        counts.update(done.safeguards)
    whole = recovery(*kinds)
    return InterventionTotals(
        attempts=len(made),
        faults=whole.injected,
        faulted_attempts=whole.attempts,
        recovery_rate=whole.recovery_rate,
        by_kind={kind: recovery(kind) for kind in kinds},
        duplicate_writes=sum(done.duplicate_writes for done, _ in made),
        approvals=counts["approvals"],
        counts=dict(sorted(counts.items())),
    )
