"""Keeps a run's workers going, and says which station has room."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from stategrade.core.errors import BadInput
from stategrade.runner.executor import Executor, WorkerLost
from stategrade.runner.workers.process import Worker

logger = logging.getLogger(__name__)

WorkerFactory = Callable[[], AbstractAsyncContextManager[Worker]]

FAILED_STARTS = 3  # in a row, and then a worker is not replaced again
SECONDS_WITH_NO_WORKER = 600


class WorkerPool:
    """`stand_in` makes the attempts until a worker is ready, and again if no worker can be had."""

    def __init__(self, stand_in: Executor | None, changed: asyncio.Event) -> None:
        self._stand_in, self._changed = stand_in, changed
        self._loads: Counter[Executor] = Counter({stand_in: 0} if stand_in else {})
        self._problem = "none became ready in time"
        self._patience = asyncio.timeout(None)

    @property
    def size(self) -> int:
        return len(self._loads)

    def take(self) -> Executor:
        executor = min(self._loads, key=self._loads.__getitem__)
        self._loads[executor] += 1
        return executor

    def release(self, executor: Executor) -> None:
        if executor in self._loads:
            self._loads[executor] -= 1

    def drop(self, executor: Executor | None) -> None:
        if executor in self._loads:
            del self._loads[executor]
            self._mind_the_time()

    async def keep(self, worker_factory: WorkerFactory, workers: int) -> None:
        """Until it is cancelled. Raises `BadInput` if there is nobody left to make the attempts."""
        try:
            async with self._patience, asyncio.TaskGroup() as group:
                self._mind_the_time()
                for _ in range(workers):
                    group.create_task(self._keep_one(worker_factory))
        except TimeoutError:
            pass
        if self._stand_in is None:
            raise BadInput(f"no worker can make the attempts: {self._problem}. Those that were finished are saved.")
        logger.warning("the run goes on in one process, because no worker can be had: %s", self._problem)
        self._loads.setdefault(self._stand_in, 0)
        self._changed.set()

    async def _keep_one(self, worker_factory: WorkerFactory) -> None:
        failed_starts = 0
        while failed_starts < FAILED_STARTS:
            try:
                async with worker_factory() as worker:
                    failed_starts, self._loads[worker] = 0, 0
                    self.drop(self._stand_in)
                    self._mind_the_time()
                    self._changed.set()
                    await worker.lost()
                    self.drop(worker)
                logger.warning("a worker was lost; another takes its place, and its attempts are made again")
            except WorkerLost as loss:
                failed_starts, self._problem = failed_starts + 1, f"it died as it started. {loss}".rstrip(". ")
            except BadInput as problem:
                self._problem = str(problem)
                break
        if self._loads.keys() - {self._stand_in}:
            logger.warning("one worker is left out: %s", self._problem)

    def _mind_the_time(self) -> None:
        """A cluster with no free core keeps a worker waiting for ever."""
        if not self._patience.expired():
            deadline = asyncio.get_running_loop().time() + SECONDS_WITH_NO_WORKER
            with suppress(RuntimeError):  # before `keep` or after it
                self._patience.reschedule(None if self._loads else deadline)
