"""What all connections share: the tasks on offer, and the episodes in progress."""

import asyncio
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stategrade.core.errors import unknown
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.prompts import prompt_for
from stategrade.integrations.openenv.protocol import Refused, Reset, sendable
from stategrade.integrations.openenv.rollout import Rollout
from stategrade.runner.participants import Participants

TRAINING_SUFFIX = re.compile(r":train=\d+$")


def environment_name(suite: Suite) -> str:
    """It stands in a URL, and names a Python package."""
    return re.sub(r"[^a-z0-9]+", "_", suite.name.lower()).strip("_") or "suite"


class Catalogue:
    def __init__(
        self, suite: Suite, tasks: Sequence[Task], participants: Participants, seed: int, capacity: int
    ) -> None:
        self.name, self.tasks, self.capacity = environment_name(suite), tasks, capacity
        self.split = "train" if TRAINING_SUFFIX.search(suite.source) else "test"
        self.instructions = prompt_for("agent", None)
        self.conditions = {"user": participants.name_of("user"), "judge": participants.name_of("judge")}
        self._backend, self._participants, self._seed = suite.runtime, participants, seed
        self._by_id, self._in_turn = {task.id: task for task in tasks}, itertools.cycle(tasks)
        self._started: Counter[str] = Counter()
        self._open: set[Rollout] = set()

    def listing(self, split: str) -> list[dict[str, Any]]:
        """Without tags, since one such as `refusal` gives the answer away."""
        self._check_split(split)
        return [{"index": index, "id": task.id, "domain": task.domain} for index, task in enumerate(self.tasks)]

    def choose(self, wanted: Reset) -> tuple[Task, int]:
        """The task, and the number of the attempt at it."""
        self._check_split(wanted.split)
        if (name := wanted.test_uid if wanted.task_id is None else wanted.task_id) is not None:
            if (task := self._by_id.get(name)) is None:
                raise Refused(sendable(unknown("task", name[:200], self._by_id)))
        elif wanted.index is not None:
            if wanted.index >= len(self.tasks):
                raise Refused(f"reset.index: the last task is {len(self.tasks) - 1}, not {wanted.index}")
            task = self.tasks[wanted.index]
        else:
            task = next(self._in_turn) if wanted.seed is None else self.tasks[wanted.seed % len(self.tasks)]
        if wanted.seed is not None:
            return task, wanted.seed
        self._started[task.id] += 1
        return task, self._started[task.id] - 1

    def begin(self, task: Task, number: int) -> Rollout:
        # OpenEnv counts connections, but a plain HTTP request can open a sandbox too.
        if sum(not rollout.is_abandoned for rollout in self._open) >= self.capacity:
            raise Refused(f"the server is at its limit of {self.capacity} episodes at once")
        rollout = Rollout(self._backend, self._participants, task, number, self._seed)
        self._open.add(rollout)
        rollout.making.add_done_callback(lambda _: self._open.discard(rollout))
        return rollout

    async def close(self) -> None:
        self.capacity = 0
        for rollout in self._open:
            rollout.abandon()
        await asyncio.gather(*(rollout.making for rollout in self._open), return_exceptions=True)

    def _check_split(self, split: str | None) -> None:
        if split not in (None, self.split):
            raise Refused(f"the only split is {self.split!r}")
