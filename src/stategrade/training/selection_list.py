"""The task list that `select` writes and `train` reads."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictBool, ValidationError

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import parse_json, read_text
from stategrade.core.phrases import some
from stategrade.core.protocols import Suite
from stategrade.core.task import Task
from stategrade.suites.document import key_path


class _Entry(BaseModel):
    task: str
    kept: StrictBool
    digest: str | None = None


class _TaskList(BaseModel):
    suite: str | None = None
    tasks: list[_Entry]


def list_text(heading: Mapping[str, Any], tasks: Sequence[Mapping[str, Any]]) -> str:
    """JSON with a line for each task, so that it can be searched and edited."""
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in heading.items())
    lines = ",\n".join(f"    {json.dumps(task)}" for task in tasks)
    return f'{{\n{head}  "tasks": [\n{lines}\n  ]\n}}\n'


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
    try:
        data = parse_json(read_text(path))
        if not isinstance(data, dict):
            raise BadInput(f"{path}: this is not a task list, which `stategrade select` writes")
        return _TaskList.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "expected keys and values" if problem["type"] == "model_type" else problem["msg"]
        raise BadInput(f"{path}: {key_path(problem['loc'])}: {cause}") from None
    except ValueError as error:
        raise BadInput(f"{path}: this is not a task list, which `stategrade select` writes as JSON: {error}") from None
