"""`replay:FILE`: plays the steps in a JSON Lines file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stategrade.agents.player import Player
from stategrade.core.errors import BadInput, misspelling, unknown
from stategrade.core.files import composed, digest, parse_json
from stategrade.core.json_files import json_lines
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.episode.playback import play_steps

_OTHER_NAMES = ("args", "argument", "input", "kwargs", "parameters", "params")  # ignoring one would empty the call


class Replay(Player):
    scripted = True

    def __init__(self, path: Path, task_ids: Collection[str]) -> None:
        self.name = f"replay:{path.name}"
        self._attempts: dict[str, list[list[Step]]] = defaultdict(list)
        ids = {composed(task): task for task in task_ids} | {task: task for task in task_ids}
        for place, entry in json_lines(path):
            try:
                task, steps = _read_entry(entry, ids)
            except ValueError as error:
                raise BadInput(f"{place}: {error}") from None
            self._attempts[task].append(steps)
        if not self._attempts:
            raise BadInput(f"{path}: there is nothing to replay")

    @property
    def identity(self) -> Mapping[str, str]:
        return {"agent": "replay", "agent's replay file": digest(self._attempts)}

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        return {task.id: len(self._attempts[task.id]) for task in tasks if task.id in self._attempts}

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        await play_steps(episode, self._attempts[task.id][episode.number])


def _read_entry(entry: Any, ids: Mapping[str, str]) -> tuple[str, list[Step]]:
    if isinstance(entry, dict) and type(entry.get("task")) is int:  # the id of tasks/7.yaml
        entry["task"] = str(entry["task"])
    if (
        not isinstance(entry, dict)
        or not isinstance(entry.get("task"), str)
        or not isinstance(entry.get("steps"), list)
    ):
        if isinstance(entry, dict) and (misspelt := misspelling(entry, ("task", "steps"), 0.75)):
            raise ValueError(unknown("key", misspelt[0], misspelt[1:]))
        raise ValueError('a line is {"task": "…", "steps": […]}')
    if (task := ids.get(entry["task"]) or ids.get(composed(entry["task"]))) is None:
        raise ValueError(unknown("task", entry["task"], ids))
    steps = []
    for position, step in enumerate(entry["steps"]):
        try:
            steps.append(read_step(step))
        except ValueError as error:
            raise ValueError(f"steps[{position}]: {error}") from None
    return task, steps


def read_step(step: Any) -> Step:
    given = {key: value for key, value in step.items() if value is not None} if isinstance(step, dict) else {}
    if misnamed := next((key for key in _OTHER_NAMES if key in given and "arguments" not in given), None):
        raise ValueError(f'a tool\'s arguments go under "arguments", not "{misnamed}"')
    if misspelt := misspelling(given, ("arguments", "by_user"), 0.8):
        raise ValueError(unknown("key", misspelt[0], misspelt[1:]))
    arguments = given.get("arguments", {})
    if isinstance(arguments, str):  # as chat completions log them
        with suppress(ValueError):
            arguments = parse_json(arguments.strip() or "{}")
    if not isinstance(by_user := given.get("by_user", False), bool):
        raise ValueError('"by_user" is true or false')
    match given:
        case {"tool": str(tool)} if "say" not in given and isinstance(arguments, dict):
            return ToolStep(tool, arguments, by_user=by_user)
        case {"say": str(text)} if "tool" not in given:
            return SayStep(text)
    raise ValueError('a step is {"tool": "…", "arguments": {…}} or {"say": "…"}')
