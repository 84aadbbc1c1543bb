"""Run a suite: make its attempts concurrently, and save each one as soon as it ends."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from pathlib import Path
from typing import Protocol

from stategrade.agents.inputs.agent_tracker import track_agent_inputs
from stategrade.agents.inputs.suite_tracker import track_suite_inputs
from stategrade.core.attempt import Attempt, SystemFailure
from stategrade.core.concurrency import MAX_SETTLING_WITH_PROCESSES, hold_slot
from stategrade.core.errors import BadInput, SourceWritten
from stategrade.core.io.temporary import clear_leftovers
from stategrade.core.prices import find_role_prices, reprice_attempt
from stategrade.core.processes.children import end_children_after
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.core.protocols import Suite
from stategrade.episode.episode import Agent
from stategrade.models.early_check import check_models_in_background
from stategrade.results.store.records import RunInfo
from stategrade.results.store.writer import RunWriter, open_writer
from stategrade.runner.commits import find_commits
from stategrade.runner.executor import Executor, FinishedAttempt, LocalExecutor, WorkerLost
from stategrade.runner.limits import ROOM_ON_DISK, Budget, measure_capacity
from stategrade.runner.options import DEFAULT_JOBS, DEFAULT_JOBS_FOR_PROVIDER, JOBS_PER_WORKER, RunOptions
from stategrade.runner.outcome import can_be_graded, make_error_attempt
from stategrade.runner.participants import Participants, open_participants
from stategrade.runner.plan import clear_early_stop, describe_run, find_needed_models, plan_attempts, record_plan
from stategrade.runner.progress import Progress, StatusCounter
from stategrade.runner.resume import EditGuard, check_resumable
from stategrade.runner.solution_cache import cache_solutions
from stategrade.runner.workers.policy import WorkerPolicy, check_worker_options
from stategrade.runner.workers.pool import WorkerPool

logger = logging.getLogger(__name__)

ProgressCallback = Callable[[Progress], None]

_BATCH_SIZES = (1, 19)  # attempts in a task's first batch, and in each later batch


async def run_suite(
    suite: Suite,
    agent: str | Agent,
    out: Path,
    options: RunOptions,
    on_progress: ProgressCallback = lambda progress: None,
) -> None:
    """Run `agent` on the suite, and save the attempts in the run file `out`. If that file exists, resume its run."""
    suite = suite.with_drafts(options.drafts)
    check_worker_options(suite, agent, options)
    if options.asks_a_person:
        # Ask one question at a time, so that no attempt's time is spent waiting for an answer to another attempt.
        options = replace(options, jobs=1, workers=1)
    allow_many_open_files()
    clear_leftovers()

    async with AsyncExitStack() as stack:
        # Record the files that the agent and the suite use, so that one run never mixes two versions of them.
        agent_watch = stack.enter_context(track_agent_inputs(agent))
        suite_watch = stack.enter_context(track_suite_inputs(suite.capabilities.files))
        participants = await stack.enter_async_context(open_participants(suite, agent, options))
        plan = plan_attempts(suite, participants, options)
        if options.failed_in is not None and out.exists() and out.samefile(options.failed_in):
            raise BadInput(f"--failed-in {out}: a fix is tried in a run of its own; choose another --out")
        commits = find_commits(suite, agent)
        writer = stack.enter_context(open_writer(out))
        stack.enter_context(_void_verdicts_if_source_is_written(writer))

        async with AsyncExitStack() as backend_stack:
            # Start the suite's backend. Meanwhile check that the models answer, except for a cluster, which may have
            # other keys and another network than this machine.
            backend_stack.enter_context(end_children_after())
            tasks = [task for task in suite.tasks if plan.get(task.id)]
            async with check_models_in_background(
                {} if options.ray else find_needed_models(writer, tasks, participants, plan)
            ):
                backend = suite.runtime.open_for_run(tasks, scripted=participants.agent.scripted)
                with cache_solutions(suite, suite_watch) as solutions:
                    conditions = await backend_stack.enter_async_context(backend)

            # Compare this run with what the file already holds, and find the attempts that are still missing.
            info = replace(describe_run(suite, participants, options, conditions), commits=commits)
            info_with_inputs = check_resumable(writer, info, suite, options, agent_watch, suite_watch)
            remaining = record_plan(writer, info_with_inputs, suite, participants, plan)
            edit_guard = EditGuard(writer, agent_watch, suite_watch)
            backend_stack.callback(edit_guard.finish)

            # Make those attempts.
            unfinished_tasks = [task for task, numbers in remaining if numbers]
            worker_policy = WorkerPolicy.for_run(
                suite, agent, participants, options, info, unfinished_tasks, solutions.by_end_state
            )
            has_cost_cap = options.max_cost is not None
            queue = AttemptQueue(remaining, stop_at_first_failure=options.stop_at_first_failure, evenly=has_cost_cap)
            scheduler = Scheduler(
                suite, participants, writer, queue, options, on_progress, before_save=edit_guard.before_save
            )
            await scheduler.run(worker_policy)

        if not options.stop_at_first_failure:
            clear_early_stop(writer)


@contextmanager
def _void_verdicts_if_source_is_written(writer: RunWriter) -> Iterator[None]:
    """Turn every saved attempt into an error if the run's code has used the source database instead of a copy.

    Any verdict may then be based on the wrong database. An error passes no gate and cannot be regraded, and resuming
    the run makes the attempt again.
    """
    try:
        yield
    except SourceWritten as error:
        failure = SystemFailure("sandbox", str(error))
        with writer.transaction():
            for old in writer.attempts():
                withdrawn = make_error_attempt(old.task, old.number, failure)
                writer.save(replace(withdrawn, events=old.events, usage=old.usage))
        raise


class ResultSink(Protocol):
    """A sink stores the scheduler's attempts. It is a run file, or a result file of another format."""

    def info(self) -> RunInfo: ...

    def attempts(self, *, transcripts: bool) -> Iterable[Attempt]:
        """Return the attempts that were saved before."""

    def replaced_attempts(self) -> Iterable[Attempt]:
        """Return the earlier versions of attempts that were made or graded again."""

    def save(self, attempt: Attempt, encoded: tuple[str, bytes]) -> None: ...


class Scheduler:
    """The scheduler starts queued attempts while the run's limits allow, and saves each result.

    An attempt is *in flight* from its start until it is saved. It is *working*, and takes one of the `-j` slots, until
    it only waits for late writes.
    """

    def __init__(
        self,
        suite: Suite,
        participants: Participants,
        sink: ResultSink,
        queue: "AttemptQueue",
        options: RunOptions,
        on_progress: ProgressCallback,
        executor: Executor | None = None,
        before_save: Callable[[], None] = lambda: None,
    ) -> None:
        self._sink = sink
        self._queue = queue
        self._on_progress = on_progress
        self._before_save = before_save

        self._in_flight = 0
        self._working = 0
        self._changed = asyncio.Event()  # set whenever another attempt may be able to start
        self._requeued: set[tuple[str, int]] = set()
        self._logged_warnings: set[str] = set()

        agent = participants.agent
        self._fixed_jobs = 1 if suite.capabilities.one_sandbox_at_a_time else options.jobs
        self._default_jobs = agent.jobs or (DEFAULT_JOBS_FOR_PROVIDER if participants.agent_is_hosted else DEFAULT_JOBS)
        self._max_settling = suite.capabilities.max_settling  # attempts that may wait for late writes at once
        if agent.starts_processes:
            self._max_settling = min(self._max_settling, MAX_SETTLING_WITH_PROCESSES)
        self._capacity = measure_capacity(suite, participants, is_local=options.ray is None)

        info = sink.info()
        prices = find_role_prices(options.price_table, info.models)
        if options.price_table and not prices:
            logger.warning("the price table names none of this run's models, such as %s", info.unlabelled_agent)
        local = None if options.wants_workers else executor or LocalExecutor(suite, participants, options.seed, prices)
        self._pool = WorkerPool(local, self._changed)
        self._start_ahead = suite.capabilities.start_ahead if local else None
        self._started_ahead = Counter[str]()  # by task

        # A resumed run starts from the cost and the counts of the saved attempts.
        self._budget = Budget(options.max_cost, info)
        self._counter = StatusCounter()
        for attempt in sink.replaced_attempts():
            # Only an interrupted attempt was surely made again. Any other may have been regraded, which is free.
            if not can_be_graded(attempt):
                self._budget.add(reprice_attempt(attempt, prices))
        for attempt in sink.attempts(transcripts=False):
            self._budget.add(reprice_attempt(attempt, prices))
            self._counter.add_saved(attempt)

    async def run(self, worker_policy: WorkerPolicy) -> None:
        """Make attempts until the queue is empty, the cost cap is reached, or too many errors occur in a row."""
        self._report_progress()
        try:
            async with asyncio.TaskGroup() as group:
                workers = group.create_task(worker_policy.run_workers(self._pool, lambda: self._queue.waiting))
                while self._in_flight or self._may_start():
                    while self._has_free_slot() and self._may_start():
                        self._in_flight += 1
                        self._working += 1
                        executor = self._pool.acquire()
                        task, number = self._queue.take(executor)
                        self._started_ahead -= Counter([task])
                        group.create_task(self._run_attempt(executor, task, number))
                    if self._start_ahead:
                        await asyncio.sleep(0)  # or the attempts above would take what is started for the next
                        self._prepare_next_attempts(self._start_ahead)
                    await self._changed.wait()
                    self._changed.clear()
                workers.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

        if self._queue.waiting and not self._counter.too_many_errors:  # Only the budget can have stopped the run.
            self._budget.require_known_cost()
            logger.warning(
                "stopped at $%.4g, because another attempt could exceed --max-cost $%g. %d attempts remain; to resume, "
                "use a higher cap with the same --out",
                self._budget.spent,
                self._budget.cap,
                self._queue.waiting,
            )

    async def _run_attempt(self, executor: Executor, task: str, number: int) -> None:
        try:
            # The slot is freed when the attempt starts to wait for late writes, or else when it ends.
            with hold_slot(partial(self._free_slot, executor)):
                finished = await executor.make(task, number)
        except WorkerLost:
            self._pool.remove(executor)
            self._requeue(task, number)
        else:
            current = asyncio.current_task()
            if current and current.cancelling():
                return  # The agent swallowed the cancellation. It must not be graded on half of its work.
            self._save(finished)
        self._in_flight -= 1
        self._report_progress()
        self._changed.set()

    def _prepare_next_attempts(self, start_ahead: Callable[[str], None]) -> None:
        """Have the processes of the next attempts started, one for each slot, so that none waits for a start."""
        if not self._may_start():
            return
        room = min(self._working, MAX_SETTLING_WITH_PROCESSES)
        if tightest := self._capacity.find_tightest_limit(1):
            room = min(room, tightest[0] - self._in_flight)
        unclaimed = self._started_ahead.copy()
        for task in islice(self._queue.iter_upcoming(), max(room, 0)):
            if unclaimed[task]:
                unclaimed[task] -= 1
            elif self._started_ahead.total() < room:
                self._started_ahead[task] += 1
                start_ahead(task)

    def _save(self, finished: FinishedAttempt) -> None:
        self._before_save()
        self._sink.save(finished.attempt, finished.encoded)
        for warning in finished.warnings:
            self._warn_once(warning)
        self._queue.finish(finished.attempt)
        self._budget.add(finished.attempt)
        self._counter.add(finished.attempt)

    def _requeue(self, task: str, number: int) -> None:
        """Requeue an attempt whose worker died. Retry only once, in case the attempt caused the crash."""
        if (task, number) in self._requeued:
            failure = SystemFailure("sandbox", "a worker was lost while it made this attempt, and again on the retry")
            self._save(FinishedAttempt.from_attempt(make_error_attempt(task, number, failure)))
        else:
            self._requeued.add((task, number))
            self._queue.put_back(task, number)

    def _may_start(self) -> bool:
        """Return whether an attempt is ready, and neither errors nor the budget forbid starting it."""
        return self._queue.has_ready and not self._counter.too_many_errors and self._budget.allows(self._in_flight)

    def _has_free_slot(self) -> bool:
        """Return whether `-j`, the machine and the database have room for one more attempt."""
        if self._pool.size == 0:
            return False
        jobs = self._fixed_jobs or max(self._default_jobs, JOBS_PER_WORKER * self._pool.size)
        max_in_flight = jobs + self._max_settling
        if tightest := self._capacity.find_tightest_limit(self._pool.size):
            capacity, cause = tightest
            is_lowered = capacity < jobs and capacity <= self._in_flight and self._may_start()
            if is_lowered and (self._fixed_jobs or cause == ROOM_ON_DISK):
                self._warn_once(f"-j {jobs} is lowered to {capacity}, which is what {cause} allows")
            max_in_flight = min(max_in_flight, capacity)
        return self._working < jobs and self._in_flight < max_in_flight

    def _free_slot(self, executor: Executor) -> None:
        self._working -= 1
        self._pool.release(executor)
        self._changed.set()

    def _warn_once(self, warning: str) -> None:
        if warning not in self._logged_warnings:
            self._logged_warnings.add(warning)
            logger.warning("%s", warning)

    def _report_progress(self) -> None:
        remaining = self._queue.waiting + self._in_flight
        estimate = self._budget.estimate_total(remaining)
        self._on_progress(Progress(self._counter.counts, remaining, self._budget.spent, estimate))


@dataclass(slots=True)
class _PendingAttempts:
    task: str
    numbers: deque[int]
    batches_taken: int = 0


class AttemptQueue:
    """The queue decides the order of a run's attempts.

    The first attempt at every task comes first, so that an early score covers the whole suite. Later attempts at a task
    go in batches to one executor, which can then reuse what it set up for that task. `evenly` turns batches off, for a
    run that may end early. With `stop_at_first_failure`, each attempt waits for the previous one at its task.
    """

    def __init__(self, waiting: Iterable[tuple[str, list[int]]], *, stop_at_first_failure: bool, evenly: bool) -> None:
        self._rotation = deque(_PendingAttempts(task, deque(numbers)) for task, numbers in waiting if numbers)
        self._batches: dict[object, _PendingAttempts] = {}  # by executor
        self._blocked: dict[str, _PendingAttempts] = {}  # by task, until its current attempt has ended
        self._retries: deque[tuple[str, int]] = deque()
        self._stop_at_first_failure = stop_at_first_failure
        self._first_batch_size, self._later_batch_size = (1, 1) if evenly or stop_at_first_failure else _BATCH_SIZES
        self.waiting = sum(len(pending.numbers) for pending in self._rotation)

    @property
    def has_ready(self) -> bool:
        return bool(self._retries or self._rotation or self._batches)

    def take(self, executor: object) -> tuple[str, int]:
        """Return the task and the number of the next attempt for `executor`."""
        self.waiting -= 1
        if self._retries:
            return self._retries.popleft()
        if executor not in self._batches and self._rotation:
            self._batches[executor] = self._start_batch()
        # When no new batch is left, help with the batch of another executor.
        owner = executor if executor in self._batches else next(iter(self._batches))
        batch = self._batches[owner]
        number = batch.numbers.popleft()
        if not batch.numbers:
            del self._batches[owner]
        return batch.task, number

    def iter_upcoming(self) -> Iterator[str]:
        """Yield the tasks of the next attempts, in the order in which one executor would take them."""
        yield from (task for task, _ in self._retries)
        for batch in self._batches.values():
            yield from repeat(batch.task, len(batch.numbers))
        turns = deque((pending.task, len(pending.numbers), pending.batches_taken) for pending in self._rotation)
        while turns:
            task, left, batches_taken = turns.popleft()
            size = min(self._later_batch_size if batches_taken else self._first_batch_size, left)
            yield from repeat(task, size)
            if left > size and not self._stop_at_first_failure:
                turns.append((task, left - size, 1))

    def put_back(self, task: str, number: int) -> None:
        """Return a lost attempt to the queue, ahead of those that have not started."""
        self.waiting += 1
        self._retries.append((task, number))

    def finish(self, attempt: Attempt) -> None:
        """Unblock the attempts that waited for this one, or drop them if it failed."""
        blocked = self._blocked.pop(attempt.task, None)
        if blocked is None:
            return
        if attempt.status == "failed":
            self.waiting -= len(blocked.numbers)
        else:
            self._rotation.append(blocked)

    def _start_batch(self) -> _PendingAttempts:
        pending = self._rotation.popleft()
        size = min(self._later_batch_size if pending.batches_taken else self._first_batch_size, len(pending.numbers))
        batch = _PendingAttempts(pending.task, deque(pending.numbers.popleft() for _ in range(size)))
        pending.batches_taken += 1
        if pending.numbers and self._stop_at_first_failure:
            self._blocked[pending.task] = pending
        elif pending.numbers:
            self._rotation.append(pending)
        return batch
