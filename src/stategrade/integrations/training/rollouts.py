"""Make graded attempts that keep their token ids, and compute their rewards.

Any trainer can use this. It needs a tokenizer, but not torch.
"""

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
from stategrade.agents.scripted import IdleAgent
from stategrade.core.attempt import Attempt
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.runner.attempt import make_attempt
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants, open_participants
from stategrade.runner.plan import plan_attempts

RewardKind = Literal["verdict", "checks"]


@dataclass(frozen=True, slots=True)
class Rollout:
    attempt: Attempt
    trajectory: Trajectory  # empty if the attempt failed before the model's first turn
    reward: float | None  # None after a system error


class _SampledAgent(AgentAdapter):
    """This class plays an attempt with the model in training, and records its tokens."""

    is_in_training = True
    name = "the model"

    def __init__(self, loop: TokenLoop, generate: Generate) -> None:
        self._loop, self._generate, self.trajectory = loop, generate, Trajectory()

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        await self._loop.play(task, episode, state, self._generate, self.trajectory)


class Rollouts:
    """This class makes rollouts of a suite's tasks."""

    def __init__(
        self, suite: Suite, chat: ChatFormat, context: int, options: RunOptions, reward: RewardKind = "verdict"
    ) -> None:
        settings, others = LocalSettings.split(options.given_settings)
        self._suite, self._options, self._reward = suite, replace(options, settings=others), reward
        self._loop = TokenLoop(chat, settings, context)
        self.max_settling = suite.capabilities.max_settling
        self._participants: Participants | None = None
        self._idle: dict[str, Attempt] = {}
        self._idle_locks: dict[str, asyncio.Lock] = {}

    @asynccontextmanager
    async def running(self, tasks: Sequence[Task]) -> AsyncIterator[None]:
        """Start the suite for any number of concurrent rollouts of `tasks`.

        This may be entered again later, in another event loop.
        """
        async with open_participants(self._suite, IdleAgent(), self._options) as participants:
            # This raises if a task has rubrics and there is no judge.
            plan_attempts(replace(self._suite, tasks=tuple(tasks)), participants, self._options)
            async with self._suite.runtime.open_for_run(tasks):
                self._participants, self._idle_locks = participants, {}
                try:
                    yield
                finally:
                    self._participants = None

    async def roll_out(self, task: Task, number: int, generate: Generate) -> Rollout:
        """Make one rollout. `number` seeds the simulated user.

        If `generate` raises `InfrastructureError`, the rollout is a system error and has no reward.
        """
        agent = _SampledAgent(self._loop, generate)
        attempt = await self._make_attempt(agent, task, number)
        return Rollout(attempt, agent.trajectory, await self._compute_reward(task, attempt))

    async def _compute_reward(self, task: Task, attempt: Attempt) -> float | None:
        if attempt.status == "error":
            return None
        if attempt.status == "passed" or self._reward == "verdict":
            return float(attempt.status == "passed")
        async with self._idle_locks.setdefault(task.id, asyncio.Lock()):
            if task.id not in self._idle:
                if (idle := await self._make_attempt(IdleAgent(), task, 0)).status == "error":
                    return None
                self._idle[task.id] = idle
        return share_of_checks(attempt, self._idle[task.id])

    async def _make_attempt(self, agent: AgentAdapter, task: Task, number: int) -> Attempt:
        assert self._participants is not None, "rollouts are made inside `running`"
        participants = replace(self._participants, agent=agent)
        return await make_attempt(self._suite.runtime, participants, task, number, self._options.seed)


def share_of_checks(attempt: Attempt, idle: Attempt) -> float:
    """Return the share of the task's work that an attempt did.

    The work is whatever `idle`, an attempt that did nothing, left undone. A check that holds without any action earns
    nothing, and counts only if it is broken. So no attempt earns less than an idle failure, and only a pass earns 1.
    """
    if attempt.status == "passed":
        return 1.0
    required = Counter(finding.table for finding in idle.findings)
    unmet = Counter(finding.table for finding in attempt.findings if finding.kind != "extra")
    required_checks = {(check.kind, check.name) for check in idle.checks if not check.passed}
    passed = {(check.kind, check.name) for check in attempt.checks if check.passed}
    failed = {(check.kind, check.name) for check in attempt.checks if not check.passed}
    done = (required - unmet).total() + len(required_checks & passed)
    wrong = len(attempt.findings) + len(failed | (required_checks - passed))
    return done / (done + max(wrong, 1))


def divide_by_mean(rewards: Sequence[float | None]) -> list[float | None]:
    """Divide a group's rewards by their mean.

    A rare pass then weighs as much as a whole group of common passes, which corrects a model that favours one answer.
    """
    graded = [reward for reward in rewards if reward is not None]
    return [reward and reward / fmean(graded) for reward in rewards]


def is_uniform(rewards: Sequence[float | None]) -> bool:
    """Tell whether all rewards in a group are equal. A rollout with a system error has none, and is ignored."""
    return len({reward for reward in rewards if reward is not None}) < 2
