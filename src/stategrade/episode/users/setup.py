"""Hold what is needed to make the simulated user of one attempt."""

from dataclasses import dataclass

from stategrade.core.task import Task
from stategrade.episode.episode import User
from stategrade.episode.users.model import ModelUser
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.episode.users.tools import UserTools
from stategrade.models.model import Model


@dataclass(frozen=True, slots=True)
class UserSetup:
    """This holds what the run provides for one attempt's user."""

    task: Task
    seed: int
    tools: UserTools | None  # None if the user has no tools, or if a script makes the user's calls
    model: Model | None  # None with `--user scripted`
    prompt: str  # for the model: the built-in prompt or `--set user.prompt`, and the persona's manner

    def make_builtin_user(self) -> User:
        """Make the user that a folder with a suite.yaml gets."""
        if self.model is None:
            return ScriptedUser(self.task, self.seed, self.tools)
        return ModelUser(self.model, self.prompt, self.task, self.seed, self.tools)
