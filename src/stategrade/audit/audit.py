"""The audit of a suite: each task by itself, and then all of them at other times."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from stategrade.agents.scripted import CLOSING
from stategrade.audit.clocks import Witness, choose_probes, probe_witness, wall_clock_at
from stategrade.audit.defects import SEVERITIES, Defect, Kind, Severity, distinct
from stategrade.audit.history import never_passed
from stategrade.audit.mutations import slips_that_pass
from stategrade.audit.order import order_scored
from stategrade.audit.plays import AuditSandboxes, LateWriteMissed, Lessons, Play, Solved, Subject, named
from stategrade.audit.reachability import unreachable_in_expectation, unreachable_in_solution
from stategrade.audit.states import places
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite, SuiteRuntime
from stategrade.core.task import Task, ToolStep

# MERGED: All that is asked of one task while the clock is left alone.
_LONGEST_QUOTE = 200


@dataclass
class Examination:
    defects: list[Defect] = field(default_factory=list)
    witnesses: list[Witness] = field(default_factory=list)


async def examine(subject: Subject) -> Examination:
    found, audit_info = Examination(), subject.audit_info
    idle = await subject.play([CLOSING], graded=audit_info.refusal is None)
    if idle.fault is not None and not idle.finished:
        raise BadInput(f"the task {subject.task.id} cannot be set up, because {idle.fault}")
    found.defects += _of_doing_nothing(subject, idle)
    for end, right in enumerate(audit_info.ends):
        if right.solution is None:
            found.defects += [defect async for defect in unreachable_in_expectation(subject, end)]
            continue
        play = await subject.play(subject.solution(end))
        found.witnesses.append(seen := Witness(subject, play, end))
        found.defects += _of_failing_steps(subject, play, end)
        if subject.reaches(play, end):
            defects = await _of_a_solution(Solved(subject, end, play), passes_idle=subject.reaches(idle, end))
        else:
            defects = [] if _failing_steps(play) else _of_the_verdict(subject, play, end)
        if defects or not play.passed:
            await seen.play_again()
        # What a solution leaves by chance would be taken for the effect of every slip.
        found.defects += defects if seen.unsteady is None or seen.unsteady.severity != "error" else []
    explained = found.defects or any(seen.unsteady for seen in found.witnesses)
    if audit_info.refusal is not None and not explained:
        kind: Kind = "not_repeatable" if audit_info.unrepeatable else "solution_fails"
        found.defects.append(subject.defect(kind, "error", audit_info.refusal, found.witnesses[0].play.steps))
    elif audit_info.objections and not any(defect.severity == "error" for defect in found.defects):
        steps = found.witnesses[0].play.steps if found.witnesses else idle.steps
        found.defects += [subject.defect(kind, "error", detail, steps) for kind, detail in audit_info.objections]
    return found


async def _of_a_solution(solved: Solved, *, passes_idle: bool) -> list[Defect]:
    return [
        *filter(None, [await order_scored(solved)]),
        *[defect async for defect in slips_that_pass(solved, passes_idle=passes_idle)],
        *[defect async for defect in unreachable_in_solution(solved)],
    ]


def _of_doing_nothing(subject: Subject, idle: Play) -> list[Defect]:
    if idle.fault is not None:
        return [subject.defect("no_verdict", "error", f"doing nothing gets no verdict: {idle.fault}", idle.steps)]
    if not idle.passed:
        return []
    if not subject.task.needs_judge:
        detail = f'the task passes when the agent does nothing but say "{CLOSING.text}"'
        return [subject.defect("passes_idle", "error", detail, idle.steps)]
    ends = range(len(subject.audit_info.ends))
    if not all(subject.reaches(idle, end) for end in ends):
        return []  # writing is optional here by the task's own word, and its rubrics decide
    detail = "doing nothing leaves the right records, so only the judge can fail it, and --state-only passes it"
    return [subject.defect("passes_idle", "note", detail, idle.steps)]


def _failing_steps(play: Play) -> list[int]:
    steps = ((at, play.steps[at]) for at in play.calls)
    return [at for at, step in steps if isinstance(step, ToolStep) and play.calls[at].error != step.fails]


def _of_failing_steps(subject: Subject, play: Play, end: int) -> list[Defect]:
    if not (failing := _failing_steps(play)):
        return []
    call = play.calls[failing[0]]
    how = f"fails: {call.result[:_LONGEST_QUOTE]}" if call.error else "is declared to fail, and does not"
    # Where a run grades the task all the same, the required state may be only half built.
    severity: Severity = "warning" if play.passed else "error"
    return [subject.defect("solution_fails", severity, f"{named(play.steps, failing[0])} {how}", play.steps, end)]


def _of_the_verdict(subject: Subject, play: Play, end: int) -> list[Defect]:
    if play.fault is not None:
        detail = f"the solution gets no verdict: {play.fault}"
    elif play.failed:
        detail = f"the solution does not pass: {play.why_failed()}"
    elif play.passed:
        differing = places(subject.states.differences(subject.audit_info.ends[end].required or [], play.changes))
        detail = f"the solution passes only by another end state, and differs from its own in {some(differing)}"
    else:
        return []
    return [subject.defect("solution_fails", "error", detail, play.steps, end)]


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
    stages, overlapping = _Stages(jobs, watch), _Stages(jobs + suite.capabilities.most_settling, watch)
    defects = never_passed(suite, tasks, runs)
    async with suite.runtime.audited(tasks) as runtime:
        dossiers = await overlapping.each("reading tasks", tasks, runtime.audit_info)

        async def play_all(stages: _Stages, *, waits: bool) -> tuple[list[Examination], list[Witness]]:
            lessons, sandboxes = Lessons(), AuditSandboxes(suite.capabilities, jobs, waits=waits)
            subjects = [Subject(t, runtime, d, lessons, sandboxes) for t, d in zip(tasks, dossiers, strict=True)]
            async with sandboxes.watching():
                return await _play_all(suite.runtime, subjects, stages)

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
    runtime: SuiteRuntime, subjects: Sequence[Subject], stages: _Stages
) -> tuple[list[Examination], list[Witness]]:
    examinations = await stages.each("playing tasks", subjects, examine)
    witnesses = [seen for found in examinations for seen in found.witnesses]
    probes = [(subject, steps) for subject in subjects if (steps := choose_probes(subject))]
    witnesses += filter(None, await stages.each("trying other tools", probes, lambda p: probe_witness(*p)))
    await _play_at_other_times(runtime, witnesses, stages)
    return examinations, witnesses


async def _play_at_other_times(runtime: SuiteRuntime, witnesses: Sequence[Witness], stages: _Stages) -> None:
    """Later; and where the clock runs free, earlier and at the suite's own time, when its deadlines are still open."""
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    moments: dict[datetime, list[Witness]] = defaultdict(list)
    for seen in witnesses:
        audit_info = seen.subject.audit_info
        for moment in filter(
            None, [today + _SHIFT, *(() if audit_info.holds_wall_clock else (today - _SHIFT, audit_info.now))]
        ):
            moments[moment].append(seen)
    for moment, due in moments.items():
        tasks = list({seen.subject.task.id: seen.subject.task for seen in due}.values())
        try:
            async with runtime.audited(tasks, moment) as shifted:
                with wall_clock_at(moment):
                    play = partial(Witness.play_at, moment=moment, runtime=shifted)
                    await stages.each(f"playing on {moment:%Y-%m-%d}", due, play)
        except (InfrastructureError, BadInput) as problem:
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
