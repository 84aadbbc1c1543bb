"""`replay:FILE`: plays the steps in a JSON Lines file."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stategrade.agents.player import Player
from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import digest, numbered_lines, parse_json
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
        for number, line in numbered_lines(path):
            try:
                task, steps = _read_line(line, task_ids)
            except ValueError as error:
                raise BadInput(f"{path}:{number}: {error}") from None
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


def _read_line(line: str, task_ids: Collection[str]) -> tuple[str, list[Step]]:
    try:
        entry = parse_json(line)
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise ValueError(
            f"this line is not JSON ({cause}); each line holds one whole object and nothing else"
        ) from None
    if isinstance(entry, dict) and type(entry.get("task")) is int:  # the id of tasks/7.yaml
        entry["task"] = str(entry["task"])
    if (
        not isinstance(entry, dict)
        or not isinstance(entry.get("task"), str)
        or not isinstance(entry.get("steps"), list)
    ):
        raise ValueError('a line is {"task": "…", "steps": […]}')
    if entry["task"] not in task_ids:
        raise ValueError(unknown("task", entry["task"], task_ids))
    steps = []
    for position, step in enumerate(entry["steps"]):
        try:
            steps.append(read_step(step))
        except ValueError as error:
            raise ValueError(f"steps[{position}]: {error}") from None
    return entry["task"], steps


def read_step(step: Any) -> Step:
    given = {key: value for key, value in step.items() if value is not None} if isinstance(step, dict) else {}
    if misnamed := next((key for key in _OTHER_NAMES if key in given and "arguments" not in given), None):
        raise ValueError(f'a tool\'s arguments go under "arguments", not "{misnamed}"')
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
