"""A user played by a model. It sees its own brief and what was said, never tools, reasoning or checks."""

import re

from stategrade.core.errors import Fault
from stategrade.core.events import DONE, Note, dialogue
from stategrade.core.task import Task, UserBrief
from stategrade.episode.episode import UserTurn
from stategrade.episode.grounding import invented
from stategrade.episode.journal import Journal
from stategrade.models.model import Model

TRIES = 3
LEAVE = "<END>"
_LEAVING_RULE = (
    f"When the agent has dealt with your request, or has refused it for good, and asks you nothing more, write {LEAVE} "
    "alone. Never write it while the agent still has something to do."
)
_LEAVE_MARKS = re.compile(rf"{LEAVE}|{DONE}|###STOP###", re.IGNORECASE)  # models trained on other harnesses use theirs


class ModelUser:
    def __init__(self, model: Model, prompt: str, task: Task, seed: int) -> None:
        self._model, self._seed = model, seed
        self._brief, self._may_leave = _brief_text(task.user, task.request), task.user.may_leave
        self._system = "\n\n".join([prompt, *[_LEAVING_RULE] * self._may_leave, self._brief])

    async def answer(self, journal: Journal) -> UserTurn:
        so_far = dialogue(journal.events)
        problem = ""
        for _ in range(TRIES):
            conversation = self._model.conversation([self._system], seed=self._seed)
            correction = f"\n\nYour last draft {problem}. Write another." if problem else ""
            conversation.add_user(
                f"<conversation>\n{so_far}\n</conversation>\n\nWrite the user's next message.{correction}"
            )
            reply = await self._model.complete(conversation, journal.usage.append)
            text, marks = _LEAVE_MARKS.subn("", reply.text)
            text, leaving = text.strip().removeprefix("User:").strip(), bool(marks) and self._may_leave
            if made_up := invented(text, f"{self._brief}\n{so_far}"):
                problem = f"stated {', '.join(made_up)}, which is in neither the brief nor the conversation"
            elif not text and not leaving:
                problem = "was empty"
            else:
                return UserTurn(text, leaving)
            journal.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise Fault("user", f"{TRIES} drafts of the simulated user could not be used; the last {problem}")


def _brief_text(brief: UserBrief, request: str) -> str:
    parts = ["# Your brief"]
    if brief.goal or not brief.background:
        parts.append(f"Your goal: {brief.goal or request}")
    if brief.knows:
        parts.append("What you know:\n" + "\n".join(f"- {name}: {value}" for name, value in brief.knows.items()))
    return "\n\n".join(filter(None, [*parts, brief.background]))
