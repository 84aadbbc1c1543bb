"""A whole run: concurrent attempts, each saved as it ends."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from stategrade.agents.inputs.suite_watch import watching_suite
from stategrade.agents.inputs.watching import watching
from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.prices import prices_by_role, repriced
from stategrade.core.processes.children import ending_children
from stategrade.core.protocols import Suite
from stategrade.core.settling import MOST_SETTLING_WITH_PROCESSES, holding_turn
from stategrade.core.temporary import clear_leftovers
from stategrade.episode.episode import Agent
from stategrade.models.early_check import checking_meanwhile
from stategrade.runner.budget import Budget
from stategrade.runner.capacity import measure_capacity
from stategrade.runner.cast import Cast, casting
from stategrade.runner.options import DEFAULT_JOBS, JOBS_FOR_EACH_WORKER, JOBS_WITH_A_PROVIDER, RunOptions
from stategrade.runner.plan import begin, describe_run, lift_early_stop, models_in_use, plan_attempts
from stategrade.runner.progress import Ledger, Progress
from stategrade.runner.queue import Queue
from stategrade.runner.resume import EditGuard, checked_run
from stategrade.runner.station import Finished, Station, StationLost, ThisProcess
from stategrade.runner.voiding import voiding_on_source_write
from stategrade.runner.workers.crew import Crew
from stategrade.runner.workers.staffing import Staffing, refuse_impossible_workers
from stategrade.sandbox.processes import allow_many_open_files
from stategrade.store.records import RunInfo
from stategrade.store.writer import writing

logger = logging.getLogger(__name__)

Watch = Callable[[Progress], None]


async def run_campaign(
    suite: Suite, agent: str | Agent, out: Path, options: RunOptions, watch: Watch = lambda progress: None
) -> None:
    refuse_impossible_workers(suite, agent, options)
    if options.asks_a_person:  # one question at a time, and no attempt's time spent waiting for another's answer
        options = replace(options, jobs=1, workers=1)
    allow_many_open_files()
    clear_leftovers()
    async with AsyncExitStack() as outer:
        watched = outer.enter_context(watching(agent))
        suite_watch = outer.enter_context(watching_suite(suite.provisions.files))
        cast = await outer.enter_async_context(casting(suite, agent, options))
        plan = plan_attempts(suite, cast, options)
        with writing(out) as writer, voiding_on_source_write(writer):
            async with AsyncExitStack() as stack:
                stack.enter_context(ending_children())
                tasks = [task for task in suite.tasks if plan.get(task.id)]
                # A cluster may have other keys and another network than this machine.
                async with checking_meanwhile({} if options.ray else models_in_use(writer, tasks, cast, plan)):
                    running = suite.backend.running(tasks, scripted=cast.player.scripted)
                    conditions = await stack.enter_async_context(running)
                info = describe_run(suite, cast, options, conditions)
                checked = checked_run(writer, info, suite, options, watched, suite_watch)
                waiting = begin(writer, checked, suite, cast, plan)
                guard = EditGuard(writer, watched, suite_watch)
                stack.callback(guard.finish)
                staffing = Staffing.of(suite, agent, cast, options, info, [task for task, due in waiting if due])
                queue = Queue(
                    waiting, stop_at_first_failure=options.stop_at_first_failure, evenly=options.max_cost is not None
                )
                await Campaign(suite, cast, writer, queue, options, watch, before_save=guard.before_save).run(staffing)
            if not options.stop_at_first_failure:
                lift_early_stop(writer)


class Keeper(Protocol):
    """Where a campaign's attempts go: a run file, or a file of another format."""

    def info(self) -> RunInfo: ...

    def attempts(self, *, transcripts: bool) -> Iterable[Attempt]: ...

    def replaced(self) -> Iterable[Attempt]: ...

    def save(self, attempt: Attempt, encoded: tuple[str, bytes]) -> None: ...


class Campaign:
    def __init__(
        self,
        suite: Suite,
        cast: Cast,
        writer: Keeper,
        queue: Queue,
        options: RunOptions,
        watch: Watch,
        station: Station | None = None,
        before_save: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_save = before_save
        self._writer, self._queue, self._watch = writer, queue, watch
        self._jobs = 1 if suite.provisions.one_sandbox_at_a_time else options.jobs
        self._in_flight = self._working = 0  # an attempt that waits for late writes is in flight, and not working
        self._most_settling = suite.provisions.most_settling
        if cast.player.starts_processes:
            self._most_settling = min(self._most_settling, MOST_SETTLING_WITH_PROCESSES)
        self._default_jobs = cast.player.jobs or (JOBS_WITH_A_PROVIDER if cast.agent_is_hosted else DEFAULT_JOBS)
        self._capacity = measure_capacity(suite, cast)
        self._changed = asyncio.Event()
        self._lost_once: set[tuple[str, int]] = set()
        self._warned: set[str] = set()
        info = writer.info()
        prices = prices_by_role(options.prices, info.models)
        if options.prices and not prices:
            logger.warning("the price table names none of this run's models, such as %s", info.agent)
        here = None if options.wants_workers else station or ThisProcess(suite, cast, options.seed, prices)
        self._crew = Crew(here, self._changed)
        self._budget, self._ledger = Budget(options.max_cost, info), Ledger()
        for attempt in writer.replaced():
            if attempt.status == "error" and attempt.span is None:  # any other may have been regraded, at no cost
                self._budget.add(repriced(attempt, prices))
        for attempt in writer.attempts(transcripts=False):
            self._budget.add(repriced(attempt, prices))
            self._ledger.counts[attempt.status] += attempt.status != "error"

    async def run(self, staffing: Staffing) -> None:
        self._report()
        try:
            async with asyncio.TaskGroup() as group:
                keeping = group.create_task(staffing.keep(self._crew, lambda: self._queue.waiting))
                while self._in_flight or self._may_start():
                    while self._has_room() and self._may_start():
                        self._in_flight += 1
                        self._working += 1
                        station = self._crew.take()
                        group.create_task(self._make(station, *self._queue.take(station)))
                    await self._changed.wait()
                    self._changed.clear()
                keeping.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if self._queue.waiting and not self._ledger.stopped:
            self._budget.refuse_unknown()
            logger.warning(
                "stopped at $%.4g, because another attempt could pass --max-cost $%g; %d are still to make, and a "
                "higher cap with the same --out resumes",
                *(self._budget.spent, self._budget.cap, self._queue.waiting),
            )

    async def _make(self, station: Station, task: str, number: int) -> None:
        try:
            with holding_turn(partial(self._free_slot, station)):
                finished = await station.make(task, number)
        except StationLost:
            self._crew.drop(station)
            self._lose(task, number)
        else:
            if (current := asyncio.current_task()) and current.cancelling():
                return  # its agent swallowed the order to stop, and is not to be graded on half its work
            self._save(finished)
        self._in_flight -= 1
        self._report()
        self._changed.set()

    def _free_slot(self, station: Station) -> None:
        self._working -= 1
        self._crew.release(station)
        self._changed.set()

    def _lose(self, task: str, number: int) -> None:
        """Once more and no oftener, since it may be the attempt that kills its worker."""
        if (task, number) in self._lost_once:
            failure = SystemFailure("sandbox", "the worker that was making it was lost, twice")
            self._save(Finished.of(Attempt(task, number, "error", error=failure)))
        else:
            self._lost_once.add((task, number))
            self._queue.put_back(task, number)

    def _save(self, finished: Finished) -> None:
        self._before_save()
        self._writer.save(finished.attempt, finished.encoded)
        for warning in finished.warnings:
            self._warn_once(warning)
        self._queue.finish(finished.attempt)
        self._budget.add(finished.attempt)
        self._ledger.add(finished.attempt)

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            logger.warning("%s", warning)

    def _has_room(self) -> bool:
        jobs = self._jobs or max(self._default_jobs, JOBS_FOR_EACH_WORKER * self._crew.size)
        most_in_flight = jobs + self._most_settling
        if self._crew.size > 0 and (capacity := self._capacity.attempts(self._crew.size)):
            most, limit = capacity
            if self._working >= most and self._working < (self._jobs or 0) and self._may_start():
                self._warn_once(f"-j {jobs} is lowered to {most}, which is what {limit} allows")
            most_in_flight = min(most_in_flight, most)
        return self._crew.size > 0 and self._working < jobs and self._in_flight < most_in_flight

    def _may_start(self) -> bool:
        return self._queue.has_ready and not self._ledger.stopped and self._budget.admits(self._in_flight)

    def _report(self) -> None:
        to_make = self._queue.waiting + self._in_flight
        self._watch(Progress(self._ledger.counts, to_make, self._budget.spent, self._budget.estimate(to_make)))
