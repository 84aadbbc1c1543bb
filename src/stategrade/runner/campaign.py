"""A whole run: concurrent attempts, each saved as it ends."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.attempt import Attempt, Status
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Agent
from stategrade.runner.attempt import make_attempt
from stategrade.runner.cast import casting
from stategrade.runner.options import DEFAULT_JOBS, RunOptions
from stategrade.runner.plan import begin, describe_run, plan_attempts
from stategrade.store.writer import writing

logger = logging.getLogger(__name__)

ERRORS_IN_A_ROW = 100  # then whatever broke is not coming back


@dataclass
class Progress:
    """Of the whole file, with the attempts of earlier sittings."""

    total: int
    counts: Counter[Status]

    @property
    def done(self) -> int:
        return self.counts.total()


class _Ledger:
    """Counts the attempts as they end, and says when to start no more."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.stopped = progress, False
        self._errors_in_a_row = 0
        self._parties_reported: set[str] = set()

    def add(self, attempt: Attempt) -> None:
        self.progress.counts[attempt.status] += 1
        if attempt.error is None:
            self._errors_in_a_row = 0
            return
        if attempt.error.party not in self._parties_reported:
            self._parties_reported.add(attempt.error.party)
            logger.warning(
                "%s, attempt %d: %s error: %s", attempt.task, attempt.number, attempt.error.party, attempt.error.message
            )
        self._errors_in_a_row += 1
        if self._errors_in_a_row == ERRORS_IN_A_ROW:
            self.stopped = True
            logger.warning("stopping, because %d attempts in a row ended in a system error", ERRORS_IN_A_ROW)


async def run_campaign(
    suite: Suite, agent: str | Agent, out: Path, options: RunOptions, watch: Callable[[Progress], None] | None = None
) -> None:
    async with casting(suite, agent, options) as cast:
        plan = plan_attempts(suite, cast, options)
        with writing(out) as writer:
            async with suite.backend.running([task for task in suite.tasks if plan.get(task.id)]) as conditions:
                waiting = begin(writer, describe_run(suite, cast, options, conditions), suite, cast, plan)
                graded = Counter(status for status in writer.statuses().values() if status != "error")
                ledger = _Ledger(Progress(graded.total() + len(waiting), graded))
                report = watch or (lambda progress: None)
                report(ledger.progress)

                async def work(queue: Iterator[tuple[Task, int]]) -> None:
                    for task, number in queue:
                        if ledger.stopped:
                            return
                        attempt = await make_attempt(suite.backend, cast, task, number, options.seed)
                        writer.save(attempt)
                        ledger.add(attempt)
                        report(ledger.progress)
                        await asyncio.sleep(0)  # a scripted attempt never waits, and Ctrl-C has to get through

                queue = iter(waiting)
                try:
                    async with asyncio.TaskGroup() as workers:
                        for _ in range(min(options.jobs or DEFAULT_JOBS, len(waiting))):
                            workers.create_task(work(queue))
                except ExceptionGroup as group:
                    raise group.exceptions[0] from None
