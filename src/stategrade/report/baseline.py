"""Decides whether a run is worse than its baseline, and words the result."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from stategrade.core.phrases import counted, some
from stategrade.report.results import TaskResults
from stategrade.report.wording import percent, tally_text
from stategrade.stats.regression import Counts, fewest_visible_losses, has_regressed
from stategrade.stats.reliability import Tally

TaskPair = tuple[TaskResults, TaskResults]  # in the baseline and in the run


@dataclass(frozen=True, slots=True)
class BaselineTest:
    result: Literal["no worse", "worse", "unknown"]
    detail: str


def against_baseline(pairs: Sequence[TaskPair]) -> BaselineTest:
    """Test for a regression. The result is unknown where one could not have shown and the run gives cause for doubt."""
    counts, figures = counts_of(pairs), _figures(pairs)
    lower = sorted((pair for pair in pairs if _drop(pair) > 0), key=_drop, reverse=True)
    if has_regressed(counts):
        return BaselineTest("worse", f"{figures}\n{counted(len(lower), 'task')} fell: {_changes(lower)}")
    if counts.streaks and (fallen := [(old, new) for old, new in lower if not old.has_failed and _rate(new) < 0.5]):
        return BaselineTest(
            "unknown",
            f"--stop-at-first-failure left too few attempts to tell how far these tasks fell: {_changes(fallen)}. "
            "Resume each run without that option",
        )
    if (fewest := fewest_visible_losses(counts)) is not None:
        reach = f"it would take {counted(fewest, 'more task')} going to never to fail this test"
        return BaselineTest("no worse", f"{figures}\n{'within chance' if lower else 'no task fell'}; {reach}")
    if lower or not any(new.tally.passes for _, new in pairs):
        return BaselineTest(
            "unknown",
            f"{figures}, but the baseline has too few passes for any drop to be told from chance. "
            "Make both runs with a higher -k, or set a bar with --require alone",
        )
    return BaselineTest("no worse", f"{figures}\nno task fell, but there are too few attempts to test; raise -k")


def counts_of(pairs: Sequence[TaskPair]) -> Counts:
    """Count what can be tested. After an early stop that is each first attempt, and whether the first k all passed."""

    def sampled(task: TaskResults) -> Tally:
        return Tally(len(task.sample), sum(attempt.status == "passed" for attempt in task.sample))

    def streak(task: TaskResults, k: int) -> Tally:
        return Tally(1, int(all(attempt.status == "passed" for attempt in task.graded[:k])))

    attempts = [(sampled(old), sampled(new)) for old, new in pairs]
    depths = [min(old.depth, new.depth) for old, new in pairs]
    if max(depths) == 1 or not any(task.stopped_early for task in pairs[0]):
        return Counts(attempts)
    return Counts(attempts, [(streak(old, k), streak(new, k)) for (old, new), k in zip(pairs, depths, strict=True)])


def _rate(task: TaskResults) -> float:
    return task.tally.passes / task.tally.n


def _drop(pair: TaskPair) -> float:
    return _rate(pair[0]) - _rate(pair[1])


def _changes(pairs: Sequence[TaskPair]) -> str:
    return some([f"{old.info.id} from {tally_text(old.tally)} to {tally_text(new.tally)}" for old, new in pairs])


def _figures(pairs: Sequence[TaskPair]) -> str:
    parts = []
    for k in sorted({1, min(task.depth for pair in pairs for task in pair)}):
        old, new = (percent(fmean(task.pass_all(k)[-1] for task in run)) for run in zip(*pairs, strict=True))
        parts.append(
            f"{'pass@1' if k == 1 else f'pass^{k}'} {f'stayed at {old}' if old == new else f'went from {old} to {new}'}"
        )
    return ", and ".join(parts)
