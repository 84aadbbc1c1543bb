"""The scripted agents that need no input: `reference` and `idle`."""

from collections.abc import Sequence

from stategrade.agents.player import Player
from stategrade.core.task import SayStep, Step, Task
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.episode.playback import play_steps

CLOSING = SayStep("That is all taken care of.")


class Idle(Player):
    name, scripted = "idle", True

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        await play_steps(episode, [CLOSING])


class Reference(Player):
    name, scripted = "reference", True

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        return {task.id: 0 if task.solution is None else k for task in tasks}

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        await play_steps(episode, solution_of(task))


def solution_of(task: Task) -> list[Step]:
    """The task's solution, ending in a word to the user."""
    steps = list(task.solution or ())
    return steps if steps and isinstance(steps[-1], SayStep) else [*steps, CLOSING]
