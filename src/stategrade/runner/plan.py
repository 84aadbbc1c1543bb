"""Works out which attempts a run is to make, and records that in its file."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from importlib.metadata import version

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import digest
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.core.task import Task, sample_tasks
from stategrade.models.spec import ModelSpec
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import RunWriter
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants
from stategrade.runner.start import start_of


# MERGED: Which of a suite's tasks `--task` and `--sample` choose.
def select_tasks(suite: Suite, globs: Sequence[str], sample: int | None = None) -> list[Task]:
    """In the suite's order."""
    chosen: set[str] = set()
    for glob in globs or ["*"]:
        matching = {task.id for task in suite.tasks if task.id == glob or fnmatchcase(task.id, glob)}
        if not matching and any(task.id.startswith(f"{glob}-") for task in suite.tasks):
            raise BadInput(f"{suite.name}: unknown task {glob!r}; did you mean {glob + '-*'!r}?")
        if not matching:
            raise BadInput(f"{suite.name}: {unknown('task', glob, (task.id for task in suite.tasks))}")
        chosen |= matching
    if sample is not None:
        if sample < 1:
            raise BadInput(f"--sample must be 1 or more, not {sample}")
        chosen = sample_tasks({task.id: task.domain for task in suite.tasks if task.id in chosen}, sample)
    return [task for task in suite.tasks if task.id in chosen]


logger = logging.getLogger(__name__)


def plan_attempts(suite: Suite, participants: Participants, options: RunOptions) -> dict[str, int]:
    tasks = select_tasks(suite, options.tasks, options.sample)
    plan = participants.player.plan(tasks, options.k)
    if not any(plan.values()):
        cause = "none of them has a solution" if plan else "its file names none of them"
        raise BadInput(f"{participants.player.name} can play none of the chosen tasks: {cause}")
    unjudged = [task.id for task in tasks if task.needs_judge and plan.get(task.id)]
    if unjudged and "judge" not in participants.models and not options.state_only:
        raise BadInput(
            f"there is no judge for the rubrics of {some(unjudged)}. "
            "Name one with --judge MODEL, or grade the records alone with --state-only."
        )
    if skipped := [task for task, attempts in plan.items() if not attempts]:
        logger.warning("%s skips what has no solution: %s", participants.player.name, some(skipped))
    return plan


def models_in_use(
    writer: RunWriter, tasks: Sequence[Task], participants: Participants, plan: Mapping[str, int]
) -> dict[Role, ModelSpec]:
    """Those that the attempts still to make may ask."""
    graded = {slot for slot, status in writer.statuses().items() if status != "error"}
    due = [task for task in tasks if any((task.id, number) not in graded for number in range(plan[task.id]))]
    is_judged = any(task.needs_judge for task in due)
    return {role: model.spec for role, model in participants.models.items() if due and (role != "judge" or is_judged)}


def describe_run(
    suite: Suite, participants: Participants, options: RunOptions, conditions: Mapping[str, str]
) -> RunInfo:
    conditions = {**conditions, **({"persona": participants.persona.name} if participants.persona else {})}
    identity = {
        **participants.identity(),
        "seed": str(options.seed),
        "--state-only": "on" if options.state_only else "off",
        **{f"suite's {part}": value for part, value in suite.digests.items()},
        **conditions,
        **(participants.interventions.identity if participants.interventions else {}),
    }
    return RunInfo(
        suite=suite.name,
        source=suite.source,
        suite_tasks=len(suite.tasks),
        now=suite.now,
        agent=participants.player.name,
        scripted=participants.player.scripted,
        user=participants.name_of("user"),
        judge=participants.name_of("judge"),
        state_only=options.state_only,
        seed=options.seed,
        settings=participants.recorded_settings(),
        conditions={**conditions, **(participants.interventions.conditions if participants.interventions else {})},
        identity=identity,
        stop_at_first_failure=options.stop_at_first_failure,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        utc_offset=time.localtime().tm_gmtoff,
        version=version("stategrade"),
        safeguard_model=participants.interventions.model if participants.interventions else None,
    )


def begin(
    writer: RunWriter, info: RunInfo, suite: Suite, participants: Participants, plan: Mapping[str, int]
) -> list[tuple[str, list[int]]]:
    """Record the plan, and return the numbers of each task's attempts that are still to make."""
    statuses, earlier = writer.statuses(), writer.stored_info()
    tasks = {task.id: task for task in suite.tasks}
    recorded = info
    if earlier is not None:
        # The rule stands for as long as the gaps that it left do.
        stopped_early = info.stop_at_first_failure or earlier.stop_at_first_failure
        recorded = replace(
            info,
            started=earlier.started,
            utc_offset=earlier.utc_offset,
            regraded=earlier.regraded,
            stop_at_first_failure=stopped_early,
        )

    planned = dict(plan)
    for task_id, number in statuses:
        if task_id in planned:
            planned[task_id] = max(planned[task_id], number + 1)
    prompts: dict[str, str] = {}
    described = []
    for task in (tasks[task_id] for task_id in planned):
        system = {digest(text): text for text in participants.player.system_messages(task) if text}
        prompts |= system
        stored = TaskInfo(task.id, planned[task.id], task.domain, task.tags, task.needs_judge, task.digest)
        described.append(replace(stored, system=tuple(system), start=start_of(task)))
    writer.describe(recorded, described, prompts)
    settled = {task for (task, _), status in statuses.items() if status == "failed" and info.stop_at_first_failure}
    due = {task_id: ("error",) if task_id in settled else ("error", None) for task_id in planned}
    return [
        (task_id, [number for number in range(attempts) if statuses.get((task_id, number)) in due[task_id]])
        for task_id, attempts in planned.items()
    ]


def lift_early_stop(writer: RunWriter) -> None:
    """Once a run without the rule has filled every gap, no figure is biased."""
    info = writer.info()
    if info.stop_at_first_failure and len(writer.statuses()) == sum(task.planned for task in writer.tasks()):
        writer.describe(replace(info, stop_at_first_failure=False), [], {})
