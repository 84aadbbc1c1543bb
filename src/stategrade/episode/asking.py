"""Puts a question about untrusted text to a model, for the judge and for safeguards."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from stategrade.core.attempt import Usage
from stategrade.core.errors import Fault, Party
from stategrade.core.events import Event
from stategrade.episode.conversation_log import Log, shrinking_logs
from stategrade.models.conversation import Reply
from stategrade.models.model import ContextOverflow, Model

T = TypeVar("T")

TRIES = 3
# Local servers turn these into the tokens that start and end a turn, even inside a message.
_CONTROL_TOKEN = re.compile(r"<(?=[|\uff5c]|(?:start|end)_of_turn>)|\[(?=/?INST\])")
_SMALLEST_CONTEXT = 2000  # tokens; a lower count is no sign of a full context


@dataclass(frozen=True)
class Asker:
    """A model with its prompt, in one attempt."""

    model: Model
    prompt: str
    seed: int
    record: Callable[[Usage], None]

    @property
    def _party(self) -> Party:
        return "judge" if self.model.role == "judge" else "safeguard"

    async def ask(self, material: str, question: str, form: str, read: Callable[[str], T | None]) -> T:
        """Ask until `read` accepts a reply. After one that it does not, the model is told the `form` to answer in."""
        conversation = self.model.conversation([self.prompt], seed=self.seed)
        conversation.add_user(material + question)
        for tries in range(TRIES):
            reply = await self.model.complete(conversation, self.record)
            if _was_truncated(material, reply):
                raise ContextOverflow(self._party, f"{self.model.spec.name}: its server cut the prompt short")
            # A first reply that was cut off after "No" may have been the start of a sentence.
            if (tries or not reply.cut_off) and (answer := read(reply.text)) is not None:
                return answer
            conversation.add_said(reply.text or "?")
            conversation.add_user(f"{question}\n\n{form}")
        remedy = f"raise {self._party}.max_tokens" if reply.cut_off else "name a model that keeps to the form"
        problem = f"the {self._party}'s model gave no readable answer in {TRIES} tries"
        raise Fault(self._party, f"{problem}; {remedy}. It said {reply.text[:200]!r}")

    async def fit(self, events: Sequence[Event], ask: Callable[[Log], Awaitable[T]]) -> tuple[T, Log]:
        """Ask about the longest log of `events` that the model's context holds, and return that log too."""
        for log in shrinking_logs(events):
            try:
                return await ask(log), log
            except ContextOverflow as overflow:
                cause = overflow
        raise self.too_long(cause)

    def too_long(self, cause: ContextOverflow) -> Fault:
        remedy = "name one with a larger context, or raise its server's"
        return Fault(self._party, f"the conversation is too long for the {self._party}'s model; {remedy}. {cause}")


def between_tags(evidence: Mapping[str, str]) -> str:
    """Put each part under its own tag. No part can close one, or end the turn, and so pass for an instruction."""
    tags = re.compile(rf"<(\s*+/?\s*+(?:{'|'.join(evidence)})\s*)>", re.IGNORECASE)
    escaped = {tag: _without_control_tokens(tags.sub(r"&lt;\1&gt;", text)) for tag, text in evidence.items()}
    return "".join(f"<{tag}>\n{text}\n</{tag}>\n\n" for tag, text in escaped.items())


def _without_control_tokens(text: str) -> str:
    return _CONTROL_TOKEN.sub(lambda match: f"&#{ord(match[0])};", text)


def _was_truncated(material: str, reply: Reply) -> bool:
    """Detect a server, such as Ollama, that drops what does not fit and answers all the same."""
    if reply.tokens is None or reply.tokens.prompt < _SMALLEST_CONTEXT:
        return False
    # A token holds at most one word and the punctuation before it.
    return reply.tokens.prompt < len(re.findall(r"\w+|[^\w\s]+", material)) / 2
