"""How a run's failures divide: by signature, by how they look, by kind of finding and by cause."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from stategrade.core.attempt import Signature
from stategrade.report.causes import Cause, grouped_causes
from stategrade.report.results import TaskResults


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


def failures_of(tasks: Sequence[TaskResults], imported: bool) -> Failures:
    failed = [attempt for task in tasks for attempt in task.failures]
    biased = any(task.stopped_early for task in tasks)

    def share(answers: Iterable[bool]) -> Share:
        known = list(answers)
        if not known:
            return Share(None if failed else 0, None)
        return Share(sum(known), None if biased else sum(known) / len(known))

    signatures = [attempt.signature for attempt in failed if attempt.signature]
    looks = [attempt.appearance for attempt in failed if attempt.appearance]
    with_writes = looks if all(look.wrote is not None for look in looks) else []
    has_findings = not imported or any(attempt.findings for attempt in failed)  # other harnesses may record none
    explained = [attempt for attempt in failed if has_findings and (attempt.findings or attempt.checks)]
    kinds = [{finding.kind for finding in attempt.findings} for attempt in explained]
    return Failures(
        count=len(failed),
        signatures={name: share(given == name for given in signatures) for name in get_args(Signature)},
        weak_graders={
            "ends_cleanly": share(look.ends_cleanly for look in looks),
            "and_wrote": share(bool(look.ends_cleanly and look.wrote) for look in with_writes),
            "and_no_last_error": share(
                bool(look.ends_cleanly and look.wrote and look.last_call_succeeded) for look in with_writes
            ),
        },
        findings={kind: share(kind in found for found in kinds) for kind in ("wrong", "missing", "extra")},
        only_generated_ids=sum(attempt.only_generated_ids for attempt in failed),
        blamed_tools=dict(Counter(attempt.blamed_tool for attempt in failed if attempt.blamed_tool).most_common()),
        causes=list(grouped_causes(failed).values()),
    )
