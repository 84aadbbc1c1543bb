"""A whole run: concurrent attempts, each saved as it ends."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path

from stategrade.core.attempt import Attempt
from stategrade.core.prices import prices_by_role, repriced
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Agent
from stategrade.runner.attempt import make_attempt
from stategrade.runner.budget import Budget
from stategrade.runner.cast import casting
from stategrade.runner.options import DEFAULT_JOBS, RunOptions
from stategrade.runner.plan import begin, describe_run, lift_early_stop, plan_attempts
from stategrade.runner.progress import Ledger, Progress
from stategrade.runner.queue import Queue
from stategrade.store.writer import RunWriter, writing

logger = logging.getLogger(__name__)

Watch = Callable[[Progress], None]


async def run_campaign(
    suite: Suite, agent: str | Agent, out: Path, options: RunOptions, watch: Watch = lambda progress: None
) -> None:
    async with casting(suite, agent, options) as cast:
        plan = plan_attempts(suite, cast, options)
        with writing(out) as writer:
            async with suite.backend.running([task for task in suite.tasks if plan.get(task.id)]) as conditions:
                waiting = begin(writer, describe_run(suite, cast, options, conditions), suite, cast, plan)
                campaign = _Campaign(writer, Queue(waiting, options.stop_at_first_failure), options, watch)
                await campaign.run(lambda task, number: make_attempt(suite.backend, cast, task, number, options.seed))
            if not options.stop_at_first_failure:
                lift_early_stop(writer)


class _Campaign:
    def __init__(self, writer: RunWriter, queue: Queue, options: RunOptions, watch: Watch) -> None:
        self._writer, self._queue, self._watch = writer, queue, watch
        self._jobs, self._in_flight = options.jobs or DEFAULT_JOBS, 0
        info = writer.info()
        self._prices = prices_by_role(options.prices, info.models)
        if options.prices and not self._prices:
            logger.warning("the price table names none of this run's models, such as %s", info.agent)
        self._budget, self._ledger = Budget(options.max_cost, info), Ledger(Counter())
        for attempt in writer.attempts(transcripts=False):
            self._budget.add(repriced(attempt, self._prices))
            self._ledger.counts[attempt.status] += attempt.status != "error"

    async def run(self, make: Callable[[Task, int], Awaitable[Attempt]]) -> None:
        def start_what_fits() -> None:
            self._report()
            while self._in_flight < self._jobs and self._may_start():
                self._in_flight += 1
                attempts.create_task(make_and_save(*self._queue.take()))

        async def make_and_save(task: Task, number: int) -> None:
            attempt = repriced(await make(task, number), self._prices)
            if (current := asyncio.current_task()) and current.cancelling():
                return  # its agent swallowed the order to stop, and is not to be graded on half its work
            self._writer.save(attempt)
            self._in_flight -= 1
            self._queue.finish(attempt)
            self._budget.add(attempt)
            self._ledger.add(attempt)
            start_what_fits()

        try:
            async with asyncio.TaskGroup() as attempts:
                start_what_fits()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        if self._queue.waiting and not self._ledger.stopped:
            self._budget.refuse_unknown()
            logger.warning(
                "stopped at $%.4g, because another attempt could pass --max-cost $%g; %d are still to make, and a "
                "higher cap with the same --out resumes",
                *(self._budget.spent, self._budget.cap, self._queue.waiting),
            )

    def _may_start(self) -> bool:
        return self._queue.has_ready and not self._ledger.stopped and self._budget.admits(self._in_flight)

    def _report(self) -> None:
        to_make = self._queue.waiting + self._in_flight
        self._watch(Progress(self._ledger.counts, to_make, self._budget.spent, self._budget.estimate(to_make)))
