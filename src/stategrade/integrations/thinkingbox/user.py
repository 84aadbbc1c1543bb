"""Simulate the user of a ThinkingBox task, by the rules of ThinkingBox's own loop."""

from stategrade.episode.episode import User
from stategrade.episode.state import AttemptState
from stategrade.episode.users.model import ModelUser
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.episode.users.setup import UserSetup


class _DatasetUser(ModelUser):
    """This user is never asked again once it has left, or has used its replies."""

    max_goodbyes = 1

    async def would_leave(self, state: AttemptState) -> bool:
        return False


def make_dataset_user(setup: UserSetup, *, may_leave: bool) -> User:
    """Make one attempt's user. Unless `may_leave` is true, only the agent ends the conversation."""
    if setup.model is None:
        return ScriptedUser(setup.task, setup.seed, setup.tools, has_doubts=False)  # a test's verdict is final
    return _DatasetUser(setup.model, setup.prompt, setup.task, setup.seed, setup.tools, may_leave=may_leave)
