"""What a run needs to know of any agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from stategrade.core.errors import BadInput, Fault, describe_crash
from stategrade.core.events import Note
from stategrade.core.task import Task
from stategrade.episode.episode import Agent, Episode
from stategrade.episode.journal import Journal


class Player(ABC):
    name: str
    scripted = False

    @property
    def identity(self) -> Mapping[str, str]:
        """What must be the same for a run to resume."""
        return {"agent": self.name}

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        """The number of attempts at each task that takes part. A task with 0 is reported as skipped."""
        return {task.id: k for task in tasks}

    def system_messages(self, task: Task) -> list[str]:
        return [task.policy]

    @abstractmethod
    async def play(self, task: Task, episode: Episode, journal: Journal) -> None: ...


class FunctionPlayer(Player):
    """The user's own async function of an Episode, which is all that it is given."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.name = f"python:{agent.__module__}:{getattr(agent, '__qualname__', type(agent).__name__)}"

    async def play(self, task: Task, episode: Episode, journal: Journal) -> None:
        try:
            await self._agent(episode)
        except (Fault, BadInput):
            raise
        except Exception as error:
            journal.events.append(Note("warning", f"The agent crashed: {describe_crash(error)}"))
            journal.ending = "agent_crash"
