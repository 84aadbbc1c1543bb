"""Audit a suite: check each task by itself, and then repeat all the plays at other times."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from stategrade.agents.scripted import CLOSING_STEP
from stategrade.audit.clocks import RepeatedPlay, choose_probes, freeze_wall_clock, play_probes
from stategrade.audit.coverage import Coverage, measure_coverage
from stategrade.audit.defects import SEVERITIES, Defect, Kind, Severity, deduplicate
from stategrade.audit.history import find_never_passed
from stategrade.audit.mutations import check_mutations
from stategrade.audit.order import check_order
from stategrade.audit.plays import AuditCache, AuditedTask, PassingSolution, Play, describe_step
from stategrade.audit.reachability import check_expected_values, check_solution_values
from stategrade.audit.reuse import ReuseCheck, ReuseUnsafe, order_for_reuse
from stategrade.audit.rules import RuleTrials
from stategrade.audit.sandboxes import AuditSandboxes, LateWriteMissed
from stategrade.audit.states import list_fields
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.formatting import format_names
from stategrade.core.protocols import Suite, SuiteRuntime
from stategrade.core.task import Task, ToolStep
from stategrade.suites.backends import allow_reuse

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")
ProgressCallback = Callable[[str, int, int], None]  # takes the name of a stage, the items done, and their total

_MAX_QUOTE_LENGTH = 200
_PLAYS_WORTH_A_START = 10
_TIME_SHIFT = timedelta(days=3763, hours=11, minutes=37)  # to another year, month, weekday and half of the day


@dataclass(frozen=True)
class Audit:
    """This is the result of an audit. The most severe defects come first."""

    suite: str
    tasks: int
    unsolved: list[str]  # the tasks that have no solution to play
    defects: list[Defect]
    coverage: Coverage

    def as_json(self) -> dict[str, Any]:
        findings = [defect.as_json() for defect in self.defects]
        return {
            "tasks": self.tasks,
            "without_solution": self.unsolved,
            "findings": findings,
            "coverage": asdict(self.coverage),
        }


async def audit_suite(
    suite: Suite, tasks: Sequence[Task], runs: Sequence[Path], jobs: int, on_progress: ProgressCallback
) -> Audit:
    """Audit the tasks, and report those that never passed in `runs`. Raise `BadInput` if a task cannot be set up."""
    if jobs < 1:
        raise BadInput(f"-j must be 1 or more, not {jobs}")
    stages = _StageRunner(jobs, on_progress)
    # Plays that wait for late writes can overlap their waits.
    overlapping = _StageRunner(jobs + suite.capabilities.max_settling, on_progress)
    defects = find_never_passed(suite, tasks, runs)
    async with AsyncExitStack() as stack:
        stack.enter_context(allow_reuse(False))  # new processes show what is right
        runtime = await stack.enter_async_context(suite.runtime.open_for_audit(tasks))
        audit_infos = await overlapping.map("reading tasks", tasks, runtime.audit_info)

        async def play_all(
            *, waits: bool = False, reuses: bool = suite.capabilities.reuses_processes
        ) -> tuple[list[Defect], Coverage]:
            cache = AuditCache()
            sandboxes = AuditSandboxes(suite.capabilities, jobs, waits=waits, reuses=reuses)
            audited_tasks = [
                AuditedTask(task, runtime, info, cache, sandboxes)
                for task, info in zip(tasks, audit_infos, strict=True)
            ]
            try:
                async with sandboxes.watching():
                    return await _play_all(suite, audited_tasks, overlapping if waits else stages, reuses=reuses)
            except LateWriteMissed:
                return await play_all(waits=True, reuses=reuses)
            except ReuseUnsafe as unsafe:
                defects.extend(unsafe.defects)
                return await play_all(waits=waits, reuses=False)

        played, coverage = await play_all()
    defects += played
    place = {task.id: number for number, task in enumerate(tasks)}
    defects.sort(key=lambda d: (SEVERITIES.index(d.severity), get_args(Kind).index(d.kind), place[d.task]))
    unsolved = [task.id for task in tasks if task.solution is None]
    return Audit(suite.name, len(tasks), unsolved, deduplicate(defects), coverage)


async def _play_all(
    suite: Suite, audited_tasks: Sequence[AuditedTask], stages: _StageRunner, *, reuses: bool
) -> tuple[list[Defect], Coverage]:
    results = await stages.map("playing tasks", audited_tasks, _audit_task)
    repeated_plays = [repeated for found in results for repeated in found.repeated_plays]
    trials = RuleTrials()
    await stages.map("breaking rules", [task for task in audited_tasks if task.audit_info.conduct], trials.try_rules)
    probes = [(audited, steps) for audited in audited_tasks if (steps := choose_probes(audited))]
    repeated_plays += filter(None, await stages.map("trying other tools", probes, lambda p: play_probes(*p)))
    if reuses:  # after the mutations, so that it meets whatever they have left in the process
        reuse = ReuseCheck(AuditSandboxes(suite.capabilities, 1, waits=True))
        await replace(stages, jobs=1).map("trying reuse", order_for_reuse(repeated_plays), reuse.play)
        if reuse.defects:
            raise ReuseUnsafe(list(reuse.defects.values()))
        # At each other time, each job needs a process of its own.
        stages = replace(stages, jobs=min(stages.jobs, 1 + len(repeated_plays) // _PLAYS_WORTH_A_START))
    await _play_at_other_times(suite.runtime, repeated_plays, stages)
    defects = [defect for found in results for defect in found.defects]
    defects += trials.list_defects() + _collect_clock_defects(repeated_plays)
    return defects, measure_coverage(audited_tasks, repeated_plays, trials.list_untried())


async def _play_at_other_times(
    runtime: SuiteRuntime, repeated_plays: Sequence[RepeatedPlay], stages: _StageRunner
) -> None:
    """Repeat the plays at a later time.

    Unless a run holds the suite's clock, also repeat them at an earlier time, and at the suite's own time, when its
    deadlines are still open.
    """
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    moments: dict[datetime, list[RepeatedPlay]] = defaultdict(list)
    for repeated in repeated_plays:
        audit_info = repeated.audited.audit_info
        moments[today + _TIME_SHIFT].append(repeated)
        if not audit_info.holds_wall_clock:
            moments[today - _TIME_SHIFT].append(repeated)
            if audit_info.now is not None:
                moments[audit_info.now].append(repeated)
    for moment, due in moments.items():
        tasks = list({repeated.audited.task.id: repeated.audited.task for repeated in due}.values())
        try:
            async with runtime.open_for_audit(tasks, moment) as shifted:
                with freeze_wall_clock(moment):
                    play = partial(RepeatedPlay.play_at, moment=moment, runtime=shifted)
                    await stages.map(f"playing on {moment:%Y-%m-%d}", due, play)
        except (InfrastructureError, BadInput) as problem:
            logger.warning("the suite does not start on %s, so that day was not tried: %s", moment.date(), problem)
            solutions = [repeated for repeated in due if not repeated.is_probe]
            await stages.map("playing again", solutions, RepeatedPlay.play_again)


def _collect_clock_defects(repeated_plays: Sequence[RepeatedPlay]) -> list[Defect]:
    """Return the defects about the clock and chance: all that solutions show, and one for each other tool."""
    defects, reported = [], set()
    for repeated in sorted(repeated_plays, key=lambda repeated: repeated.is_probe):
        for tool, defect in repeated.defects():
            if not (repeated.is_probe and tool in reported):
                defects.append(defect)
                reported.add(tool)
    for tool, defect in (read for repeated in repeated_plays for read in repeated.find_harmless_clock_reads()):
        if tool not in reported:
            defects.append(defect)
            reported.add(tool)
    return defects


@dataclass
class _TaskResult:
    defects: list[Defect] = field(default_factory=list)
    repeated_plays: list[RepeatedPlay] = field(default_factory=list)


async def _audit_task(audited: AuditedTask) -> _TaskResult:
    """Play one task's idle attempt, its solutions and their variations, all at the real time."""
    found = _TaskResult()
    audit_info = audited.audit_info
    play_idle = partial(audited.play, [CLOSING_STEP], graded=audit_info.refusal is None)
    idle = await audited.sandboxes.confirm(play_idle, lambda play: not play.failed)
    if idle.error is not None and not idle.finished:
        raise BadInput(f"the task {audited.task.id} cannot be set up, because {idle.error}")
    found.defects += _check_idle_play(audited, idle)
    for end, outcome in enumerate(audit_info.outcomes):
        if outcome.solution is None:
            found.defects += [defect async for defect in check_expected_values(audited, end)]
            continue
        play = await audited.play(audited.solution(end))
        if any(audited.comparer.table(change.table).is_service for change in play.changes):
            again = await audited.play(audited.solution(end), graded=False)
            audited.comparer.learn_unsteady_fields(play.changes, again.changes)
        repeated = RepeatedPlay(audited, play, end)
        found.repeated_plays.append(repeated)
        found.defects += _check_steps(audited, play, end)
        if audited.reaches_end(play, end):
            defects = await _check_variations(
                PassingSolution(audited, end, play), passes_idle=audited.reaches_end(idle, end)
            )
        else:
            defects = [] if _find_failing_steps(play) else _check_verdict(audited, play, end)
        if defects or not play.passed:
            await repeated.play_again()
        # If the solution leaves random records, they would be mistaken for the effect of every mutation.
        if repeated.random_divergence is None or repeated.random_divergence.severity != "error":
            found.defects += defects

    # Report the reasons for which a run would refuse the task, unless another defect already explains them.
    explained = found.defects or any(repeated.random_divergence for repeated in found.repeated_plays)
    if audit_info.refusal is not None and not explained:
        kind: Kind = "not_repeatable" if audit_info.unrepeatable else "solution_fails"
        found.defects.append(audited.make_defect(kind, "error", audit_info.refusal, found.repeated_plays[0].play.steps))
    elif audit_info.objections and not any(defect.severity == "error" for defect in found.defects):
        steps = found.repeated_plays[0].play.steps if found.repeated_plays else idle.steps
        found.defects += [audited.make_defect(kind, "error", detail, steps) for kind, detail in audit_info.objections]
    return found


async def _check_variations(solved: PassingSolution, *, passes_idle: bool) -> list[Defect]:
    async def list_mutation_defects() -> list[Defect]:
        return [defect async for defect in check_mutations(solved, passes_idle=passes_idle)]

    async def list_value_defects() -> list[Defect]:
        return [defect async for defect in check_solution_values(solved)]

    confirm = solved.audited.sandboxes.confirm
    return [
        *filter(None, [await confirm(partial(check_order, solved))]),
        *await confirm(list_mutation_defects),
        *await confirm(list_value_defects),
    ]


def _check_idle_play(audited: AuditedTask, idle: Play) -> list[Defect]:
    """Report a task that passes, or gets no verdict, when the agent does nothing."""
    if idle.error is not None:
        return [audited.make_defect("no_verdict", "error", f"doing nothing gets no verdict: {idle.error}", idle.steps)]
    if not idle.passed:
        return []
    if not audited.task.needs_judge:
        detail = f'the task passes when the agent does nothing but say "{CLOSING_STEP.text}"'
        return [audited.make_defect("passes_idle", "error", detail, idle.steps)]
    ends = range(len(audited.audit_info.outcomes))
    if not all(audited.reaches_end(idle, end) for end in ends):
        return []  # The task itself says that writing is optional, so its rubrics decide.
    detail = "doing nothing leaves the right records, so only the judge can fail it, and --state-only passes it"
    return [audited.make_defect("passes_idle", "note", detail, idle.steps)]


def _find_failing_steps(play: Play) -> list[int]:
    """Return the positions of the steps that fail although they should succeed, or the other way round."""
    steps = ((at, play.steps[at]) for at in play.calls)
    return [at for at, step in steps if isinstance(step, ToolStep) and play.calls[at].error != step.fails]


def _check_steps(audited: AuditedTask, play: Play, end: int) -> list[Defect]:
    if not (failing := _find_failing_steps(play)):
        return []
    call = play.calls[failing[0]]
    how = f"fails: {call.result[:_MAX_QUOTE_LENGTH]}" if call.error else "is declared to fail, and does not"
    # Even if the solution passes, the required state may be only half built.
    severity: Severity = "warning" if play.passed else "error"
    detail = f"{describe_step(play.steps, failing[0])} {how}"
    return [audited.make_defect("solution_fails", severity, detail, play.steps, end)]


def _check_verdict(audited: AuditedTask, play: Play, end: int) -> list[Defect]:
    """Explain why a solution whose steps all succeed does not reach its own end."""
    if play.error is not None:
        detail = f"the solution gets no verdict: {play.error}"
    elif play.failed:
        detail = f"the solution does not pass: {play.describe_failure()}"
    elif play.passed:
        differing = list_fields(
            audited.comparer.differences(audited.audit_info.outcomes[end].required or [], play.changes)
        )
        detail = f"the solution passes only by another end state, and differs from its own in {format_names(differing)}"
    else:
        return []
    return [audited.make_defect("solution_fails", "error", detail, play.steps, end)]


@dataclass(frozen=True)
class _StageRunner:
    """This runs each stage of the audit with limited concurrency, and reports its progress."""

    jobs: int
    on_progress: ProgressCallback

    async def map(self, stage: str, items: Sequence[T], work: Callable[[T], Awaitable[R]]) -> list[R]:
        waiting = iter(enumerate(items))
        results: dict[int, R] = {}

        async def worker() -> None:
            for number, item in waiting:
                results[number] = await work(item)
                self.on_progress(stage, len(results), len(items))

        workers = [asyncio.create_task(worker()) for _ in range(self.jobs)]
        try:
            await asyncio.gather(*workers)
        finally:
            for running in workers:
                running.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        return [results[number] for number in range(len(items))]
