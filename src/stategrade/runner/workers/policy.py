"""How many workers a run gets, where, and when."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from stategrade.core.errors import BadInput
from stategrade.core.protocols import Suite
from stategrade.episode.episode import Agent
from stategrade.results.store.records import RunInfo
from stategrade.runner.options import PERSON, RunOptions
from stategrade.runner.participants import Participants
from stategrade.runner.workers.cluster import joined, require_cluster
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.pool import WorkerPool
from stategrade.runner.workers.process import worker_process
from stategrade.suites.code.local_files import added_to_path

SECONDS_BETWEEN_LOOKS = 0.4
BUSY = 0.7  # the share of one core at which this process is what holds the run back
BUSY_LOOKS = 4  # in a row, since a library's first use makes a burst of work in any run
SECONDS_WORTH_WORKERS = 6  # of work left; starting them takes about two


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def refuse_impossible_workers(suite: Suite, agent: str | Agent, options: RunOptions) -> None:
    if options.wants_workers and not isinstance(agent, str):
        raise BadInput("a function cannot be sent to workers; name the agent as python:MODULE:FUNCTION")
    if options.wants_workers and not all(isinstance(safeguard, str) for safeguard in options.safeguards):
        raise BadInput("a class cannot be sent to workers; name the safeguard as python:MODULE:NAME")
    if options.wants_workers and options.asks_a_person:
        raise BadInput(f"--safeguard {PERSON} asks at this terminal, so its attempts cannot be spread over workers")
    if options.wants_workers and suite.recipe is None:
        raise BadInput(f"{suite.name} has one backend for all its attempts, so they cannot be spread over workers")
    if options.ray is not None:
        require_cluster(options.ray)


@dataclass(frozen=True)
class WorkerPolicy:
    orders: WorkerConfig | None  # None keeps the run in this process

    @classmethod
    def of(
        cls,
        suite: Suite,
        agent: str | Agent,
        participants: Participants,
        options: RunOptions,
        info: RunInfo,
        tasks: Sequence[str],
    ) -> "WorkerPolicy":
        if suite.recipe is None or not isinstance(agent, str):
            return cls(None)
        may_choose = options.workers is None and participants.player.may_be_copied and suite.recipe.copies_are_light
        # The module of an own safeguard or rule may count on being the only one.
        may_choose = may_choose and all(isinstance(s, str) and "python:" not in s for s in options.safeguards)
        if not (options.wants_workers or may_choose):
            return cls(None)
        chosen = set(tasks)
        digests = {task.id: task.digest for task in suite.tasks if task.id in chosen}
        import_path = [entry for entry in sys.path if entry not in added_to_path]  # the worker's suite adds its own
        return cls(WorkerConfig(suite.recipe, agent, options, info, digests, import_path))

    async def keep(self, pool: WorkerPool, waiting: Callable[[], int]) -> None:
        if (orders := self.orders) is None:
            return
        options = orders.options
        most = min(waiting(), options.jobs or sys.maxsize)
        if options.ray is not None:
            async with joined(options.ray, orders) as cluster:
                await pool.keep(cluster.worker, min(options.workers or max(cluster.cores, 1), most))
        elif options.wants_workers:
            await pool.keep(partial(worker_process, orders), min(options.workers or 1, most))
        elif (workers := min(usable_cores(), most)) > 1:
            await _until_worth_it(waiting)
            await pool.keep(partial(worker_process, orders), workers)


async def _until_worth_it(waiting: Callable[[], int]) -> None:
    """A short run, or one that waits for its model, is better off without the memory and the start-up of workers."""
    busy_looks = 0
    while True:
        started, used, were_waiting = time.monotonic(), time.process_time(), waiting()
        await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
        seconds, taken = time.monotonic() - started, were_waiting - waiting()
        busy_looks = busy_looks + 1 if time.process_time() - used >= BUSY * seconds else 0
        if busy_looks >= BUSY_LOOKS and taken > 1 and waiting() / taken * seconds >= SECONDS_WORTH_WORKERS:
            return
