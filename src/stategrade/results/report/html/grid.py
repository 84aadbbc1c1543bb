"""The task by attempt grid, with what its filters go by."""

from collections.abc import Mapping
from dataclasses import dataclass

from stategrade.core.attempt import Attempt, Status
from stategrade.results.report.causes import Cause, CauseCounts, causes_of
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.report.scorecard import Scorecard, domain_of
from stategrade.results.stats.reliability import Tally

KINDS = {
    "always": "always pass",
    "flaky": "flaky",
    "never": "never pass",
    "failed": "failed",  # and were stopped, so they may be flaky or never pass
    "ungraded": "not graded",
    "errors": "with system errors",
}


@dataclass(frozen=True, slots=True)
class Cell:
    number: int
    status: Status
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
    unmade: int


@dataclass(frozen=True, slots=True)
class Grid:
    rows: list[Row]  # weakest first
    causes: list[Cause]
    kinds: dict[str, str]  # those that some task is of


def grid_of(results: Results, card: Scorecard) -> Grid:
    causes = CauseCounts(attempt for task in results.tasks for attempt in task.failures).largest_first()
    cause_at, domain_at, tag_at = ({n: i for i, n in enumerate(names)} for names in (causes, card.domains, card.tags))
    rows = [
        Row(
            task=task.info.id,
            tally=task.tally,
            kinds=[_kind(task), *["errors"] * (len(task.attempts) > len(task.graded))],
            domain=domain_at[domain_of(task, results.info)],
            tags=[tag_at[tag] for tag in task.info.tags],
            cells=[_cell(attempt, cause_at) for attempt in task.attempts],
            unmade=max(task.info.planned - len(task.attempts), 0),
        )
        for task in sorted(results.tasks, key=lambda task: task.tally.passes / task.tally.n if task.graded else 2)
        if task.info.id in card.per_task
    ]
    present = {kind for row in rows for kind in row.kinds}
    return Grid(rows, list(causes.values()), {kind: words for kind, words in KINDS.items() if kind in present})


def _kind(task: TaskResults) -> str:
    if not task.failures:
        return "always" if task.graded else "ungraded"
    return "failed" if task.stopped_early else "flaky" if task.tally.passes else "never"


def _cell(attempt: Attempt, cause_at: Mapping[str, int]) -> Cell:
    causes = causes_of(attempt) if attempt.status == "failed" else {}
    reason = attempt.error.party if attempt.error else next(iter(causes.values()), "")
    return Cell(attempt.number, attempt.status, reason, attempt.signature, [cause_at[cause] for cause in causes])
