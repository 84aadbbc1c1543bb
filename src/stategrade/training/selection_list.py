"""The task list that `select` writes and `train` reads."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictBool

from stategrade.core.errors import BadInput, unknown
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.suites.document import Document


class _Entry(BaseModel):
    task: str
    kept: StrictBool
    digest: str | None = None


class _TaskList(BaseModel):
    suite: str | None = None
    tasks: list[_Entry]


def list_text(heading: Mapping[str, Any], tasks: Sequence[Mapping[str, Any]]) -> str:
    """JSON with a line for each task, so that it can be searched and edited."""
    head = "".join(f"  {_json(key)}: {_json(value)},\n" for key, value in heading.items())
    lines = ",\n".join(f"    {_json(task)}" for task in tasks)
    return f'{{\n{head}  "tasks": [\n{lines}\n  ]\n}}\n'


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def listed_tasks(path: Path, suite: Suite) -> list[Task]:
    """The kept tasks, in the suite's order. The caller still checks them for leaks, because a list can be edited."""
    listed = _read(path)
    kept, known = [entry for entry in listed.tasks if entry.kept], {task.id: task for task in suite.tasks}
    if not kept:
        raise BadInput(f"{path}: this list keeps no task, so there is nothing to train on")
    made_for = f"; the list was made for {listed.suite}" if listed.suite not in (None, suite.source) else ""
    if missing := [entry.task for entry in kept if entry.task not in known]:
        cause = f"{suite.source} has no {some(missing)}" if made_for else unknown("task", missing[0], known)
        raise BadInput(f"{path}: {cause}{made_for}")
    if changed := [entry.task for entry in kept if entry.digest and entry.digest != known[entry.task].digest]:
        raise BadInput(f"{path}: {some(changed)} changed since the probe run; probe and select again{made_for}")
    chosen = {entry.task for entry in kept}
    return [task for task in suite.tasks if task.id in chosen]


def _read(path: Path) -> _TaskList:
    document = Document(path, typed=True)  # JSON is YAML, and this reader names the line
    if not isinstance(document.data, dict):
        raise BadInput(f"{path}: this is not a task list, which `stategrade select` writes")
    return document.validated(_TaskList, document.data)
