"""What the personas share."""

import random
from collections.abc import Sequence
from typing import ClassVar

from stategrade.core.events import Note, last_reply
from stategrade.core.task import Task
from stategrade.episode.episode import DifficultUser, User, UserTurn
from stategrade.episode.facts import Facts
from stategrade.episode.journal import Journal
from stategrade.episode.questions import Question


class Persona(DifficultUser):
    """A turn that it alters takes the place of the user's. Whatever it says beyond that is an extra turn."""

    name: ClassVar[str]
    # Added to the prompt of a model user.
    manner: ClassVar[str] = (
        "The user's earlier messages may hesitate or hold a slip. Do not imitate that, and go by your brief."
    )

    def __init__(self, user: User, task: Task, seed: int) -> None:
        self._user, self._task, self._facts = user, task, Facts(task)
        self._chance = random.Random(f"{seed}/{self.name}")
        self._owed: str | None = None  # the truth, which the next turn brings whatever the agent says

    async def answer(self, journal: Journal) -> UserTurn:
        turn = await self._user.answer(journal)
        text = turn.text and self._altered(turn.text, last_reply(journal.events), journal)
        return turn if text == turn.text else UserTurn(text)

    async def would_leave(self, journal: Journal) -> bool:
        return await self._user.would_leave(journal)

    def conclude(self, journal: Journal) -> None:
        self._user.conclude(journal)

    def follow_up(self, journal: Journal) -> str | None:
        owed, self._owed = self._owed, None
        return owed

    def last_word(self, journal: Journal) -> str | None:
        return None

    def _altered(self, draft: str, message: str, journal: Journal) -> str:
        """What is said in place of `draft`, the true answer to the agent's `message`."""
        return draft

    def _note(self, journal: Journal, move: str) -> None:
        journal.events.append(Note("persona", f"{self.name}: {move}"))

    def _facts_asked_by(self, questions: Sequence[Question]) -> list[str]:
        asking = (question for question in questions if not (question.is_an_offer or question.is_a_choice))
        return list(dict.fromkeys(name for question in asking for name in self._facts.asked_for(question.text)))
