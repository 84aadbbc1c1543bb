"""Run files with chosen results, written without playing anything."""

from dataclasses import replace
from pathlib import Path

from stategrade.core.attempt import Attempt, SystemFailure, Usage
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import open_writer

_STATUSES = {".": "passed", "F": "failed", "E": "error"}


def marks(passes, attempts=20):
    return "." * passes + "F" * (attempts - passes)


def write_run(name, tasks, *, cost=None, planned=None, task_info=None, adjust=lambda attempt: attempt, **info):
    """`tasks` maps an id to a mark for each attempt: `.` passed, `F` failed, `E` error. An id `a/b` is in domain a."""
    tasks = tasks if isinstance(tasks, dict) else {f"t{number}": made for number, made in enumerate(tasks)}
    described = [
        TaskInfo(task, planned or len(made), task.rpartition("/")[0] or None, ("even",) * (position % 2 == 0))
        for position, (task, made) in enumerate(tasks.items())
    ]
    described = [replace(task, **task_info or {}) for task in described]
    with open_writer(Path(name)) as writer, writer.transaction():
        writer.save_description(RunInfo(**{"suite": "shop", "agent": "openai/model"} | info), described, {})
        for task, made in tasks.items():
            for number, mark in enumerate(made):
                attempt = Attempt(task, number, _STATUSES[mark], usage=[Usage("agent", None, cost)] * bool(cost))
                if mark == "E":
                    attempt = replace(attempt, error=SystemFailure("provider", "HTTP 503"), usage=[])
                writer.save(adjust(attempt))
    return name
