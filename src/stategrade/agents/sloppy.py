"""`sloppy:P`: the solution, with one slip in a share P of attempts."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stategrade.agents.scripted import Reference, solution_of
from stategrade.core.errors import Fault
from stategrade.core.events import calls_in
from stategrade.core.protocols import Backend, ToolSpec, settle
from stategrade.core.task import Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.episode.playback import play_steps
from stategrade.episode.scripted_user import ScriptedUser
from stategrade.models.tool_schemas import self_contained


@dataclass(frozen=True, slots=True)
class Slip:
    position: int
    instead: tuple[ToolStep, ...]  # none for a dropped step, two for a repeated one

    def applied_to(self, steps: Sequence[Step]) -> list[Step]:
        return [*steps[: self.position], *self.instead, *steps[self.position + 1 :]]


class Sloppy(Reference):
    def __init__(self, share: float, backend: Backend) -> None:
        self.name, self._share, self._backend = f"sloppy:{share:g}", share, backend
        self._matters: dict[tuple[str, str], bool] = {}

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        steps, chance = solution_of(task), random.Random(episode.seed)
        if chance.random() < self._share:
            for slip in _slips(steps, episode.tools, chance):
                name = (task.id, repr(slip))
                if name not in self._matters:
                    self._matters[name] = await self._spoils(task, slip, steps)
                if self._matters[name]:
                    steps = slip.applied_to(steps)
                    break
        await play_steps(episode, steps)

    async def _spoils(self, task: Task, slip: Slip, steps: Sequence[Step]) -> bool:
        """Tried out first, because a repeated lookup, a reworded note or a value that the tool refuses is no slip."""
        journal = Journal()
        async with self._backend.sandbox(task) as sandbox:
            rehearsal = Episode(task, 0, 0, sandbox, ScriptedUser(task, 0), journal)
            try:
                await play_steps(rehearsal, slip.applied_to(steps))
                await settle(sandbox)
                verdict = await self._backend.grade(task, sandbox, await rehearsal.finish(), None)
            except Fault:
                return False
        first = sum(isinstance(step, ToolStep) for step in steps[: slip.position])
        slipped = calls_in(journal.events)[first : first + len(slip.instead)]
        return bool(verdict.findings or verdict.checks) and not verdict.passed and not any(c.error for c in slipped)


def _slips(steps: Sequence[Step], tools: Sequence[ToolSpec], chance: random.Random) -> list[Slip]:
    """Every slip there is, in a seeded order in which the three kinds come first equally often."""
    schemas = {tool.name: tool.parameters for tool in tools}
    calls = [(position, step) for position, step in enumerate(steps) if isinstance(step, ToolStep)]
    kinds = [
        [Slip(position, ()) for position, _ in calls],
        [Slip(position, (step, step)) for position, step in calls],
        [
            Slip(position, (replace(step, arguments=arguments),))
            for position, step in calls
            for arguments in wrong_values(step.arguments, self_contained(schemas.get(step.tool, {})))
        ],
    ]
    return [slip for kind in chance.sample(kinds, len(kinds)) for slip in chance.sample(kind, len(kind))]


def wrong_values(value: Any, schema: dict[str, Any]) -> Iterator[Any]:
    """Copies of `value`, each with one part wrong."""
    options = [option for option in (schema, *schema.get("anyOf", ())) if isinstance(option, dict)]
    if isinstance(value, dict):
        for key, item in value.items():
            inner: dict[str, Any] = next((o["properties"][key] for o in options if key in o.get("properties", {})), {})
            yield from (value | {key: wrong} for wrong in wrong_values(item, inner))
    elif isinstance(value, list) and value:
        yield value[:-1]
        items: dict[str, Any] = next((o["items"] for o in options if isinstance(o.get("items"), dict)), {})
        yield from ([*value[:-1], wrong] for wrong in wrong_values(value[-1], items))
    elif value is not None and (choices := [choice for option in options for choice in option.get("enum", ())]):
        yield from (choice for choice in choices if choice != value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield value + 1
    elif isinstance(value, str) and value:
        yield value[:-1] + str((int(value[-1]) + 1) % 10) if value[-1].isdecimal() else value + "x"
