"""A whole run: concurrent attempts, each saved as it ends."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from stategrade.core.attempt import Status
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Agent
from stategrade.runner.attempt import make_attempt
from stategrade.runner.cast import casting
from stategrade.runner.options import DEFAULT_JOBS, RunOptions
from stategrade.runner.plan import begin, describe_run, plan_attempts
from stategrade.runner.progress import Ledger, Progress
from stategrade.store.writer import writing


async def run_campaign(
    suite: Suite, agent: str | Agent, out: Path, options: RunOptions, watch: Callable[[Progress], None] | None = None
) -> None:
    async with casting(suite, agent, options) as cast:
        plan = plan_attempts(suite, cast, options)
        with writing(out) as writer:
            async with suite.backend.running([task for task in suite.tasks if plan.get(task.id)]) as conditions:
                waiting = begin(writer, describe_run(suite, cast, options, conditions), suite, cast, plan)
                graded = Counter[Status](status for status in writer.statuses().values() if status != "error")
                ledger = Ledger(Progress(graded.total() + len(waiting), graded))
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
