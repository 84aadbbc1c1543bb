"""A user played by a model. It sees its own brief and what was said, never tools, reasoning or checks."""

import re

from stategrade.core.errors import Fault
from stategrade.core.events import DONE, Note, dialogue, last_reply
from stategrade.core.speech import requests_in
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
_NEXT_SPEAKER = re.compile(r"^\W*(Agent|Assistant|User)\**:", re.MULTILINE)
_OWN_LABEL = re.compile(r"\A\W*(User|Customer)\**:\**")


class ModelUser:
    def __init__(self, model: Model, prompt: str, task: Task, seed: int) -> None:
        self._model, self._seed, self._may_leave = model, seed, task.user.may_leave
        self._system = "\n\n".join([prompt, *[_LEAVING_RULE] * self._may_leave, _brief_text(task.user, task.request)])

    async def answer(self, journal: Journal) -> UserTurn:
        so_far = dialogue(journal.events)
        may_hang_up = self._may_leave and not requests_in(last_reply(journal.events))
        problem = ""
        for tries_left in reversed(range(TRIES)):
            conversation = self._model.conversation([self._system], seed=self._seed)
            correction = f"\n\nYour last draft {problem}. Write another." if problem else ""
            conversation.add_user(
                f"<conversation>\n{so_far}\n</conversation>\n\nWrite the user's next message.{correction}"
            )
            reply = await self._model.complete(conversation, journal.usage.append)
            own_turn = _NEXT_SPEAKER.split(_OWN_LABEL.sub("", reply.text))[0]  # a model may write both sides
            text, marks = _LEAVE_MARKS.subn("", own_turn)
            text = "" if marks and not re.search(r"\w", text) else text.strip()
            if made_up := invented(text, f"{self._system}\n{so_far}"):
                problem = f"stated {', '.join(made_up)}, which is in neither the brief nor the conversation"
            elif not text and not marks:
                problem = "was empty"
            elif not text and not may_hang_up and tries_left:
                problem = "left without answering the agent"
            else:
                return UserTurn(text, bool(marks) and self._may_leave)
            journal.events.append(Note("user_retry", f"The simulated user's draft {problem}."))
        raise Fault("user", f"{TRIES} drafts of the simulated user could not be used; the last {problem}")


def _brief_text(brief: UserBrief, request: str) -> str:
    parts = ["# Your brief"]
    if brief.goal or not brief.background:
        parts.append(f"Your goal: {brief.goal or request}")
    if brief.knows:
        parts.append("What you know:\n" + "\n".join(f"- {name}: {value}" for name, value in brief.knows.items()))
    return "\n\n".join(filter(None, [*parts, brief.background]))
