"""Detect that a model in training has settled on one answer.

Four kinds of model have only uniform groups. One that has learned everything has no group without a pass. One that
never passed, and one that has learned all but some impossible tasks, have as many such groups as they always had.
Only one that has collapsed has more of them than before: it no longer passes tasks that it used to pass sometimes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import ceil, log

from stategrade.integrations.training.curve import Step

# Scaling by the mean can recover from a short stall, so the stall must last for this many steps and groups.
_MIN_STEPS, _MIN_GROUPS = 8, 32
_MIN_UNIFORM_SHARE = 0.9
_MIN_LOST_SHARE = 0.2  # of all groups
_MIN_EVIDENCE = 22  # a G-test's statistic; it is high because the test is repeated after each step


class ModelCollapsed(Exception):
    """Training cannot go on, because the model has settled on one answer. The message says what to change."""


@dataclass(frozen=True, slots=True)
class _Count:
    failed: int = 0  # the groups with no pass
    groups: int = 0

    def __add__(self, other: "_Count") -> "_Count":
        return _Count(self.failed + other.failed, self.groups + other.groups)

    @property
    def share(self) -> float:
        return self.failed / self.groups

    @property
    def log_likelihood(self) -> float:
        return sum(count * log(count / self.groups) for count in (self.failed, self.groups - self.failed) if count)


def check_for_collapse(steps: Sequence[Step], scale_by: str) -> None:
    """Raise `ModelCollapsed` if the last steps teach nothing, and fail on many tasks that earlier steps passed."""
    steps = [step for step in steps if step.failed_groups is not None]
    if not steps:
        return
    stalled = list(takewhile(lambda step: step.uniform_groups == step.groups, reversed(steps)))
    length = max(_MIN_STEPS, ceil(_MIN_GROUPS / steps[-1].groups), len(stalled))
    counts = [_Count(step.failed_groups or 0, step.groups) for step in steps]
    now = sum(counts[-length:], _Count())
    if sum(step.uniform_groups for step in steps[-length:]) < _MIN_UNIFORM_SHARE * now.groups:
        return
    for before in _list_baselines(counts[:-length]):
        evidence = 2 * (now.log_likelihood + before.log_likelihood - (now + before).log_likelihood)
        if now.share - before.share >= _MIN_LOST_SHARE and evidence >= _MIN_EVIDENCE:
            scaling = "" if scale_by == "mean" else "train.scale_by=mean, "
            raise ModelCollapsed(
                f"the model has settled on one answer, so training stopped at step {steps[-1].step} and saved no "
                f"tuned model. In the last {length} steps nearly every group was uniform, and {now.share:.0%} of the "
                f"groups had no pass, against {before.share:.0%} earlier. Train into a new --out with {scaling}"
                "a larger train.group_size or a lower --learning-rate."
            )


def _list_baselines(counts: Sequence[_Count]) -> Iterator[_Count]:
    """Yield the totals of the first 1, 2, ... steps, and of the last ones, since the model may have peaked late."""
    for ordered in (counts, counts[::-1]):
        total = _Count()
        for count in ordered:
            yield (total := total + count)
