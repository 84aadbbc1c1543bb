"""Graded attempts that keep their token ids. Any trainer can drive this: it needs a tokenizer, and no torch."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from stategrade.agents.base import AgentAdapter
from stategrade.agents.local.chat import ChatFormat
from stategrade.agents.local.token_loop import Generate, LocalSettings, TokenLoop, Trajectory
from stategrade.agents.scripted import Idle
from stategrade.core.attempt import Attempt
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.runner.attempt import make_attempt
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants, casting
from stategrade.runner.plan import plan_attempts

# MERGED: What a rollout earns, and which groups of rollouts can teach anything.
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


@dataclass(frozen=True, slots=True)
class Rollout:
    attempt: Attempt
    trajectory: Trajectory  # empty if the attempt broke before the model's first turn
    reward: float | None  # None after a system error


class _Sampled(AgentAdapter):
    is_in_training = True
    name = "the model"

    def __init__(self, loop: TokenLoop, generate: Generate) -> None:
        self._loop, self._generate, self.trajectory = loop, generate, Trajectory()

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        await self._loop.play(task, episode, state, self._generate, self.trajectory)


class Rollouts:
    def __init__(
        self, suite: Suite, chat: ChatFormat, context: int, options: RunOptions, reward: RewardKind = "verdict"
    ) -> None:
        settings, others = LocalSettings.split(options.settings)
        self._suite, self._options, self._reward = suite, replace(options, settings=others), reward
        self._loop = TokenLoop(chat, settings, context)
        self.most_settling = suite.capabilities.most_settling
        self._participants: Participants | None = None
        self._idle: dict[str, Attempt] = {}
        self._asking_idle: dict[str, asyncio.Lock] = {}

    @asynccontextmanager
    async def running(self, tasks: Sequence[Task]) -> AsyncIterator[None]:
        """Around any number of concurrent rollouts of `tasks`. It may be entered again, in another event loop."""
        async with casting(self._suite, Idle(), self._options) as participants:
            plan_attempts(
                replace(self._suite, tasks=tuple(tasks)), participants, self._options
            )  # refuses unjudged rubrics
            async with self._suite.runtime.running(tasks):
                self._participants, self._asking_idle = participants, {}
                try:
                    yield
                finally:
                    self._participants = None

    async def roll_out(self, task: Task, number: int, generate: Generate) -> Rollout:
        """`number` seeds the user. A `generate` that raises `InfrastructureError("provider", …)` makes it a system error."""
        player = _Sampled(self._loop, generate)
        attempt = await self._attempt(player, task, number)
        return Rollout(attempt, player.trajectory, await self._earned(task, attempt))

    async def _earned(self, task: Task, attempt: Attempt) -> float | None:
        if attempt.status == "error":
            return None
        if attempt.status == "passed" or self._reward == "verdict":
            return float(attempt.status == "passed")
        async with self._asking_idle.setdefault(task.id, asyncio.Lock()):
            if task.id not in self._idle:
                if (idle := await self._attempt(Idle(), task, 0)).status == "error":
                    return None
                self._idle[task.id] = idle
        return share_of_checks(attempt, self._idle[task.id])

    async def _attempt(self, player: AgentAdapter, task: Task, number: int) -> Attempt:
        assert self._participants is not None, "rollouts are made inside `running`"
        participants = replace(self._participants, player=player)
        return await make_attempt(self._suite.runtime, participants, task, number, self._options.seed)
