"""Run the scripted agents, which need no model: `idle`, `reference`, `sloppy:P` and `replay:FILE`."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stategrade.agents.base import AgentAdapter
from stategrade.core.errors import BadInput, InfrastructureError, describe_unknown, find_misspelling
from stategrade.core.events import list_calls
from stategrade.core.io.json_files import read_json_lines
from stategrade.core.io.text import digest, normalize_name, parse_json
from stategrade.core.protocols import SuiteRuntime, ToolSpec, wait_for_late_writes
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.playback import play_steps
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.models.tools.schemas import inline_references

CLOSING_STEP = SayStep("That is all taken care of.")

# If ignored, the call would have no arguments.
_WRONG_ARGUMENT_KEYS = ("args", "argument", "input", "kwargs", "parameters", "params")


class IdleAgent(AgentAdapter):
    """This agent calls no tool, and claims that the work is done."""

    name = "idle"
    scripted = True

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        await play_steps(episode, [CLOSING_STEP])


class ReferenceAgent(AgentAdapter):
    """This agent plays the task's solution, and skips tasks that have none."""

    name = "reference"
    scripted = True

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        return {task.id: 0 if task.solution is None else k for task in tasks}

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        await play_steps(episode, get_solution_steps(task))


def get_solution_steps(task: Task) -> list[Step]:
    """Return the steps of the task's solution, with a closing message added if they do not end in one."""
    steps = list(task.solution or ())
    return steps if steps and isinstance(steps[-1], SayStep) else [*steps, CLOSING_STEP]


@dataclass(frozen=True, slots=True)
class Mutation:
    """A mutation replaces the step at one position of a solution."""

    position: int
    instead: tuple[ToolStep, ...]  # none for a dropped step, two for a repeated one

    def applied_to(self, steps: Sequence[Step]) -> list[Step]:
        return [*steps[: self.position], *self.instead, *steps[self.position + 1 :]]


class SloppyAgent(ReferenceAgent):
    """This agent plays the solution, with one mistake in a given share of its attempts."""

    def __init__(self, share: float, runtime: SuiteRuntime) -> None:
        self.name, self._share, self._runtime = f"sloppy:{share:g}", share, runtime
        self._known_to_fail: dict[tuple[str, str], bool] = {}

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        steps, rng = get_solution_steps(task), random.Random(episode.seed)
        if rng.random() < self._share:
            for mutation in _list_mutations(steps, episode.tools, rng):
                name = (task.id, repr(mutation))
                if name not in self._known_to_fail:
                    self._known_to_fail[name] = await self._causes_failure(task, mutation, steps)
                if self._known_to_fail[name]:
                    steps = mutation.applied_to(steps)
                    break
        await play_steps(episode, steps)

    async def _causes_failure(self, task: Task, mutation: Mutation, steps: Sequence[Step]) -> bool:
        """Try a mutation in a second sandbox. A repeated lookup, a reworded note or a refused value is no mistake."""
        state = AttemptState()
        async with self._runtime.sandbox(task) as sandbox:
            trial = Episode(task, 0, 0, sandbox, ScriptedUser(task, 0), state)
            try:
                await play_steps(trial, mutation.applied_to(steps))
                await wait_for_late_writes(sandbox)
                verdict = await self._runtime.grade(task, sandbox, await trial.finish(), None)
            except InfrastructureError:
                return False
        first = sum(isinstance(step, ToolStep) for step in steps[: mutation.position])
        mutated_calls = list_calls(state.events)[first : first + len(mutation.instead)]
        return (
            bool(verdict.findings or verdict.checks) and not verdict.passed and not any(c.error for c in mutated_calls)
        )


def _list_mutations(steps: Sequence[Step], tools: Sequence[ToolSpec], rng: random.Random) -> list[Mutation]:
    """Return every mutation, in a seeded order in which each of the three kinds comes first equally often."""
    schemas = {tool.name: tool.parameters for tool in tools}
    calls = [(position, step) for position, step in enumerate(steps) if isinstance(step, ToolStep)]
    kinds = [
        [Mutation(position, ()) for position, _ in calls],
        [Mutation(position, (step, step)) for position, step in calls],
        [
            Mutation(position, (replace(step, arguments=arguments),))
            for position, step in calls
            for arguments in generate_wrong_values(step.arguments, inline_references(schemas.get(step.tool, {})))
        ],
    ]
    return [mutation for kind in rng.sample(kinds, len(kinds)) for mutation in rng.sample(kind, len(kind))]


def generate_wrong_values(value: Any, schema: dict[str, Any]) -> Iterator[Any]:
    """Yield copies of `value`, each with one part wrong."""
    options = [option for option in (schema, *schema.get("anyOf", ())) if isinstance(option, dict)]
    if isinstance(value, dict):
        for key, item in value.items():
            inner: dict[str, Any] = next((o["properties"][key] for o in options if key in o.get("properties", {})), {})
            yield from (value | {key: wrong} for wrong in generate_wrong_values(item, inner))
    elif isinstance(value, list) and value:
        yield value[:-1]
        items: dict[str, Any] = next((o["items"] for o in options if isinstance(o.get("items"), dict)), {})
        yield from ([*value[:-1], wrong] for wrong in generate_wrong_values(value[-1], items))
    elif value is not None and (choices := [choice for option in options for choice in option.get("enum", ())]):
        yield from (choice for choice in choices if choice != value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield value + 1
    elif isinstance(value, str) and value:
        yield value[:-1] + str((int(value[-1]) + 1) % 10) if value[-1].isdecimal() else value + "x"


class ReplayAgent(AgentAdapter):
    """This agent plays the steps in a JSON Lines file. The nth line for a task is its nth attempt."""

    scripted = True

    def __init__(self, path: Path, task_ids: Collection[str]) -> None:
        self.name = f"replay:{path.name}"
        self._attempts: dict[str, list[list[Step]]] = defaultdict(list)
        ids = {normalize_name(task): task for task in task_ids} | {task: task for task in task_ids}
        for place, entry in read_json_lines(path):
            try:
                task, steps = _parse_entry(entry, ids)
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

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        await play_steps(episode, self._attempts[task.id][episode.number])


def _parse_entry(entry: Any, ids: Mapping[str, str]) -> tuple[str, list[Step]]:
    if isinstance(entry, dict) and type(entry.get("task")) is int:  # the id of tasks/7.yaml
        entry["task"] = str(entry["task"])
    if (
        not isinstance(entry, dict)
        or not isinstance(entry.get("task"), str)
        or not isinstance(entry.get("steps"), list)
    ):
        if isinstance(entry, dict) and (misspelt := find_misspelling(entry, ("task", "steps"), 0.75)):
            raise ValueError(describe_unknown("key", misspelt[0], misspelt[1:]))
        raise ValueError('a line must be {"task": "…", "steps": […]}')
    if (task := ids.get(entry["task"]) or ids.get(normalize_name(entry["task"]))) is None:
        raise ValueError(describe_unknown("task", entry["task"], ids))
    steps = []
    for position, step in enumerate(entry["steps"]):
        try:
            steps.append(parse_step(step))
        except ValueError as error:
            raise ValueError(f"steps[{position}]: {error}") from None
    return task, steps


def parse_step(step: Any) -> Step:
    """Convert one step from its JSON form. Raise ValueError if it is malformed."""
    given = {key: value for key, value in step.items() if value is not None} if isinstance(step, dict) else {}
    if misnamed := next((key for key in _WRONG_ARGUMENT_KEYS if key in given and "arguments" not in given), None):
        raise ValueError(f'a tool\'s arguments go under "arguments", not "{misnamed}"')
    if misspelt := find_misspelling(given, ("arguments", "by_user"), 0.8):
        raise ValueError(describe_unknown("key", misspelt[0], misspelt[1:]))
    arguments = given.get("arguments", {})
    if isinstance(arguments, str):  # as chat completions log them
        with suppress(ValueError):
            arguments = parse_json(arguments.strip() or "{}")
    if not isinstance(by_user := given.get("by_user", False), bool):
        raise ValueError('"by_user" must be true or false')
    match given:
        case {"tool": str(tool)} if "say" not in given and isinstance(arguments, dict):
            return ToolStep(tool, arguments, by_user=by_user)
        case {"say": str(text)} if "tool" not in given:
            return SayStep(text)
    raise ValueError('a step must be {"tool": "…", "arguments": {…}} or {"say": "…"}')
