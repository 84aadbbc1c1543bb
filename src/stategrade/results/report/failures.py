"""Break a run's failures down by signature, appearance, kind of finding and cause."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from stategrade.core.attempt import Attempt, Signature
from stategrade.results.report.causes import Cause, CauseCounts


@dataclass(frozen=True, slots=True)
class Share:
    """Counts the failures that have some trait, among those for which it is known.

    `share` is None for a run that stopped early: that leaves one failure per task, which would bias it.
    """

    count: int | None
    share: float | None


@dataclass(frozen=True, slots=True)
class Failures:
    count: int
    critical: int
    signatures: dict[str, Share]
    weak_graders: dict[str, Share]  # cumulative: the failures that each simple grader would have passed
    findings: dict[str, Share]  # the failures with at least one of that kind
    only_generated_ids: int
    blamed_tools: dict[str, int]
    causes: list[Cause]


class FailureCounts:
    """Counts the traits, blamed tools and causes of one task's failures."""

    def __init__(self, failures: Sequence[Attempt]) -> None:
        self.traits = Counter(trait for attempt in failures for trait in _iter_traits(attempt))
        self.blamed_tools = Counter(attempt.blamed_tool for attempt in failures if attempt.blamed_tool)
        self.causes = CauseCounts(failures)


def summarise_failures(tasks: Iterable[FailureCounts], *, imported: bool, stopped_early: bool) -> Failures:
    """Add up the failure counts of all tasks."""
    total = FailureCounts([])
    for task in tasks:
        total.traits.update(task.traits)
        total.blamed_tools.update(task.blamed_tools)
        total.causes.update(task.causes)
    counts = total.traits

    def share(trait: str, known: int) -> Share:
        if not known:
            return Share(None if counts["failed"] else 0, None)
        return Share(counts[trait], None if stopped_early else counts[trait] / known)

    with_writes = 0 if counts["writes unknown"] else counts["appearance"]
    explained = 0 if imported and not counts["findings"] else counts["explained"]  # other harnesses may record none
    return Failures(
        count=counts["failed"],
        critical=counts["critical"],
        signatures={name: share(name, counts["signature"]) for name in get_args(Signature)},
        weak_graders={
            "ends_cleanly": share("ends_cleanly", counts["appearance"]),
            "and_wrote": share("and_wrote", with_writes),
            "and_no_last_error": share("and_no_last_error", with_writes),
        },
        findings={kind: share(kind, explained) for kind in ("wrong", "missing", "extra")},
        only_generated_ids=counts["only_generated_ids"],
        blamed_tools=dict(total.blamed_tools.most_common()),
        causes=list(total.causes.rank().values()),
    )


def _iter_traits(attempt: Attempt) -> Iterator[str]:
    """Yield the name of each trait that a failure has."""
    appearance = attempt.appearance
    traits = {
        "failed": True,
        "critical": attempt.is_critical,
        "signature": attempt.signature,
        "findings": attempt.findings,
        "explained": attempt.findings or attempt.checks,
        "only_generated_ids": attempt.only_generated_ids,
        "appearance": appearance,
        "writes unknown": appearance and appearance.wrote is None,
        "ends_cleanly": appearance and appearance.ends_cleanly,
        "and_wrote": appearance and appearance.ends_cleanly and appearance.wrote,
        "and_no_last_error": appearance
        and appearance.ends_cleanly
        and appearance.wrote
        and appearance.last_call_succeeded,
    }
    yield from (trait for trait, value in traits.items() if value)
    yield from {finding.kind for finding in attempt.findings}
    if attempt.signature:
        yield attempt.signature
