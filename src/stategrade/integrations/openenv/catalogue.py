"""Keep what all connections share: the tasks that are served, and the episodes in progress."""

import asyncio
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stategrade.core.errors import describe_unknown
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.prompts import read_prompt
from stategrade.integrations.openenv.protocol import ClientError, Reset, make_sendable
from stategrade.integrations.openenv.rollout import Rollout
from stategrade.runner.participants import Participants

TRAINING_SUFFIX = re.compile(r":train=\d+$")


def environment_name(suite: Suite) -> str:
    """Return the suite's name in a form that is valid in a URL and as the name of a Python package."""
    return re.sub(r"[^a-z0-9]+", "_", suite.name.lower()).strip("_") or "suite"


class Catalogue:
    """This class chooses a task for each reset, and limits how many episodes run at once."""

    def __init__(
        self, suite: Suite, tasks: Sequence[Task], participants: Participants, seed: int, capacity: int
    ) -> None:
        self.name, self.tasks, self.capacity = environment_name(suite), tasks, capacity
        self.split = "train" if TRAINING_SUFFIX.search(suite.source) else "test"
        self.instructions = read_prompt("agent", None)
        self.conditions = {"user": participants.name_of("user"), "judge": participants.name_of("judge")}
        self._runtime, self._participants, self._seed = suite.runtime, participants, seed
        self._by_id, self._round_robin = {task.id: task for task in tasks}, itertools.cycle(tasks)
        self._started: Counter[str] = Counter()
        self._open: set[Rollout] = set()

    def list_tasks(self, split: str) -> list[dict[str, Any]]:
        """List the tasks without their tags, because a tag such as `refusal` reveals the answer."""
        self._check_split(split)
        return [{"index": index, "id": task.id, "domain": task.domain} for index, task in enumerate(self.tasks)]

    def choose(self, request: Reset) -> tuple[Task, int]:
        """Return the task that a reset asks for, and the number of the attempt at it."""
        self._check_split(request.split)
        if (name := request.test_uid if request.task_id is None else request.task_id) is not None:
            if (task := self._by_id.get(name)) is None:
                raise ClientError(make_sendable(describe_unknown("task", name[:200], self._by_id)))
        elif request.index is not None:
            if request.index >= len(self.tasks):
                raise ClientError(f"reset.index: the last task is {len(self.tasks) - 1}, not {request.index}")
            task = self.tasks[request.index]
        else:
            task = next(self._round_robin) if request.seed is None else self.tasks[request.seed % len(self.tasks)]
        if request.seed is not None:
            return task, request.seed
        self._started[task.id] += 1
        return task, self._started[task.id] - 1

    def begin(self, task: Task, number: int) -> Rollout:
        """Start an attempt. Raise `ClientError` if the server is full."""
        # OpenEnv counts connections, but a plain HTTP request can open a sandbox too.
        if sum(not rollout.is_abandoned for rollout in self._open) >= self.capacity:
            raise ClientError(f"the server is at its limit of {self.capacity} episodes at once")
        rollout = Rollout(self._runtime, self._participants, task, number, self._seed)
        self._open.add(rollout)
        rollout.attempt_task.add_done_callback(lambda _: self._open.discard(rollout))
        return rollout

    async def close(self) -> None:
        self.capacity = 0
        for rollout in self._open:
            rollout.abandon()
        await asyncio.gather(*(rollout.attempt_task for rollout in self._open), return_exceptions=True)

    def _check_split(self, split: str | None) -> None:
        if split not in (None, self.split):
            raise ClientError(f"the only split is {self.split!r}")
