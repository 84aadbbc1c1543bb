"""Find the tasks that no agent has passed in the given runs."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from stategrade.audit.defects import Defect
from stategrade.audit.states import list_fields
from stategrade.core.attempt import Attempt
from stategrade.core.column_names import drop_bookkeeping_findings
from stategrade.core.errors import BadInput
from stategrade.core.events import Call, Message
from stategrade.core.formatting import format_count, format_names
from stategrade.core.protocols import Suite
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.results.store.reader import open_reader

logger = logging.getLogger(__name__)


def find_never_passed(suite: Suite, tasks: Sequence[Task], runs: Sequence[Path]) -> list[Defect]:
    """Return a warning for each task whose attempts all failed. Skip the runs that say nothing about the task."""
    digests = {task.id: task.digest for task in suite.tasks}
    attempts: dict[str, list[tuple[Path, Attempt]]] = defaultdict(list)
    for path in dict.fromkeys(run.resolve() if run.exists() else run for run in runs):
        with open_reader(path) as run:
            info, known = run.info(), [task for task in run.tasks() if task.id in digests]
            if not known:
                raise BadInput(f"{path}: this run has none of the tasks of {suite.name}")
            if info.scripted and not info.unlabelled_agent.startswith("replay"):
                logger.warning("%s is left out: %s is scripted, so it shows nothing about agents", path, info.agent)
                continue
            if "faults" in info.conditions:
                logger.warning("%s is left out: it had injected faults, so its failures say nothing about tasks", path)
                continue
            if changed := [task.id for task in known if task.digest and task.digest != digests[task.id]]:
                logger.warning(
                    "%s: its attempts at %s are left out, because the tasks changed", path, format_names(changed)
                )
            for attempt in run.attempts(transcripts=False):
                if attempt.status != "error" and attempt.task not in changed:
                    attempts[attempt.task].append((path, attempt))
    by_task = (attempts[task.id] for task in tasks)
    return [
        _make_defect(task_attempts)
        for task_attempts in by_task
        if task_attempts and all(attempt.status == "failed" for _, attempt in task_attempts)
    ]


def _make_defect(attempts: Sequence[tuple[Path, Attempt]]) -> Defect:
    """Describe a task that never passed. The replay is the attempt that came closest."""
    causes = Counter(
        cause
        for _, attempt in attempts
        for cause in list_fields(drop_bookkeeping_findings(attempt.findings))
        or [check.name for check in attempt.checks if not check.passed]
    )
    runs = {path for path, _ in attempts}
    detail = f"no pass in {format_count(len(attempts), 'attempt')} of {format_count(len(runs), 'run')}"
    detail += "".join(f"; {count} failed on {cause}" for cause, count in causes.most_common(1))
    path, nearest = min(attempts, key=lambda entry: (entry[1].signature == "no_state_change", len(entry[1].findings)))
    with open_reader(path) as run:
        with_transcript = next(attempt for attempt in run.attempts(nearest.task) if attempt.number == nearest.number)
    return Defect(nearest.task, "never_passed", "warning", detail, list(_to_steps(with_transcript)))


def _to_steps(attempt: Attempt) -> Iterator[Step]:
    for event in attempt.events:
        if isinstance(event, Call):
            yield ToolStep(event.tool, event.arguments, by_user=event.by_user)
        elif isinstance(event, Message) and event.role == "agent":
            yield SayStep(event.text)
