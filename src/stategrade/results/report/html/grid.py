"""Build the grid of tasks and attempts, with the values that its filters use."""

from collections.abc import Mapping
from dataclasses import dataclass

from stategrade.core.attempt import Attempt, Status
from stategrade.results.report.causes import Cause, CauseCounts
from stategrade.results.report.explanations import explain_failure
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.report.scorecard import Scorecard, get_domain
from stategrade.results.stats.reliability import Tally

_KIND_LABELS = {
    "critical": "critical failures",
    "always": "always pass",
    "flaky": "flaky",
    "never": "never pass",
    "failed": "failed",  # stopped at the first failure, so it may be flaky or never pass
    "ungraded": "not graded",
    "errors": "with system errors",
}


@dataclass(frozen=True, slots=True)
class Cell:
    number: int
    status: Status
    is_critical: bool
    reason: str
    signature: str | None
    causes: list[int]  # positions in `Grid.causes`


@dataclass(frozen=True, slots=True)
class Row:
    task: str
    tally: Tally
    kinds: list[str]
    domain: int  # positions among the scorecard's domains and tags
    tags: list[int]
    cells: list[Cell]
    unmade: int  # planned attempts that were not made


@dataclass(frozen=True, slots=True)
class Grid:
    rows: list[Row]  # those with a critical failure first, and then the weakest
    causes: list[Cause]
    kinds: dict[str, str]  # the labels of the kinds that occur in `rows`


def build_grid(results: Results, card: Scorecard) -> Grid:
    causes = CauseCounts(attempt for task in results.tasks for attempt in task.failures).rank()
    cause_index, domain_index, tag_index = (
        {name: index for index, name in enumerate(names)} for names in (causes, card.domains, card.tags)
    )
    rows = [
        Row(
            task=task.info.id,
            tally=task.tally,
            kinds=_list_kinds(task),
            domain=domain_index[get_domain(task, results.info)],
            tags=[tag_index[tag] for tag in task.info.tags],
            cells=[_build_cell(attempt, cause_index) for attempt in task.attempts],
            unmade=max(task.info.planned - len(task.attempts), 0),
        )
        for task in sorted(results.tasks, key=_rank_task)
        if task.info.id in card.per_task
    ]
    present = {kind for row in rows for kind in row.kinds}
    return Grid(rows, list(causes.values()), {kind: words for kind, words in _KIND_LABELS.items() if kind in present})


def _rank_task(task: TaskResults) -> tuple[bool, float]:
    return not _has_critical_failure(task), task.tally.passes / task.tally.n if task.graded else 2


def _has_critical_failure(task: TaskResults) -> bool:
    return any(attempt.is_critical for attempt in task.failures)


def _list_kinds(task: TaskResults) -> list[str]:
    others = {"critical": _has_critical_failure(task), "errors": len(task.attempts) > len(task.graded)}
    return [_classify_task(task), *(kind for kind, holds in others.items() if holds)]


def _classify_task(task: TaskResults) -> str:
    if not task.failures:
        return "always" if task.graded else "ungraded"
    if task.stopped_early:
        return "failed"
    return "flaky" if task.tally.passes else "never"


def _build_cell(attempt: Attempt, cause_index: Mapping[str, int]) -> Cell:
    causes = {c.general: c.exact for c in explain_failure(attempt)} if attempt.status == "failed" else {}
    reason = attempt.error.party if attempt.error else next(iter(causes.values()), "")
    positions = [cause_index[cause] for cause in causes]
    return Cell(attempt.number, attempt.status, attempt.is_critical, reason, attempt.signature, positions)
