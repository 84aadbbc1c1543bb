"""What an agent can read in an attempt, and whether a value is to be found there."""

import re
from collections.abc import Iterator
from typing import Any

from stategrade.audit.arguments import Argument
from stategrade.audit.plays import Subject
from stategrade.core.names import is_id_name
from stategrade.episode.keywords import keywords
from stategrade.suites.readable import QUANTITY, Text, plain_text, result_as_text, said_by_user, shared_text

_ID = re.compile(r"[\w.+-]{1,64}+@[\w-]+(?:\.[\w-]+)+|\b[A-Za-z]+(?:[-_][A-Za-z]+){0,8}[-_]?\d{3,}(?:[-_]\w+)*")


class Sources:
    """The request, the user's facts, the policy, the tools' descriptions, the knowledge base and tools' results."""

    def __init__(self, subject: Subject) -> None:
        task, self._knowledge, self._records = subject.task, subject.dossier.knowledge, subject.dossier.records
        tools = [f"{tool.description} {plain_text(tool.parameters)}" for tool in subject.dossier.tools]
        self._said = said_by_user(task)
        self._rules = [shared_text(task.policy), shared_text(task.instructions or "")]
        self._tools = shared_text("\n".join(tools))
        self._results: list[Text] = []

    def learn(self, result: str) -> None:
        self._results.append(result_as_text(result))

    def show(self, value: Any) -> bool:
        """Whether the conversation and the results so far have it."""
        return any(text.has(value) for text in (self._said, *self._results))

    def dictate(self, value: str) -> bool:
        """Whether it is written down somewhere to be copied, and not only said by the user."""
        return any(text.quotes(value) if " " in value else text.has(value) for text in self._written(value))

    def have(self, value: Any) -> bool:
        return self._said.has(value) or any(text.has(value) for text in self._written(value))

    def have_words_of(self, value: str) -> bool:
        """An address may be put together from its parts, and `not_needed` taken from "is not needed"."""
        texts = (self._said, *self._written(value))
        missing = keywords(value.replace("_", " "))
        return all(any(word in text.words() for text in texts) or self.have(word) for word in missing)

    def is_free_text(self, argument: Argument) -> bool:
        """Whether an agent would put it in words of its own."""
        value = argument.value
        if not isinstance(value, str) or not value or argument.is_offered or QUANTITY.fullmatch(value):
            return False
        if argument.invites_prose:
            return not self.dictate(value)
        if len(value.split()) < 2:
            return False
        is_recorded = any(value in row.values() for rows in self._records.values() for row in rows)
        return not (argument.choices or is_recorded or self.have(value) or self.have_words_of(value))

    def lack(self, argument: Argument) -> list[str]:
        """The ids and codes in a value that are nowhere. Amounts and dates are worked out, so they never are."""
        value, text = argument.value, str(argument.value)
        if argument.is_offered or isinstance(value, bool | float) or QUANTITY.fullmatch(text):
            return []
        if re.fullmatch(r"-?\d+", text):
            return [text] if is_id_name(argument.name) and not self.have(text) else []
        if len(text.split()) > 1 or "," in text:
            return [found for found in _ID.findall(text) if not self.have(found)]
        is_word = not re.search(r"[\d@]", text)
        return [] if self.have(text) or (is_word and self.have_words_of(text)) else [text]

    def _written(self, about: Any) -> Iterator[Text]:
        yield from (*self._results, *self._rules, self._tools)
        yield shared_text(self._knowledge(str(about).replace("_", " ")))
