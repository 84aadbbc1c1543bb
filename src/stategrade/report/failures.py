"""How a run's failures divide: by signature, by how they look, by kind of finding and by cause."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from stategrade.core.attempt import Attempt, Signature
from stategrade.report.causes import Cause, CauseCounts


@dataclass(frozen=True, slots=True)
class Share:
    """Of the failures for which it is known. An early stop leaves one failure a task, which would bias a share."""

    count: int | None
    share: float | None


@dataclass(frozen=True, slots=True)
class Failures:
    count: int
    signatures: dict[str, Share]
    weak_graders: dict[str, Share]  # cumulative: the failures that each would have passed
    findings: dict[str, Share]  # the failures with at least one of that kind
    only_generated_ids: int
    blamed_tools: dict[str, int]
    causes: list[Cause]


class FailureCounts:
    """Of one task."""

    def __init__(self, failures: Sequence[Attempt]) -> None:
        self.traits = Counter(trait for attempt in failures for trait in _traits(attempt))
        self.blamed_tools = Counter(attempt.blamed_tool for attempt in failures if attempt.blamed_tool)
        self.causes = CauseCounts(failures)


def failures_of(tasks: Iterable[FailureCounts], *, imported: bool, stopped_early: bool) -> Failures:
    whole = FailureCounts([])
    for task in tasks:
        whole.traits.update(task.traits)
        whole.blamed_tools.update(task.blamed_tools)
        whole.causes.update(task.causes)
    having = whole.traits

    def share(trait: str, known: int) -> Share:
        if not known:
            return Share(None if having["failed"] else 0, None)
        return Share(having[trait], None if stopped_early else having[trait] / known)

    with_writes = 0 if having["writes unknown"] else having["appearance"]
    explained = 0 if imported and not having["findings"] else having["explained"]  # other harnesses may record none
    return Failures(
        count=having["failed"],
        signatures={name: share(name, having["signature"]) for name in get_args(Signature)},
        weak_graders={
            "ends_cleanly": share("ends_cleanly", having["appearance"]),
            "and_wrote": share("and_wrote", with_writes),
            "and_no_last_error": share("and_no_last_error", with_writes),
        },
        findings={kind: share(kind, explained) for kind in ("wrong", "missing", "extra")},
        only_generated_ids=having["only_generated_ids"],
        blamed_tools=dict(whole.blamed_tools.most_common()),
        causes=list(whole.causes.largest_first().values()),
    )


def _traits(attempt: Attempt) -> Iterator[str]:
    look = attempt.appearance
    holds = {
        "failed": True,
        "signature": attempt.signature,
        "findings": attempt.findings,
        "explained": attempt.findings or attempt.checks,
        "only_generated_ids": attempt.only_generated_ids,
        "appearance": look,
        "writes unknown": look and look.wrote is None,
        "ends_cleanly": look and look.ends_cleanly,
        "and_wrote": look and look.ends_cleanly and look.wrote,
        "and_no_last_error": look and look.ends_cleanly and look.wrote and look.last_call_succeeded,
    }
    yield from (trait for trait, value in holds.items() if value)
    yield from {finding.kind for finding in attempt.findings}
    if attempt.signature:
        yield attempt.signature
