"""Decide whether a run is worse than its baseline, and explain the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from stategrade.core.formatting import format_count, format_names
from stategrade.results.report.results import TaskResults
from stategrade.results.report.wording import format_percent, format_tally
from stategrade.results.stats.regression import PairedCounts, count_losses_to_fail, has_regressed
from stategrade.results.stats.reliability import Tally

TaskPair = tuple[TaskResults, TaskResults]  # in the baseline and in the run


@dataclass(frozen=True, slots=True)
class BaselineTest:
    result: Literal["no worse", "worse", "unknown"]
    detail: str


def check_against_baseline(pairs: Sequence[TaskPair]) -> BaselineTest:
    """Test for a regression. The result is "unknown" if the run looks doubtful and the test could not have failed."""
    counts = count_testable(pairs)
    figures = _format_figures(pairs)
    lower = sorted((pair for pair in pairs if _pass_rate_drop(pair) > 0), key=_pass_rate_drop, reverse=True)
    if has_regressed(counts):
        return BaselineTest("worse", f"{figures}\n{format_count(len(lower), 'task')} fell: {_format_changes(lower)}")
    if counts.streaks and (
        fallen := [(old, new) for old, new in lower if not old.has_failed and _pass_rate(new) < 0.5]
    ):
        return BaselineTest(
            "unknown",
            "--stop-at-first-failure left too few attempts to tell how far these tasks fell: "
            f"{_format_changes(fallen)}. Resume each run without that option",
        )
    if (fewest := count_losses_to_fail(counts)) is not None:
        sensitivity = f"it would take {format_count(fewest, 'more task')} with no passes to fail this test"
        return BaselineTest("no worse", f"{figures}\n{'within chance' if lower else 'no task fell'}; {sensitivity}")
    if lower or not any(new.tally.passes for _, new in pairs):
        return BaselineTest(
            "unknown",
            f"{figures}, but the baseline has too few passes for any drop to be told from chance. "
            "Make both runs with a higher -k, or set a bar with --require alone",
        )
    return BaselineTest("no worse", f"{figures}\nno task fell, but there are too few attempts to test; raise -k")


def count_testable(pairs: Sequence[TaskPair]) -> PairedCounts:
    """Count the results that can be tested. After an early stop, use first attempts and whether the first k passed."""

    def sampled(task: TaskResults) -> Tally:
        return Tally(len(task.sample), sum(attempt.status == "passed" for attempt in task.sample))

    def streak(task: TaskResults, k: int) -> Tally:
        return Tally(1, int(all(attempt.status == "passed" for attempt in task.graded[:k])))

    attempts = [(sampled(old), sampled(new)) for old, new in pairs]
    depths = [min(old.max_k, new.max_k) for old, new in pairs]
    if max(depths) == 1 or not any(task.stopped_early for task in pairs[0]):
        return PairedCounts(attempts)
    return PairedCounts(
        attempts, [(streak(old, k), streak(new, k)) for (old, new), k in zip(pairs, depths, strict=True)]
    )


def _pass_rate(task: TaskResults) -> float:
    return task.tally.passes / task.tally.n


def _pass_rate_drop(pair: TaskPair) -> float:
    return _pass_rate(pair[0]) - _pass_rate(pair[1])


def _format_changes(pairs: Sequence[TaskPair]) -> str:
    return format_names(
        [f"{old.info.id} from {format_tally(old.tally)} to {format_tally(new.tally)}" for old, new in pairs]
    )


def _format_figures(pairs: Sequence[TaskPair]) -> str:
    parts = []
    for k in sorted({1, min(task.max_k for pair in pairs for task in pair)}):
        old, new = (format_percent(fmean(task.pass_all(k)[-1] for task in run)) for run in zip(*pairs, strict=True))
        measure = "pass@1" if k == 1 else f"pass^{k}"
        parts.append(f"{measure} stayed at {old}" if old == new else f"{measure} went from {old} to {new}")
    return ", and ".join(parts)
