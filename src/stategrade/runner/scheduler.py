"""A whole run: concurrent attempts, each saved as it ends."""

import asyncio
import logging
import resource
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Protocol

from stategrade.agents.inputs.suite_watch import watching_suite
from stategrade.agents.inputs.watching import watching
from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.concurrency import MOST_SETTLING_WITH_PROCESSES, holding_turn
from stategrade.core.errors import SourceWritten
from stategrade.core.io.temporary import clear_leftovers
from stategrade.core.prices import prices_by_role, repriced
from stategrade.core.processes.children import ending_children
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.core.protocols import Suite
from stategrade.core.shortages import count_open_files
from stategrade.episode.episode import Agent
from stategrade.models.early_check import checking_meanwhile
from stategrade.results.store.records import RunInfo
from stategrade.results.store.writer import RunWriter, writing
from stategrade.runner.budget import Budget
from stategrade.runner.executor import Executor, Finished, LocalExecutor, WorkerLost
from stategrade.runner.options import DEFAULT_JOBS, JOBS_FOR_EACH_WORKER, JOBS_WITH_A_PROVIDER, RunOptions
from stategrade.runner.participants import Participants, casting
from stategrade.runner.plan import begin, describe_run, lift_early_stop, models_in_use, plan_attempts
from stategrade.runner.progress import Ledger, Progress
from stategrade.runner.resume import EditGuard, checked_run
from stategrade.runner.workers.policy import WorkerPolicy, refuse_impossible_workers
from stategrade.runner.workers.pool import WorkerPool

# MERGED: The order of a run's attempts.
_STREAKS = (1, 19)  # attempts at one task before the next has its turn; the last length goes on


@dataclass(slots=True)
class _Waiting:
    task: str
    numbers: deque[int]
    turns: int = 0


class Queue:
    """Every task's first attempt comes first, so that an early score is of the whole suite.

    Later ones go in streaks to one taker, which can then reuse what it set up for the task. `evenly` gives that up, for
    a run that may be cut short. Where tasks stop at their first failure, an attempt waits for the one before it.
    """

    def __init__(self, waiting: Iterable[tuple[str, list[int]]], *, stop_at_first_failure: bool, evenly: bool) -> None:
        self._turns = deque(_Waiting(task, deque(numbers)) for task, numbers in waiting if numbers)
        self._streaks: dict[object, _Waiting] = {}  # by taker
        self._held: dict[str, _Waiting] = {}
        self._again: deque[tuple[str, int]] = deque()
        self._one_at_a_time = stop_at_first_failure
        self._lengths = (1,) if evenly or stop_at_first_failure else _STREAKS
        self.waiting = sum(len(entry.numbers) for entry in self._turns)

    @property
    def has_ready(self) -> bool:
        return bool(self._again or self._turns or self._streaks)

    def take(self, taker: object) -> tuple[str, int]:
        self.waiting -= 1
        if self._again:
            return self._again.popleft()
        if taker not in self._streaks and self._turns:
            self._streaks[taker] = self._next_streak()
        owner = taker if taker in self._streaks else next(iter(self._streaks))
        streak = self._streaks[owner]
        number = streak.numbers.popleft()
        if not streak.numbers:
            del self._streaks[owner]
        return streak.task, number

    def put_back(self, task: str, number: int) -> None:
        self.waiting += 1
        self._again.append((task, number))

    def finish(self, attempt: Attempt) -> None:
        if (held := self._held.pop(attempt.task, None)) is None:
            return
        if attempt.status == "failed":
            self.waiting -= len(held.numbers)
        else:
            self._turns.append(held)

    def _next_streak(self) -> _Waiting:
        entry = self._turns.popleft()
        length = min(self._lengths[min(entry.turns, len(self._lengths) - 1)], len(entry.numbers))
        streak = _Waiting(entry.task, deque(entry.numbers.popleft() for _ in range(length)))
        entry.turns += 1
        if entry.numbers and self._one_at_a_time:
            self._held[entry.task] = entry
        elif entry.numbers:
            self._turns.append(entry)
        return streak


# MERGED: Works out how many attempts can be in flight before the machine or the database runs out of something.
_RESERVED_FILES = 48  # for the run file, imports, and copies that are made ahead


@dataclass(frozen=True, slots=True)
class Capacity:
    by_files: int | None  # for each process of the run
    by_database: int | None  # for all of them together

    def attempts(self, processes: int) -> tuple[int, str] | None:
        """Return the most attempts in flight and the limit that decides it, or None if there is none."""
        limits = []
        if self.by_files is not None:
            limits.append((self.by_files * processes, "the limit on open files (`ulimit -n`)"))
        if self.by_database is not None:
            limits.append((self.by_database, "the database's limit on connections"))
        return min(limits, default=None)


def measure_capacity(suite: Suite, participants: Participants) -> Capacity:
    capabilities, (limit, _) = suite.capabilities, resource.getrlimit(resource.RLIMIT_NOFILE)
    files = capabilities.open_files + participants.player.open_files + bool(participants.models)
    by_files = None
    if files and limit != resource.RLIM_INFINITY:
        by_files = max(1, (limit - count_open_files() - _RESERVED_FILES) // files)
    return Capacity(by_files, capabilities.most_sandboxes())


# MERGED: Takes back a run's verdicts when its code has used the source, since any of them may rest on the wrong database.
@contextmanager
def voiding_on_source_write(writer: RunWriter) -> Iterator[None]:
    """Turn each saved attempt into an error, which no gate passes, no regrade revives and a resume makes again."""
    try:
        yield
    except SourceWritten as written:
        failure = SystemFailure("sandbox", str(written))
        with writer.transaction():
            for old in writer.attempts():
                writer.save(Attempt(old.task, old.number, "error", error=failure, events=old.events, usage=old.usage))
        raise


logger = logging.getLogger(__name__)

Watch = Callable[[Progress], None]


async def run_suite(
    suite: Suite, agent: str | Agent, out: Path, options: RunOptions, watch: Watch = lambda progress: None
) -> None:
    refuse_impossible_workers(suite, agent, options)
    if options.asks_a_person:  # one question at a time, and no attempt's time spent waiting for another's answer
        options = replace(options, jobs=1, workers=1)
    allow_many_open_files()
    clear_leftovers()
    async with AsyncExitStack() as outer:
        watched = outer.enter_context(watching(agent))
        suite_watch = outer.enter_context(watching_suite(suite.capabilities.files))
        participants = await outer.enter_async_context(casting(suite, agent, options))
        plan = plan_attempts(suite, participants, options)
        with writing(out) as writer, voiding_on_source_write(writer):
            async with AsyncExitStack() as stack:
                stack.enter_context(ending_children())
                tasks = [task for task in suite.tasks if plan.get(task.id)]
                # A cluster may have other keys and another network than this machine.
                async with checking_meanwhile({} if options.ray else models_in_use(writer, tasks, participants, plan)):
                    running = suite.runtime.running(tasks, scripted=participants.player.scripted)
                    conditions = await stack.enter_async_context(running)
                info = describe_run(suite, participants, options, conditions)
                checked = checked_run(writer, info, suite, options, watched, suite_watch)
                waiting = begin(writer, checked, suite, participants, plan)
                guard = EditGuard(writer, watched, suite_watch)
                stack.callback(guard.finish)
                worker_policy = WorkerPolicy.of(
                    suite, agent, participants, options, info, [task for task, due in waiting if due]
                )
                queue = Queue(
                    waiting, stop_at_first_failure=options.stop_at_first_failure, evenly=options.max_cost is not None
                )
                await Scheduler(suite, participants, writer, queue, options, watch, before_save=guard.before_save).run(
                    worker_policy
                )
            if not options.stop_at_first_failure:
                lift_early_stop(writer)


class ResultSink(Protocol):
    """Where a campaign's attempts go: a run file, or a file of another format."""

    def info(self) -> RunInfo: ...

    def attempts(self, *, transcripts: bool) -> Iterable[Attempt]: ...

    def replaced(self) -> Iterable[Attempt]: ...

    def save(self, attempt: Attempt, encoded: tuple[str, bytes]) -> None: ...


class Scheduler:
    def __init__(
        self,
        suite: Suite,
        participants: Participants,
        writer: ResultSink,
        queue: Queue,
        options: RunOptions,
        watch: Watch,
        executor: Executor | None = None,
        before_save: Callable[[], None] = lambda: None,
    ) -> None:
        self._before_save = before_save
        self._writer, self._queue, self._watch = writer, queue, watch
        self._jobs = 1 if suite.capabilities.one_sandbox_at_a_time else options.jobs
        self._in_flight = self._working = 0  # an attempt that waits for late writes is in flight, and not working
        self._most_settling = suite.capabilities.most_settling
        if participants.player.starts_processes:
            self._most_settling = min(self._most_settling, MOST_SETTLING_WITH_PROCESSES)
        self._default_jobs = participants.player.jobs or (
            JOBS_WITH_A_PROVIDER if participants.agent_is_hosted else DEFAULT_JOBS
        )
        self._capacity = measure_capacity(suite, participants)
        self._changed = asyncio.Event()
        self._lost_once: set[tuple[str, int]] = set()
        self._warned: set[str] = set()
        info = writer.info()
        prices = prices_by_role(options.prices, info.models)
        if options.prices and not prices:
            logger.warning("the price table names none of this run's models, such as %s", info.agent)
        here = None if options.wants_workers else executor or LocalExecutor(suite, participants, options.seed, prices)
        self._pool = WorkerPool(here, self._changed)
        self._budget, self._ledger = Budget(options.max_cost, info), Ledger()
        for attempt in writer.replaced():
            if attempt.status == "error" and attempt.span is None:  # any other may have been regraded, at no cost
                self._budget.add(repriced(attempt, prices))
        for attempt in writer.attempts(transcripts=False):
            self._budget.add(repriced(attempt, prices))
            self._ledger.counts[attempt.status] += attempt.status != "error"

    async def run(self, worker_policy: WorkerPolicy) -> None:
        self._report()
        try:
            async with asyncio.TaskGroup() as group:
                keeping = group.create_task(worker_policy.keep(self._pool, lambda: self._queue.waiting))
                while self._in_flight or self._may_start():
                    while self._has_room() and self._may_start():
                        self._in_flight += 1
                        self._working += 1
                        executor = self._pool.take()
                        group.create_task(self._make(executor, *self._queue.take(executor)))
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

    async def _make(self, executor: Executor, task: str, number: int) -> None:
        try:
            with holding_turn(partial(self._free_slot, executor)):
                finished = await executor.make(task, number)
        except WorkerLost:
            self._pool.drop(executor)
            self._lose(task, number)
        else:
            if (current := asyncio.current_task()) and current.cancelling():
                return  # its agent swallowed the order to stop, and is not to be graded on half its work
            self._save(finished)
        self._in_flight -= 1
        self._report()
        self._changed.set()

    def _free_slot(self, executor: Executor) -> None:
        self._working -= 1
        self._pool.release(executor)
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
        jobs = self._jobs or max(self._default_jobs, JOBS_FOR_EACH_WORKER * self._pool.size)
        most_in_flight = jobs + self._most_settling
        if self._pool.size > 0 and (capacity := self._capacity.attempts(self._pool.size)):
            most, limit = capacity
            if self._working >= most and self._working < (self._jobs or 0) and self._may_start():
                self._warn_once(f"-j {jobs} is lowered to {most}, which is what {limit} allows")
            most_in_flight = min(most_in_flight, most)
        return self._pool.size > 0 and self._working < jobs and self._in_flight < most_in_flight

    def _may_start(self) -> bool:
        return self._queue.has_ready and not self._ledger.stopped and self._budget.admits(self._in_flight)

    def _report(self) -> None:
        to_make = self._queue.waiting + self._in_flight
        self._watch(Progress(self._ledger.counts, to_make, self._budget.spent, self._budget.estimate(to_make)))
