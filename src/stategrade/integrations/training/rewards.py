"""What a rollout earns, and which groups of rollouts can teach anything."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from stategrade.core.attempt import Attempt

RewardKind = Literal["verdict", "checks"]


def share_of_checks(attempt: Attempt, idle: Attempt) -> float:
    """The share of the task's work that was done, where the work is what `idle`, which did nothing, left undone.

    What holds by doing nothing earns nothing, and counts only once it is broken. So no attempt earns less than an idle
    failure, and only a pass earns 1.
    """
    if attempt.status == "passed":
        return 1.0
    owed = Counter(finding.table for finding in idle.findings)
    unmet = Counter(finding.table for finding in attempt.findings if finding.kind != "extra")
    owed_checks = {(check.kind, check.name) for check in idle.checks if not check.passed}
    held = {(check.kind, check.name) for check in attempt.checks if check.passed}
    failed = {(check.kind, check.name) for check in attempt.checks if not check.passed}
    done = (owed - unmet).total() + len(owed_checks & held)
    wrong = len(attempt.findings) + len(failed | (owed_checks - held))
    return done / (done + max(wrong, 1))


def over_their_mean(rewards: Sequence[float | None]) -> list[float | None]:
    """A rare pass then counts for as much as a whole group of common ones, which pulls a one-sided model back."""
    graded = [reward for reward in rewards if reward is not None]
    return [reward and reward / fmean(graded) for reward in rewards]


def is_uniform(rewards: Sequence[float | None]) -> bool:
    """No rollout of the group did better than another. One with a system error has no reward, and no say."""
    return len({reward for reward in rewards if reward is not None}) < 2
