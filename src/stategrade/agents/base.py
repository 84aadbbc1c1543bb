"""Define the interface through which a run drives any kind of agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from stategrade.core.attempt import SettingInForce
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState


class AgentAdapter(ABC):
    """An adapter connects one kind of agent to a run, and tells the run how to schedule it."""

    name: str
    scripted = False
    may_run_in_workers = True  # whether the run may copy it into worker processes unasked
    starts_processes = False
    is_in_training = False
    open_files = 0  # how many one attempt holds open in this process
    jobs: int | None = None  # the default number of concurrent attempts, if it has one

    @property
    def identity(self) -> Mapping[str, str]:
        """Return the values that must be unchanged for a run to resume."""
        return {"agent": self.name}

    @property
    def settings_in_force(self) -> Mapping[str, SettingInForce]:
        """Return the sampling settings of a model that the agent runs itself."""
        return {}

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        """Return the number of attempts for each task that takes part. A task with 0 is reported as skipped."""
        return {task.id: k for task in tasks}

    def system_messages(self, task: Task) -> list[str]:
        return [task.policy]

    def running(self) -> AbstractAsyncContextManager[None]:
        """Return a context that surrounds all the attempts. Entering it raises `BadInput` if the agent cannot run."""
        return nullcontext()

    @abstractmethod
    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        """Make one attempt at the task."""
