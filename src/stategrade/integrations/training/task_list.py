"""Write and read the task list that passes from `select` to `train`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, StrictBool

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import format_names
from stategrade.core.io.text import normalize_name
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.protocols import Suite
from stategrade.core.task import Task


class _Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # the id of tasks/7.yaml

    task: str
    kept: StrictBool
    digest: str | None = None


class _TaskList(BaseModel):
    suite: str | None = None
    tasks: list[_Entry]


def format_task_list(heading: Mapping[str, Any], tasks: Sequence[Mapping[str, Any]]) -> str:
    """Format the list as JSON with one line for each task, so that it is easy to search and edit."""
    head = "".join(f"  {_dump_json(key)}: {_dump_json(value)},\n" for key, value in heading.items())
    lines = ",\n".join(f"    {_dump_json(task)}" for task in tasks)
    return f'{{\n{head}  "tasks": [\n{lines}\n  ]\n}}\n'


def _dump_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)  # it may go to a terminal


def read_task_list(path: Path, suite: Suite) -> list[Task]:
    """Return the tasks that a list keeps, in the suite's order.

    The caller must still check them for leaks, because a list can be edited by hand.
    """
    document = YamlDocument(path, typed=True)  # JSON is YAML, and this reader names the line
    listed = _validate_list(document)
    known = {normalize_name(task.id): task for task in suite.tasks} | {task.id: task for task in suite.tasks}
    kept = {n: known.get(e.task) or known.get(normalize_name(e.task)) for n, e in enumerate(listed.tasks) if e.kept}
    if not kept:
        raise BadInput(f"{path}: this list keeps no task, so there is nothing to train on")
    made_for = f"; the list was made for {listed.suite}" if listed.suite not in (None, suite.source) else ""
    chosen = {position: task for position, task in kept.items() if task}
    if missing := {position: listed.tasks[position].task for position in kept if position not in chosen}:
        names = list(missing.values())
        cause = (
            f"{suite.source} has no {format_names(names)}" if made_for else describe_unknown("task", names[0], known)
        )
        raise document.make_error(("tasks", min(missing), "task"), f"{cause}{made_for}")
    if changed := [task.id for n, task in chosen.items() if (listed.tasks[n].digest or task.digest) != task.digest]:
        raise BadInput(f"{path}: {format_names(changed)} changed since the probe run; probe and select again{made_for}")
    ids = {task.id for task in chosen.values()}
    return [task for task in suite.tasks if task.id in ids]


def _validate_list(document: YamlDocument) -> _TaskList:
    if not isinstance(document.data, dict):
        raise BadInput(f"{document.path}: this is not a task list, which `stategrade select` writes")
    listed = document.validate(_TaskList, document.data)
    is_kept: dict[str, bool] = {}
    for position, entry in enumerate(listed.tasks):
        if is_kept.setdefault(entry.task, entry.kept) != entry.kept:
            raise document.make_error(("tasks", position), f"{entry.task!r} is listed twice, as kept and as not kept")
    return listed
