"""A free, seeded user who gives a fact only when asked for it. It matches English words and understands nothing."""

import random
import re

from stategrade.core.events import Message
from stategrade.core.speech import requests_in
from stategrade.core.task import Task
from stategrade.episode.episode import UserTurn
from stategrade.episode.journal import Journal


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLER = _word_set(
    "a an and are can could do for have i in is it me my of on or please provide that the to we what with you your"
)
_GENERIC = _word_set("number date address code method type amount detail full")
_SYNONYMS = {
    **dict.fromkeys(("id", "identifier", "no", "reference", "ref"), "number"),
    **dict.fromkeys(("dob", "birthday", "birthdate", "born"), "date birth"),
    **dict.fromkeys(("telephone", "mobile"), "phone"),
    **dict.fromkeys(("postcode", "postal"), "zip"),
}
_YES_OR_NO = re.compile(
    r"\b(shall|should) (I|we)\b|\b(would you like|do you (want|wish|agree|confirm|accept)|are you (sure|happy|ok))"
    r"|\b(go ahead|proceed)\b|\b(correct|right|ok|okay|alright)\W*$|\bconfirm( (that|you|this|it|with)\b|\W*$)",
    re.IGNORECASE,
)
_OPEN_QUESTION = re.compile(r"\b(what|which|when|where|how|who|or)\b", re.IGNORECASE)
_WHAT_FOR = re.compile(
    r"\bhow (can|may) (I|we) (help|assist)\b|\bwhat (can I do|would you like|do you need)", re.IGNORECASE
)


class ScriptedUser:
    def __init__(self, task: Task, seed: int) -> None:
        self._request, self._brief, self._seed = task.request, task.user, seed

    async def answer(self, journal: Journal) -> UserTurn:
        asked = requests_in(_latest_turn(journal))
        if not asked:
            return UserTurn("")
        choose = random.Random(f"{self._seed}/{len(journal.events)}").choice
        answers = [answer for question in asked for answer in self._facts_for(question)]
        if any(_YES_OR_NO.search(question) and not _OPEN_QUESTION.search(question) for question in asked):
            answers.append(choose(["Yes, please go ahead.", "Yes, that's right.", "Yes, please."]))
        if not answers and any(_WHAT_FOR.search(question) for question in asked):
            answers.append(self._request)
        return UserTurn(" ".join(dict.fromkeys(answers)) or choose(["I don't know.", "Sorry, I don't know that."]))

    def _facts_for(self, question: str) -> list[str]:
        asked = _words(question)
        facts = {name: _words(name) for name in self._brief.knows}
        named = [name for name, words in facts.items() if words and words <= asked]
        only_confirms = _YES_OR_NO.search(question) and not _OPEN_QUESTION.search(question)
        if only_confirms:
            named = [name for name in named if self._brief.knows[name] not in question]
        else:
            # "Which card?" asks for the card number. "Your order number?" does not ask for the order date.
            spent = frozenset[str]().union(*(facts[name] for name in named))
            for name, words in facts.items():
                subject = words - _GENERIC
                if name not in named and subject and subject <= asked and not subject <= spent:
                    named.append(name)
        sentences = [f"My {name.replace('_', ' ')} is {self._brief.knows[name].rstrip('.')}." for name in named]
        return sentences or ([] if only_confirms else self._background_for(asked - _GENERIC))

    def _background_for(self, asked: frozenset[str]) -> list[str]:
        """The lines of a brief in prose that state something and share the most words with the question."""
        lines = [line.strip(" \t-*") for line in self._brief.background.splitlines()]
        shared = {line: len(asked & _words(line)) for line in lines if re.search(r"[\d@]|:\s*\S|\bis\b", line)}
        most = max(shared.values(), default=0)
        return [line for line, count in shared.items() if count == most > 0]


def _latest_turn(journal: Journal) -> str:
    return next(event.text for event in reversed(journal.events) if isinstance(event, Message))


def _words(text: str) -> frozenset[str]:
    words = (word for raw in re.findall(r"[^\W_]+", text.lower().replace("e-mail", "email")) for word in _expand(raw))
    return frozenset(words) - _FILLER


def _expand(word: str) -> list[str]:
    singular = word[:-1] if len(word) > 3 and word.endswith("s") and not word.endswith("ss") else word
    return _SYNONYMS.get(singular, singular).split()
