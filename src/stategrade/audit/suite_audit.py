"""The audit of a suite: each task by itself, and then all of them at other times."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar, get_args

from stategrade.audit.defects import SEVERITIES, Defect, Kind
from stategrade.audit.drift import Witness, at_another_time, choose_probes, probe_witness, shows_the_time
from stategrade.audit.examination import examine
from stategrade.audit.history import never_passed
from stategrade.audit.plays import Lessons, Subject
from stategrade.audit.wall_clock import wall_clock_at
from stategrade.core.errors import BadInput, Fault
from stategrade.core.protocols import Backend, Suite
from stategrade.core.task import Task
from stategrade.runner.plan import select_tasks

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")
Watch = Callable[[str, int, int], None]  # a stage, and how much of how much of it is done

DEFAULT_JOBS = 4
_SHIFT = timedelta(days=3763, hours=11, minutes=37)  # to another year, month, weekday and half of the day


@dataclass(frozen=True)
class Audit:
    suite: str
    tasks: int
    unsolved: list[str]  # the tasks that have no solution to play
    defects: list[Defect]

    def as_json(self) -> dict[str, Any]:
        findings = [defect.as_json() for defect in self.defects]
        return {"tasks": self.tasks, "without_solution": self.unsolved, "findings": findings}


async def audit_suite(
    suite: Suite,
    globs: Sequence[str] = (),
    runs: Sequence[Path] = (),
    jobs: int = DEFAULT_JOBS,
    watch: Watch = lambda stage, done, total: None,
) -> Audit:
    """Raises `BadInput`."""
    if jobs < 1:
        raise BadInput("-j must be at least 1")
    tasks, stages, lessons = select_tasks(suite, globs), _Stages(jobs, watch), Lessons()
    defects = never_passed(suite, tasks, runs)
    async with suite.backend.audited(tasks) as backend:

        async def subject_of(task: Task) -> Subject:
            return Subject(task, backend, await backend.dossier(task), lessons)

        subjects = await stages.each("reading tasks", tasks, subject_of)
        examinations = await stages.each("playing tasks", subjects, examine)
        witnesses = [seen for found in examinations for seen in found.witnesses]
        called = {call.tool for seen in witnesses for call in seen.play.calls.values() if not call.error}
        probes = [(subject, steps) for subject in subjects if (steps := choose_probes(subject, called))]
        witnesses += filter(None, await stages.each("trying other tools", probes, lambda p: probe_witness(*p)))
        defects += [defect for found in examinations for defect in found.defects]
        defects += await _of_the_clock(suite.backend, witnesses, stages)
    place = {task.id: number for number, task in enumerate(tasks)}
    defects.sort(key=lambda d: (SEVERITIES.index(d.severity), get_args(Kind).index(d.kind), place[d.task]))
    return Audit(suite.name, len(tasks), [task.id for task in tasks if task.solution is None], defects)


@dataclass(frozen=True)
class _Stages:
    jobs: int
    watch: Watch

    async def each(self, stage: str, items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
        waiting, results = iter(enumerate(items)), dict[int, R]()

        async def worker() -> None:
            for number, item in waiting:
                results[number] = await work(item)
                self.watch(stage, len(results), len(items))

        workers = [asyncio.create_task(worker()) for _ in range(self.jobs)]
        try:
            await asyncio.gather(*workers)
        finally:
            for running in workers:
                running.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        return [results[number] for number in range(len(items))]


async def _of_the_clock(backend: Backend, witnesses: Sequence[Witness], stages: _Stages) -> list[Defect]:
    """One for each tool in each task whose solution shows it, and one in all for a tool that only a probe does."""
    found: dict[tuple[str | None, str | None], Defect] = {}
    explained: set[int] = set()

    def keep(seen: Witness, defects: Sequence[tuple[str | None, Defect]]) -> None:
        for tool, defect in defects:
            found.setdefault((None if seen.is_probe else defect.task, tool), defect)
            explained.add(id(seen))

    for moment, due in _moments(witnesses).items():
        for seen, defects in zip(due, await _played_at(moment, backend, due, stages), strict=True):
            keep(seen, defects)
    for seen in witnesses:
        if id(seen) not in explained:
            keep(seen, list(shows_the_time(seen)))
    unrepeatable = [seen.unrepeatable() for seen in witnesses if seen.unsteady and id(seen) not in explained]
    return [*found.values(), *unrepeatable]


def _moments(witnesses: Sequence[Witness]) -> dict[datetime, list[Witness]]:
    """Later, earlier, and the suite's own time: a window around that one is closed at all the others."""
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    moments = {today + _SHIFT: list(witnesses), today - _SHIFT: list(witnesses)} if witnesses else {}
    for seen in witnesses:
        if (dossier := seen.subject.dossier).now is not None and not dossier.holds_wall_clock:
            moments.setdefault(dossier.now, []).append(seen)
    return moments


async def _played_at(
    moment: datetime, backend: Backend, witnesses: Sequence[Witness], stages: _Stages
) -> list[list[tuple[str | None, Defect]]]:
    tasks = list({seen.subject.task.id: seen.subject.task for seen in witnesses}.values())
    try:
        async with backend.audited(tasks, moment) as shifted:
            with wall_clock_at(moment):
                return await stages.each(
                    f"playing on {moment:%Y-%m-%d}",
                    witnesses,
                    lambda seen: at_another_time(seen, replace(seen.subject, backend=shifted), moment),
                )
    except (Fault, BadInput) as problem:
        logger.warning("the suite cannot be played with the clock at %s, so that was not tried: %s", moment, problem)
        return [[] for _ in witnesses]
