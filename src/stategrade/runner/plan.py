"""Work out which attempts a run must make, and record that plan in the run file."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path

from stategrade.core.attempt import Role
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_names
from stategrade.core.io.text import digest
from stategrade.core.protocols import Suite, add_instructions
from stategrade.core.task import Task, sample_tasks
from stategrade.models.spec import ModelSpec
from stategrade.results.store.reader import open_reader
from stategrade.results.store.records import TASKS_CHOSEN, RunInfo, TaskInfo
from stategrade.results.store.writer import RunWriter
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants

logger = logging.getLogger(__name__)


def select_tasks(suite: Suite, globs: Sequence[str], sample: int | None = None) -> list[Task]:
    """Return the tasks that `--task` and `--sample` select, in the suite's order."""
    chosen: set[str] = set()
    for glob in globs or ["*"]:
        matching = {task.id for task in suite.tasks if task.id == glob or fnmatchcase(task.id, glob)}
        if not matching and (drafts := [t.id for t in suite.drafts if t.id == glob or fnmatchcase(t.id, glob)]):
            raise BadInput(f"{suite.name}: {describe_drafts(drafts)}")
        if not matching and any(task.id.startswith(f"{glob}-") for task in suite.tasks):
            raise BadInput(f"{suite.name}: unknown task {glob!r}; did you mean {glob + '-*'!r}?")
        if not matching:
            raise BadInput(f"{suite.name}: {describe_unknown('task', glob, (task.id for task in suite.tasks))}")
        chosen |= matching
    if suite.drafts and not globs:
        logger.warning("%s: %s", suite.name, describe_drafts([task.id for task in suite.drafts]))
    if sample is not None:
        if sample < 1:
            raise BadInput(f"--sample must be 1 or more, not {sample}")
        chosen = sample_tasks({task.id: task.domain for task in suite.tasks if task.id in chosen}, sample)
    return [task for task in suite.tasks if task.id in chosen]


def describe_drafts(ids: Sequence[str]) -> str:
    return f"drafts are left out without --drafts, until their `draft: true` is removed: {format_names(ids)}"


def _select_failed_tasks(suite: Suite, path: Path, globs: Sequence[str], sample: int | None) -> list[Task]:
    """Return the tasks that `select_tasks` selects among those with a failure in the run file `path`."""
    with open_reader(path) as run:
        failed = {task for (task, _), status in run.statuses().items() if status == "failed"}
        earlier_suite = run.info().suite
    if not failed:
        raise BadInput(f"--failed-in {path}: no attempt failed in this run, so there is no task to try again")
    tasks = [task for task in select_tasks(suite, globs) if task.id in failed]
    if not tasks:
        chosen = "the chosen tasks" if globs else f"the tasks of {suite.name}"
        raise BadInput(f"--failed-in {path}: none of {chosen} failed in this run of {earlier_suite}")
    if gone := sorted(failed - {task.id for task in suite.with_drafts().tasks}):
        logger.warning("%s no longer has these tasks that failed in %s: %s", suite.name, path, format_names(gone))
    return select_tasks(replace(suite, tasks=tuple(tasks), drafts=()), (), sample)


def _describe_failed_in(path: Path) -> str:
    """Say how --failed-in chose the tasks. The time tells apart two runs whose files had the same name."""
    with open_reader(path) as run:
        started = run.info().started
    return f"those that failed in {path.name}" + (f", a run of {started}" if started else "")


def plan_attempts(suite: Suite, participants: Participants, options: RunOptions) -> dict[str, int]:
    """Return the number of attempts at each selected task. Raise `BadInput` if they cannot be played or graded."""
    if options.failed_in is None:
        tasks = select_tasks(suite, options.tasks, options.sample)
    else:
        tasks = _select_failed_tasks(suite, Path(options.failed_in), options.tasks, options.sample)
    plan = participants.agent.plan(tasks, options.k)
    if not any(plan.values()):
        cause = "none of them has a solution" if plan else "its file names none of them"
        raise BadInput(f"{participants.agent.name} can play none of the chosen tasks: {cause}")
    unjudged = [task.id for task in tasks if task.needs_judge and plan.get(task.id)]
    if unjudged and "judge" not in participants.models and not options.state_only:
        raise BadInput(
            f"there is no judge for the rubrics of {format_names(unjudged)}. "
            "Name one with --judge MODEL, or grade the records alone with --state-only."
        )
    if skipped := [task for task, attempts in plan.items() if not attempts]:
        logger.warning("%s skips the tasks that have no solution: %s", participants.agent.name, format_names(skipped))
    return plan


def find_needed_models(
    writer: RunWriter, tasks: Sequence[Task], participants: Participants, plan: Mapping[str, int]
) -> dict[Role, ModelSpec]:
    """Return the models that the remaining attempts need."""
    graded = {slot for slot, status in writer.statuses().items() if status != "error"}
    due = [task for task in tasks if any((task.id, number) not in graded for number in range(plan[task.id]))]
    needs_judge = any(task.needs_judge for task in due)
    return {role: model.spec for role, model in participants.models.items() if due and (role != "judge" or needs_judge)}


def describe_run(
    suite: Suite, participants: Participants, options: RunOptions, conditions: Mapping[str, str]
) -> RunInfo:
    """Return the description that the run file stores. Its `identity` must be the same for the run to be resumed."""
    interventions = participants.interventions
    if participants.persona:
        conditions = {**conditions, "persona": participants.persona.name}
    if options.failed_in is not None:
        conditions = {**conditions, TASKS_CHOSEN: _describe_failed_in(Path(options.failed_in))}
    identity = {
        **participants.identity(),
        "seed": str(options.seed),
        "--state-only": "on" if options.state_only else "off",
        **{f"suite's {part}": value for part, value in suite.digests.items()},
        **conditions,
        **(interventions.identity if interventions else {}),
    }
    return RunInfo(
        suite=suite.name,
        source=suite.source,
        suite_tasks=len(suite.tasks),
        now=suite.now,
        agent=options.label or participants.agent.name,
        agent_spec=participants.agent.name if options.label else None,
        scripted=participants.agent.scripted,
        user=participants.name_of("user"),
        judge=participants.name_of("judge"),
        state_only=options.state_only,
        seed=options.seed,
        settings=participants.recorded_settings(),
        in_force=participants.settings_in_force(suite.tasks),
        conditions={**conditions, **(interventions.conditions if interventions else {})},
        identity=identity,
        stop_at_first_failure=options.stop_at_first_failure,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        utc_offset=time.localtime().tm_gmtoff,
        version=version("stategrade"),
        safeguard_model=interventions.model if interventions else None,
    )


def record_plan(
    writer: RunWriter, info: RunInfo, suite: Suite, participants: Participants, plan: Mapping[str, int]
) -> list[tuple[str, list[int]]]:
    """Store the run's description and its tasks. Return each task's id with the numbers of its remaining attempts."""
    statuses = writer.statuses()
    earlier = writer.stored_info()
    tasks = {task.id: task for task in suite.tasks}
    recorded = info
    if earlier is not None:
        # The run stays marked as stopped early until `clear_early_stop` finds no attempt missing.
        stopped_early = info.stop_at_first_failure or earlier.stop_at_first_failure
        recorded = replace(
            info,
            started=earlier.started,
            utc_offset=earlier.utc_offset,
            regraded=earlier.regraded,
            commits=earlier.commits if statuses else info.commits,
            stop_at_first_failure=stopped_early,
        )
        if earlier.agent_spec and not info.agent_spec:
            recorded = replace(recorded, agent=earlier.agent, agent_spec=earlier.agent_spec)

    # Resuming with a lower -k keeps the attempts that are already saved.
    planned = dict(plan)
    for task_id, number in statuses:
        if task_id in planned:
            planned[task_id] = max(planned[task_id], number + 1)
    prompts: dict[str, str] = {}
    task_infos = []
    for task in (tasks[task_id] for task_id in planned):
        instructed = add_instructions(task, suite.capabilities.get_instructions())
        system = {digest(text): text for text in participants.agent.system_messages(instructed) if text}
        prompts |= system
        stored = TaskInfo(task.id, planned[task.id], task.domain, task.tags, task.needs_judge, task.digest)
        task_infos.append(replace(stored, system=tuple(system), start=digest_start(task)))
    writer.save_description(recorded, task_infos, prompts)

    stopped = {task for (task, _), status in statuses.items() if status == "failed" and info.stop_at_first_failure}

    def is_remaining(task_id: str, number: int) -> bool:
        status = statuses.get((task_id, number))
        return status == "error" or (status is None and task_id not in stopped)

    return [(task_id, [n for n in range(count) if is_remaining(task_id, n)]) for task_id, count in planned.items()]


def digest_start(task: Task) -> dict[str, str]:
    """Return digests of what an attempt starts from. The keys are stored, and also appear in messages."""
    return {
        "the rows at the start": task.start_digest,
        "what the user knows or wants": digest([task.user.goal, dict(task.user.knows), task.user.background]),
    }


def clear_early_stop(writer: RunWriter) -> None:
    """Remove the `--stop-at-first-failure` mark once every skipped attempt is made, since no figure is biased then."""
    info = writer.info()
    if info.stop_at_first_failure and len(writer.statuses()) == sum(task.planned for task in writer.tasks()):
        writer.save_description(replace(info, stop_at_first_failure=False), [], {})
