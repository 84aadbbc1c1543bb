"""Record what each training step earned, as a progress line, a table row and a point on the reward curve."""

import csv
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from io import StringIO
from itertools import takewhile
from pathlib import Path
from statistics import fmean

from pydantic import TypeAdapter, ValidationError

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.core.io.outputs import OutputKind, read_head, write_output
from stategrade.core.io.text import read_numbered_lines
from stategrade.integrations.training.rollouts import Rollout, is_uniform

_STEPS_UNTIL_STALL = 3
_TABLE = OutputKind("a table of training steps", lambda file: read_head(file).startswith(b"step,reward,"))
_PICTURE = OutputKind("a reward curve", lambda file: b"share of groups that are uniform" in read_head(file))


@dataclass(frozen=True, slots=True)
class Step:
    """This class summarises one GRPO step.

    A group is "uniform" if all its rollouts got the same reward, so it teaches nothing.
    """

    step: int
    reward: float  # the mean, without the system errors
    passed: float
    groups: int
    uniform_groups: int
    errors: int
    agent_tokens: int
    seconds: float
    failed_groups: int | None = None  # those with no pass; None if the stored table has no such column

    @classmethod
    def from_groups(cls, step: int, groups: Sequence[Sequence[Rollout]], seconds: float) -> "Step":
        graded = [rollout for group in groups for rollout in group if rollout.reward is not None]
        return cls(
            step,
            reward=round(fmean(rollout.reward or 0 for rollout in graded), 4),
            passed=round(fmean(rollout.attempt.status == "passed" for rollout in graded), 4),
            groups=len(groups),
            uniform_groups=sum(is_uniform([rollout.reward for rollout in group]) for group in groups),
            errors=sum(map(len, groups)) - len(graded),
            agent_tokens=sum(sum(rollout.trajectory.mask) for rollout in graded),
            seconds=round(seconds, 1),
            failed_groups=sum(map(_has_failed, groups)),
        )

    def format_line(self, steps: int) -> str:
        """Return the progress line. `steps` is the total number of steps."""
        errors = f", {format_count(self.errors, 'system error')} left out" if self.errors else ""
        return (
            f"step {self.step}/{steps}: reward {self.reward:.3f}, "
            f"{self.uniform_groups} of {format_count(self.groups, 'group')} uniform{errors}, {self.seconds:.0f} s"
        )


def _has_failed(group: Sequence[Rollout]) -> bool:
    """Return whether a group has no pass. One that is mostly system errors says too little about the model."""
    statuses = [rollout.attempt.status for rollout in group]
    return "passed" not in statuses and statuses.count("failed") > len(group) / 2


class RewardCurve:
    """This class keeps `steps.csv` and `reward.svg` up to date."""

    def __init__(self, folder: Path) -> None:
        self._table, self.picture = folder / "steps.csv", folder / "reward.svg"
        lines = [line for _, line in read_numbered_lines(self._table)] if self._table.exists() else []
        try:
            rows = [{column: cell or None for column, cell in row.items()} for row in csv.DictReader(lines)]
            self.steps = TypeAdapter(list[Step]).validate_python(rows)
        except ValidationError:
            raise BadInput(f"{self._table}: this is not the table that training wrote; move it away") from None

    def sentences(self) -> list[str]:
        """Summarise the training for the report."""
        if not self.steps:
            return []
        uniform, groups = sum(each.uniform_groups for each in self.steps), sum(each.groups for each in self.steps)
        errors = format_count(sum(each.errors for each in self.steps), "rollout")
        return [
            f"In {format_count(len(self.steps), 'step')} of GRPO, {uniform:,} of {format_count(groups, 'group')} "
            f"were uniform and taught nothing, and {errors} had a system error. The reward curve is in {self.picture}."
        ]

    def advice(self) -> str | None:
        """Return advice if training has stalled, once for each series of steps with only uniform groups."""
        stalled = list(takewhile(lambda each: each.uniform_groups == each.groups, reversed(self.steps)))
        if len(stalled) != _STEPS_UNTIL_STALL or all(each.passed == 1 for each in stalled):
            return None
        if len(stalled) == len(self.steps):
            return (
                "every group so far was uniform, so nothing has been learned. A model that never passes needs "
                "--warm-start or --reward checks; `stategrade select` finds tasks that it passes only sometimes"
            )
        return (
            f"every group of the last {len(stalled)} steps was uniform, and some always fail. Those tasks may "
            "be too hard, or the model may be settling on one answer; a larger train.group_size helps with both"
        )

    def add(self, step: Step) -> None:
        """Record a step. This drops any steps that an interrupted run recorded after its last checkpoint."""
        import pygal  # type: ignore[import-untyped]

        self.steps = [*(earlier for earlier in self.steps if earlier.step < step.step), step]
        rows = [[field.name for field in fields(Step)], *map(astuple, self.steps)]
        csv.writer(table := StringIO(), lineterminator="\n").writerows(rows)
        write_output(self._table, _TABLE, table.getvalue())

        chart = pygal.XY(js=[], range=(0, 1), height=360, x_title="step", legend_at_bottom=True, dots_size=1.5)
        chart.add("mean reward", [(each.step, each.reward) for each in self.steps])
        chart.add(
            "share of groups that are uniform", [(each.step, each.uniform_groups / each.groups) for each in self.steps]
        )
        write_output(self.picture, _PICTURE, [chart.render()])
