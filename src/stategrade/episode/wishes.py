"""What a user's goal speaks for and against, as far as its words show."""

import re
from collections.abc import Sequence
from functools import cached_property

from stategrade.core.speech import sentences_in
from stategrade.core.task import Task
from stategrade.episode.keywords import GENERIC, keywords, pattern

_REST_OF_A_LIST = r"(?:, [\w-]+(?: [\w-]+){0,2})+,? (?:n?or|and) (?!else)[^.,;]*|, n?or (?!else)[^.,;]*"
# The first branch passes over "do not leave without a refund", which asks for one.
_REFUSED = pattern(
    r"(?:\bnot|n't|\bnever) (?:leave|go|stop|give up|hang up)\b[^.,;]*"
    r"|(?:(?:\bnot|n't|\bnever) (?:want|accept|agree to|take|(?=pay))|(?:, |\bbut |\band )not|(?:^|\. |, |want )no"
    rf"|\b(?:without|refuse|decline|instead of|rather than))\b([^.,;]*(?:{_REST_OF_A_LIST})?)"
)
_SECOND_BEST = pattern(r"\b(if|unless|or else|otherwise|failing that|or accept)\b[^.]*")
_DIRECTION = pattern(r"\b(ask (once|for)|(if|are|when) asked|tell the|point out|give up|stand by|act for|mistyped)")
_WEAK = keywords("new one just as now today instead go ahead")
_GRAMMAR = keywords("was were did does has had this there they them who when where how why should been at confirm")
_NUMBER = r"\d[\d,]{0,30}(?:\.\d{1,30}+)?"
_MONEY = pattern(rf"[$€£] ?{_NUMBER}|{_NUMBER} ?(?:dollars|euros|pounds|usd|eur|gbp)\b")
_LIMIT = pattern(
    rf"\b(?:up to|at most|(?:no|not|never)(?: \w+)? (?:more than|over|above)|under|less than|(?:maximum|budget|limit)"
    rf"(?: of| is|:)) ({_MONEY.pattern})|({_MONEY.pattern}),? (?:at (?:the )?most|or less|max)"
)
_COST = pattern(r"\b(fees?|costs?|charge[ds]?|price[ds]?|pay|budget|spend|comes? to)\b")
_SENTENCE = re.compile(r'(?:"[^"]*"|[^"])+?(?:(?<=[.!?])(?=\s)|(?<=[.!?]")(?=\s)|$)')  # a quotation stays whole
_OWN_WORDS = [
    (pattern(r"^(you want( to)?|ask the agent to|your wish is:) "), ""),
    (pattern(r"\byou are\b"), "I am"),
    (pattern(r"\b(to|for|by|with|suits?) you\b"), r"\1 me"),
    (pattern(r"\byou\b"), "I"),
    (pattern(r"\byours\b"), "mine"),
    (pattern(r"\byour(self)?\b"), r"my\1"),
]


class Wishes:
    def __init__(self, task: Task) -> None:
        self._task, self._goal = task, task.user.goal or task.request

    @cached_property
    def unwanted(self) -> frozenset[str]:
        wanted = keywords(_without_refusals(f"{self._task.user.goal}. {self._task.request}"))
        return keywords(" ".join(_REFUSED.findall(self._task.user.goal))) - wanted - GENERIC

    @cached_property
    def _first_choice(self) -> frozenset[str]:
        return keywords(_SECOND_BEST.sub("", _without_refusals(self._goal))) - self.unwanted

    @cached_property
    def _sayable(self) -> list[str]:
        """The goal's sentences, but for those that tell the user how to behave."""
        sentences = (text.strip() for text in _SENTENCE.findall(self._task.user.goal))
        return [text for text in sentences if text and not _DIRECTION.search(text.partition(", and ")[0])]

    def choice_among(self, options: Sequence[str], preference: str = "") -> str | None:
        """The option that the goal, or a preference, speaks for in every word while it says nothing of the others."""
        wanted = keywords(_without_refusals(preference)) if preference else self._first_choice
        touched = {option: own for option, own in _own_words(options).items() if own & wanted}
        return next((option for option, own in touched.items() if len(touched) == 1 and own <= wanted), None)

    def ruled_out(self, options: Sequence[str]) -> list[str]:
        return [option for option, own in _own_words(options).items() if own and own <= self.unwanted]

    def bear_on(self, question: str) -> bool:
        return bool(telling_words(question) & keywords(f"{self._goal} {self._task.request}"))

    def stated(self, question: str) -> str:
        """The goal in the user's own voice: its first wish, and the others that share a word with the question."""
        return self._stated(telling_words(question)) if self._task.user.goal else f"As I said: {self._task.request}"

    def _stated(self, words: frozenset[str]) -> str:
        first, *others = self._sayable or [self._goal]
        asked = words - keywords(first)
        said = " ".join(map(_in_own_words, [first, *(text for text in others if keywords(text) & asked)]))
        return f"What I want: {said}"

    def recalled(self, words: frozenset[str]) -> list[str]:
        """The sentences of the opening request that have the most of `words`, or else the goal if it has any."""
        shared = {sentence: len(words & keywords(sentence)) for sentence in sentences_in(self._task.request)}
        if most := max(shared.values(), default=0):
            return [f"As I said: {' '.join(sentence for sentence, count in shared.items() if count == most)}"]
        return [self._stated(words)] if words & keywords(" ".join(self._sayable)) else []

    def objection_to_price(self, messages: Sequence[str]) -> tuple[str, bool] | None:
        """If the agent's latest price may be over the user's limit: that limit, and whether it surely is."""
        brief = self._task.user
        lines = [*(f"{name}: {value}" for name, value in brief.knows.items()), *sentences_in(brief.goal)]
        limits = (_LIMIT.search(line) for line in [*lines, *sentences_in(self._task.request)] if _COST.search(line))
        limit = next((found[1] or found[2] for found in limits if found), None)
        priced = next((text for text in reversed(messages) if _MONEY.search(text) and _COST.search(text)), None)
        if limit is None or priced is None:
            return None
        over = [_amount(price) > _amount(limit) for price in _MONEY.findall(_LIMIT.sub("", priced))]
        return (limit, all(over)) if any(over) else None


def telling_words(text: str) -> frozenset[str]:
    """Those that say what a question is about."""
    return keywords(text) - GENERIC - _WEAK - _GRAMMAR


def _without_refusals(text: str) -> str:
    return _REFUSED.sub(lambda found: "" if found[1] else found[0], text)


def _own_words(options: Sequence[str]) -> dict[str, frozenset[str]]:
    """What all the options share says nothing."""
    shared = frozenset.intersection(*map(keywords, options))
    return {option: keywords(option) - shared - _WEAK for option in options}


def _in_own_words(sentence: str) -> str:
    """What stands in quotes is in them already."""
    parts = sentence.split('"')
    for second_person, first_person in _OWN_WORDS:
        parts[::2] = [second_person.sub(first_person, part) for part in parts[::2]]
    return '"'.join(parts)


def _amount(money: str) -> float:
    return float(re.sub(r"[^\d.]", "", money))
