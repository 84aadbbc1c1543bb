"""The model that a safeguard asks."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from stategrade.core.attempt import Usage
from stategrade.core.errors import Fault
from stategrade.episode.judge import TRIES
from stategrade.models.model import Model

T = TypeVar("T")


@dataclass(frozen=True)
class Adviser:
    model: Model
    prompt: str
    seed: int
    record: Callable[[Usage], None]

    async def ask(self, evidence: Mapping[str, str], question: str, read: Callable[[str], T | None]) -> T:
        """Each part of the evidence stands between tags that it cannot close. `read` gives None to ask again."""
        tags = re.compile(rf"<(\s*/?\s*(?:{'|'.join(evidence)})\s*)>", re.IGNORECASE)
        escaped = {tag: tags.sub(r"&lt;\1&gt;", text) for tag, text in evidence.items()}
        message = "".join(f"<{tag}>\n{text}\n</{tag}>\n\n" for tag, text in escaped.items()) + question
        for tries in range(TRIES):
            text = await self._reply(message + "\n\nKeep to the form of answer that you were given." * bool(tries))
            if (answer := read(text)) is not None:
                return answer
        raise Fault("safeguard", f"the safeguard's model gave no usable answer in {TRIES} tries: {text[:200]!r}")

    async def _reply(self, message: str) -> str:
        conversation = self.model.conversation([self.prompt], seed=self.seed)
        conversation.add_user(message)
        return (await self.model.complete(conversation, self.record)).text
