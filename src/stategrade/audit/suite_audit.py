"""The audit of a suite: each task by itself, and then all of them at other times."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from stategrade.audit.defects import SEVERITIES, Defect, Kind, distinct
from stategrade.audit.examination import Examination, examine
from stategrade.audit.history import never_passed
from stategrade.audit.plays import Lessons, Subject
from stategrade.audit.sandboxes import AuditSandboxes, LateWriteMissed
from stategrade.audit.wall_clock import wall_clock_at
from stategrade.audit.witnesses import Witness, choose_probes, probe_witness
from stategrade.core.errors import BadInput, Fault
from stategrade.core.protocols import Backend, Suite
from stategrade.core.task import Task

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")
Watch = Callable[[str, int, int], None]  # a stage, and how much of how much of it is done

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


async def audit_suite(suite: Suite, tasks: Sequence[Task], runs: Sequence[Path], jobs: int, watch: Watch) -> Audit:
    """Raises `BadInput`."""
    if jobs < 1:
        raise BadInput(f"-j must be 1 or more, not {jobs}")
    stages, overlapping = _Stages(jobs, watch), _Stages(jobs + suite.provisions.most_settling, watch)
    defects = never_passed(suite, tasks, runs)
    async with suite.backend.audited(tasks) as backend:
        dossiers = await overlapping.each("reading tasks", tasks, backend.dossier)

        async def play_all(stages: _Stages, *, waits: bool) -> tuple[list[Examination], list[Witness]]:
            lessons, sandboxes = Lessons(), AuditSandboxes(suite.provisions, jobs, waits=waits)
            subjects = [Subject(t, backend, d, lessons, sandboxes) for t, d in zip(tasks, dossiers, strict=True)]
            async with sandboxes.watching():
                return await _play_all(suite.backend, subjects, stages)

        try:
            examinations, witnesses = await play_all(stages, waits=False)
        except LateWriteMissed:
            examinations, witnesses = await play_all(overlapping, waits=True)
    defects += [defect for found in examinations for defect in found.defects] + _of_clock_and_chance(witnesses)
    place = {task.id: number for number, task in enumerate(tasks)}
    defects.sort(key=lambda d: (SEVERITIES.index(d.severity), get_args(Kind).index(d.kind), place[d.task]))
    return Audit(suite.name, len(tasks), [task.id for task in tasks if task.solution is None], distinct(defects))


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


async def _play_all(
    backend: Backend, subjects: Sequence[Subject], stages: _Stages
) -> tuple[list[Examination], list[Witness]]:
    examinations = await stages.each("playing tasks", subjects, examine)
    witnesses = [seen for found in examinations for seen in found.witnesses]
    probes = [(subject, steps) for subject in subjects if (steps := choose_probes(subject))]
    witnesses += filter(None, await stages.each("trying other tools", probes, lambda p: probe_witness(*p)))
    await _play_at_other_times(backend, witnesses, stages)
    return examinations, witnesses


async def _play_at_other_times(backend: Backend, witnesses: Sequence[Witness], stages: _Stages) -> None:
    """Later; and where the clock runs free, earlier and at the suite's own time, when its deadlines are still open."""
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    moments: dict[datetime, list[Witness]] = defaultdict(list)
    for seen in witnesses:
        dossier = seen.subject.dossier
        for moment in filter(
            None, [today + _SHIFT, *(() if dossier.holds_wall_clock else (today - _SHIFT, dossier.now))]
        ):
            moments[moment].append(seen)
    for moment, due in moments.items():
        tasks = list({seen.subject.task.id: seen.subject.task for seen in due}.values())
        try:
            async with backend.audited(tasks, moment) as shifted:
                with wall_clock_at(moment):
                    play = partial(Witness.play_at, moment=moment, backend=shifted)
                    await stages.each(f"playing on {moment:%Y-%m-%d}", due, play)
        except (Fault, BadInput) as problem:
            logger.warning("the suite does not start on %s, so that day was not tried: %s", moment.date(), problem)
            await stages.each("playing again", [seen for seen in due if not seen.is_probe], Witness.play_again)


def _of_clock_and_chance(witnesses: Sequence[Witness]) -> list[Defect]:
    """Each that a solution shows. A tool that only other calls show is reported once."""
    defects, reported = [], set()
    for seen in sorted(witnesses, key=lambda seen: seen.is_probe):
        for tool, defect in seen.defects():
            if not (seen.is_probe and tool in reported):
                defects.append(defect)
                reported.add(tool)
    for tool, defect in (read for seen in witnesses for read in seen.idle_reads()):
        if tool not in reported:
            defects.append(defect)
            reported.add(tool)
    return defects
