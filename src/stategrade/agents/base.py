"""What a run needs to know of any agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState


class AgentAdapter(ABC):
    name: str
    scripted = False
    may_be_copied = True  # into workers, without being asked
    starts_processes = False
    is_in_training = False
    open_files = 0  # that one attempt holds in this process
    jobs: int | None = None  # the attempts at once that suit it, unless -j says otherwise

    @property
    def identity(self) -> Mapping[str, str]:
        """What must be the same for a run to resume."""
        return {"agent": self.name}

    def plan(self, tasks: Sequence[Task], k: int) -> dict[str, int]:
        """The number of attempts at each task that takes part. A task with 0 is reported as skipped."""
        return {task.id: k for task in tasks}

    def system_messages(self, task: Task) -> list[str]:
        return [task.policy]

    def running(self) -> AbstractAsyncContextManager[None]:
        """Around all of its attempts. Raises `BadInput` if it cannot play at all."""
        return nullcontext()

    @abstractmethod
    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None: ...
