"""The model that a safeguard asks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from stategrade.core.attempt import Usage
from stategrade.core.errors import Fault
from stategrade.episode.judge import TRIES, between_tags
from stategrade.models.model import Model

T = TypeVar("T")


@dataclass(frozen=True)
class Adviser:
    model: Model
    prompt: str
    seed: int
    record: Callable[[Usage], None]

    async def ask(self, evidence: Mapping[str, str], question: str, read: Callable[[str], T | None]) -> T:
        """`read` gives None to ask again."""
        message = between_tags(evidence) + question
        for tries in range(TRIES):
            text = await self._reply(message + "\n\nKeep to the form of answer that you were given." * bool(tries))
            if (answer := read(text)) is not None:
                return answer
        raise Fault("safeguard", f"the safeguard's model gave no usable answer in {TRIES} tries: {text[:200]!r}")

    async def _reply(self, message: str) -> str:
        conversation = self.model.conversation([self.prompt], seed=self.seed)
        conversation.add_user(message)
        return (await self.model.complete(conversation, self.record)).text
