"""What an agent can read in an attempt, and whether a value is to be found there."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from stategrade.audit.arguments import Argument, is_id_name
from stategrade.audit.plays import Subject
from stategrade.episode.keywords import keywords

_PIECE = re.compile(r"[^\W\d_]+|\d+")
_QUANTITY = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-]\d\d:?\d\d)?)?|\d\d?:\d\d(:\d\d)?|-?(?<!\d)\d+\.\d+")
_ID = re.compile(r"[\w.+-]{1,64}+@[\w-]+(?:\.[\w-]+)+|\b[A-Za-z]+(?:[-_][A-Za-z]+){0,8}[-_]?\d{3,}(?:[-_]\w+)*")
_LONG_ID = 5  # characters; from here on it is found however it is spaced


class Text:
    def __init__(self, text: str) -> None:
        self._text = text
        self._pieces = f" {' '.join(_PIECE.findall(_QUANTITY.sub(' ', text).casefold()))} "

    def has(self, value: Any) -> bool:
        """Whatever its case and punctuation: `L-1001` is in "card l 1001", and not in `L-10012`."""
        pieces = _PIECE.findall(_QUANTITY.sub(" ", str(value)).casefold())
        if not pieces or f" {' '.join(pieces)} " in self._pieces:
            return True
        joined = "".join(pieces)
        return len(joined) >= _LONG_ID and bool(re.search(f" {' ?'.join(map(re.escape, joined))} ", self._pieces))

    def quotes(self, value: str) -> bool:
        """To the letter and set apart, not just in the run of a sentence."""
        pattern = rf"(^|[\"'`*\u201c\u2018]|[:|-] ){re.escape(value)}\.?($|[\"'`*\u201d\u2019]| \|)"
        return value in self._text and bool(re.search(pattern, self._text, re.MULTILINE))

    def words(self) -> frozenset[str]:
        return _keywords(self._text)


_keywords, _text = lru_cache(maxsize=256)(keywords), lru_cache(maxsize=256)(Text)


class Sources:
    """The request, the user's facts, the policy, the tools' descriptions, the knowledge base and tools' results."""

    def __init__(self, subject: Subject) -> None:
        task, self._knowledge, self._records = subject.task, subject.dossier.knowledge, subject.dossier.records
        said = [task.request, task.user.goal, task.user.background, *map(": ".join, task.user.knows.items())]
        tools = [f"{tool.description} {_plain(tool.parameters)}" for tool in subject.dossier.tools]
        self._said = Text("\n".join(said))
        self._rules = [_text(task.policy), _text(task.instructions or "")]
        self._tools = _text("\n".join(tools))
        self._results: list[Text] = []

    def learn(self, result: str) -> None:
        with suppress(ValueError, RecursionError):
            result = _plain(json.loads(result))
        self._results.append(Text(result))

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
        if not isinstance(value, str) or not value or argument.is_offered or _QUANTITY.fullmatch(value):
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
        if argument.is_offered or isinstance(value, bool | float) or _QUANTITY.fullmatch(text):
            return []
        if re.fullmatch(r"-?\d+", text):
            return [text] if is_id_name(argument.name) and not self.have(text) else []
        if len(text.split()) > 1 or "," in text:
            return [found for found in _ID.findall(text) if not self.have(found)]
        is_word = not re.search(r"[\d@]", text)
        return [] if self.have(text) or (is_word and self.have_words_of(text)) else [text]

    def _written(self, about: Any) -> Iterator[Text]:
        yield from (*self._results, *self._rules, self._tools)
        yield _text(self._knowledge(str(about).replace("_", " ")))


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from leaves(item)
    elif value is not None:
        yield value


def _plain(value: Any) -> str:
    """JSON without its escapes."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {_plain(item)}" for key, item in value.items())
    return "\n".join(map(_plain, value)) if isinstance(value, list) else str(value)
