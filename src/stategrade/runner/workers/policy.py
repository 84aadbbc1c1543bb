"""Decide how many workers a run gets, where they run, and when they start."""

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
from stategrade.runner.options import APPROVE_BY_PERSON, RunOptions
from stategrade.runner.participants import Participants
from stategrade.runner.workers.cluster import connect_to_cluster, require_cluster
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.pool import WorkerPool
from stategrade.runner.workers.process import start_worker_process
from stategrade.suites.code.local_files import suite_path_entries

SAMPLE_SECONDS = 0.4
BUSY_CPU_SHARE = 0.7  # Above this share of one core, this process is the bottleneck.
BUSY_SAMPLES = 4  # in a row, because the first use of a library causes a burst of work in any run
MIN_REMAINING_SECONDS = 6  # Starting the workers takes about two seconds.


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_worker_options(suite: Suite, agent: str | Agent, options: RunOptions) -> None:
    """Raise `BadInput` if the options ask for workers and the run cannot use them."""
    if not options.wants_workers:
        return
    if not isinstance(agent, str):
        raise BadInput("a function cannot be sent to workers; name the agent as python:MODULE:FUNCTION")
    if not all(isinstance(safeguard, str) for safeguard in options.given_safeguards):
        raise BadInput("a class cannot be sent to workers; name the safeguard as python:MODULE:NAME")
    if options.asks_a_person:
        raise BadInput(
            f"--safeguard {APPROVE_BY_PERSON} asks at this terminal, so its attempts cannot be spread over workers"
        )
    if suite.loader is None:
        raise BadInput(f"{suite.name} has one backend for all its attempts, so they cannot be spread over workers")
    if options.ray is not None:
        require_cluster(options.ray)


@dataclass(frozen=True)
class WorkerPolicy:
    """This starts the workers that the user asked for, or adds some once the run turns out to be limited by its CPU."""

    config: WorkerConfig | None  # None keeps the run in this process

    @classmethod
    def for_run(
        cls,
        suite: Suite,
        agent: str | Agent,
        participants: Participants,
        options: RunOptions,
        info: RunInfo,
        tasks: Sequence[str],
        solutions: dict[str, bytes],
    ) -> "WorkerPolicy":
        if suite.loader is None or not isinstance(agent, str):
            return cls(None)
        may_add_workers = (
            options.workers is None and participants.agent.may_run_in_workers and suite.loader.is_cheap_to_load
        )
        # A user's own safeguard or approval rule may rely on its module being loaded only once.
        may_add_workers = may_add_workers and all(
            isinstance(safeguard, str) and "python:" not in safeguard for safeguard in options.given_safeguards
        )
        if not (options.wants_workers or may_add_workers):
            return cls(None)
        chosen = set(tasks)
        digests = {task.id: task.digest for task in suite.tasks if task.id in chosen}
        import_path = [
            entry for entry in sys.path if entry not in suite_path_entries
        ]  # The worker adds the suite's paths.
        return cls(WorkerConfig(suite.loader, agent, options, info, digests, import_path, solutions=solutions))

    async def run_workers(self, pool: WorkerPool, count_waiting: Callable[[], int]) -> None:
        """Keep the workers in `pool` running until this coroutine is cancelled."""
        config = self.config
        if config is None:
            return
        options = config.options
        max_workers = min(count_waiting(), options.jobs or sys.maxsize)
        if options.ray is not None:
            async with connect_to_cluster(options.ray, config) as cluster:
                await pool.maintain(cluster.start_worker, min(options.workers or max(cluster.cores, 1), max_workers))
        elif options.wants_workers:
            await pool.maintain(partial(start_worker_process, config), min(options.workers or 1, max_workers))
        elif (workers := min(count_usable_cores(), max_workers)) > 1:
            await _wait_until_cpu_bound(count_waiting)
            await pool.maintain(partial(start_worker_process, config), workers)


async def _wait_until_cpu_bound(count_waiting: Callable[[], int]) -> None:
    """Return once this process has been busy for a while and much work remains.

    For a short run, or one that waits for its model, workers are not worth their memory and start-up time.
    """
    busy_samples = 0
    while True:
        started = time.monotonic()
        cpu_before = time.process_time()
        waiting_before = count_waiting()
        await asyncio.sleep(SAMPLE_SECONDS)
        seconds = time.monotonic() - started
        taken = waiting_before - count_waiting()
        busy_samples = busy_samples + 1 if time.process_time() - cpu_before >= BUSY_CPU_SHARE * seconds else 0
        if busy_samples >= BUSY_SAMPLES and taken > 1 and count_waiting() / taken * seconds >= MIN_REMAINING_SECONDS:
            return
