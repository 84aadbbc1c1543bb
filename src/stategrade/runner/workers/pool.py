"""Keep a run's workers alive, and pick the least busy one for each attempt."""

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

MAX_FAILED_STARTS = 3  # in a row; after that the worker is not replaced
MAX_SECONDS_WITHOUT_WORKER = 600


class WorkerPool:
    """The pool holds the executors that are ready for attempts.

    `local` makes the attempts until a worker is ready, and again if no worker can be started. The pool sets `changed`
    whenever it gains an executor.
    """

    def __init__(self, local: Executor | None, changed: asyncio.Event) -> None:
        self._local = local
        self._changed = changed
        self._loads: Counter[Executor] = Counter({local: 0} if local else {})
        self._last_problem = "none became ready in time"
        self._deadline = asyncio.timeout(None)

    @property
    def size(self) -> int:
        return len(self._loads)

    def acquire(self) -> Executor:
        """Return the executor with the fewest attempts, and count one more for it."""
        executor = min(self._loads, key=self._loads.__getitem__)
        self._loads[executor] += 1
        return executor

    def release(self, executor: Executor) -> None:
        if executor in self._loads:
            self._loads[executor] -= 1

    def remove(self, executor: Executor | None) -> None:
        if executor in self._loads:
            del self._loads[executor]
            self._update_deadline()

    async def maintain(self, worker_factory: WorkerFactory, workers: int) -> None:
        """Keep this many workers running until cancelled. Raise `BadInput` if nothing is left to make the attempts."""
        try:
            async with self._deadline, asyncio.TaskGroup() as group:
                self._update_deadline()
                for _ in range(workers):
                    group.create_task(self._maintain_one(worker_factory))
        except TimeoutError:
            pass
        if self._local is None:
            raise BadInput(f"no worker can make the attempts: {self._last_problem}. The finished attempts are saved.")
        logger.warning("the run continues in one process, because no worker can be started: %s", self._last_problem)
        self._loads.setdefault(self._local, 0)
        self._changed.set()

    async def _maintain_one(self, worker_factory: WorkerFactory) -> None:
        failed_starts = 0
        while failed_starts < MAX_FAILED_STARTS:
            try:
                async with worker_factory() as worker:
                    failed_starts = 0
                    self._loads[worker] = 0
                    self.remove(self._local)
                    self._update_deadline()
                    self._changed.set()
                    await worker.wait_until_lost()
                    self.remove(worker)
                logger.warning("a worker was lost; another takes its place, and its attempts are made again")
            except WorkerLost as loss:
                failed_starts += 1
                self._last_problem = f"it died as it started. {loss}".rstrip(". ")
            except BadInput as error:
                self._last_problem = str(error)
                break
        if self._loads.keys() - {self._local}:
            logger.warning("one worker is left out: %s", self._last_problem)

    def _update_deadline(self) -> None:
        """Run the timeout only while the pool is empty. A cluster with no free core keeps a worker waiting forever."""
        if not self._deadline.expired():
            deadline = asyncio.get_running_loop().time() + MAX_SECONDS_WITHOUT_WORKER
            with suppress(RuntimeError):  # The timeout is active only while `maintain` runs.
                self._deadline.reschedule(None if self._loads else deadline)
