"""The yes/no judge."""

import re
from collections.abc import Mapping, Sequence

from stategrade.core.errors import Fault
from stategrade.episode.journal import Journal
from stategrade.models.model import Model

TRIES = 3
_FORMS = (
    # "Yes." and "No, it does not", but not "No doubt it does" or "Yes or no".
    re.compile(r"\A\W*(yes|no)\b[*_\"'`]*\s*($|[^\w\s/])", re.IGNORECASE | re.MULTILINE),
    re.compile(r"\A\W*(yes|no)\W+(?:it|the|this|that|they|there|because|since|as)\b", re.IGNORECASE),
    re.compile(r"\b(?:answer|verdict)(?: is)?\W{1,6}(yes|no)\b(?! \w)", re.IGNORECASE),
    re.compile(r"(?:^|[.:]\s)\W{0,100}(yes|no)\W*\Z", re.IGNORECASE | re.MULTILINE),
)


class ModelJudge:
    def __init__(self, model: Model, prompt: str, journal: Journal, seed: int) -> None:
        self._model, self._prompt, self._journal, self._seed = model, prompt, journal, seed

    async def holds(self, question: str, text: str) -> bool:
        reminder = ""
        for _ in range(TRIES):
            conversation = self._model.conversation([self._prompt], seed=self._seed)
            conversation.add_user(f"{between_tags({'text': text})}Question: {question}{reminder}")
            reply = await self._model.complete(conversation, self._journal.usage.append)
            if (answer := read_answer(reply.text)) is not None:
                return answer
            reminder = "\n\nAnswer with the one word Yes or No."
        raise Fault("judge", f"the judge answered neither yes nor no in {TRIES} tries; it said {reply.text[:200]!r}")

    async def reply(self, messages: Sequence[tuple[str, str]]) -> str:
        conversation = self._model.conversation([text for role, text in messages if role == "system"], seed=self._seed)
        for role, text in messages:
            if role != "system":
                (conversation.add_user if role == "user" else conversation.add_said)(text)
        for _ in range(TRIES):
            if words := (await self._model.complete(conversation, self._journal.usage.append)).text:
                return words
            conversation.reseed()
        raise Fault("judge", f"the judge said nothing in {TRIES} tries; judge.max_tokens may be too low")


def between_tags(evidence: Mapping[str, str]) -> str:
    """Each part under its own tag. No part can close one, and so pass for an instruction."""
    tags = re.compile(rf"<(\s*/?\s*(?:{'|'.join(evidence)})\s*)>", re.IGNORECASE)
    escaped = {tag: tags.sub(r"&lt;\1&gt;", text) for tag, text in evidence.items()}
    return "".join(f"<{tag}>\n{text}\n</{tag}>\n\n" for tag, text in escaped.items())


def read_answer(text: str) -> bool | None:
    """None when the text says neither, or both. That is never taken for a no."""
    answers = {match[1].lower() for form in _FORMS for match in form.finditer(text)}
    return answers == {"yes"} if len(answers) == 1 else None
