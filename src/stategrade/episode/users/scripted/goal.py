"""Work out what a user's goal speaks for and against, as far as its words show. The goal itself is never said."""

import re
from collections.abc import Sequence
from functools import cached_property

from stategrade.core.sentences import sentences_in
from stategrade.core.task import Task
from stategrade.episode.users.hidden_goal import first_wish, is_conditional, is_tactic
from stategrade.episode.users.keywords import GENERIC, keywords, pattern

_REST_OF_A_LIST = r"(?:, [\w-]+(?: [\w-]+){0,2})+,? (?:n?or|and) (?!else)[^.,;]*|, n?or (?!else)[^.,;]*"
# The first branch passes over "do not leave without a refund", which asks for one.
_REFUSED = pattern(
    r"(?:\bnot|n't|\bnever) (?:leave|go|stop|give up|hang up)\b[^.,;]*"
    r"|(?:(?:\bnot|n't|\bnever) (?:want|accept|agree to|take|(?=pay))|(?:, |\bbut |\band )not|(?:^|\. |, |want )no"
    rf"|\b(?:without|refuse|decline|instead of|rather than))\b([^.,;]*(?:{_REST_OF_A_LIST})?)"
)
_SECOND_BEST = pattern(
    r"\b(if|unless|or else|otherwise|failing that|or accept|but|settle for)\b[^.]*|[^.,]*\b(once|after"
    r"|when) the agent\b[^.]*"
)
_LONGEST_ECHO = 1500  # characters at the end of a message
_WEAK = keywords("new one just as now today instead go ahead")
_GRAMMAR = keywords("was were did does has had this there they them who when where how why should been at confirm")
_NUMBER = r"\d(?:,?\d){0,30}(?:\.\d{1,30}+)?"
_MONEY = pattern(rf"[$€£] ?{_NUMBER}|{_NUMBER} ?(?:dollars|euros|pounds|usd|eur|gbp)\b")
_LIMIT = pattern(
    rf"\b(?:up to|at most|(?:no|not|never)(?: \w+)? (?:more than|over|above)|under|less than|(?:maximum|budget|limit)"
    rf"(?: of| is|:)) ({_MONEY.pattern})|({_MONEY.pattern}),? (?:at (?:the )?most|or less|max)"
)
_PAID = pattern(
    rf"\b(?:paid|were charged)(?: \w+)? (?:{_MONEY.pattern})|(?:{_MONEY.pattern})(?: that)? you(?: \w+)? paid\b"
)
_COST = pattern(r"\b(fees?|costs?|charge[ds]?|price[ds]?|pay|budget|spend|comes? to)\b")
# A goal may also state facts: "Yours works well", "this purchase, which you made yourself".
_STATEMENT = pattern(r"^(?:you|your|yours)\b.*|\b\w+, which you\b[^,.;]*")
_WISH = pattern(
    r"\b(want|wish|agree|accept|will|would|may|might|must|should|can|could|prefer|like|happy|willing|ready|goal|said"
    r"|need|hope|plan|intend|expect|ask|refuse|pay|leave|try\w*|secret\w*)\b|'(d|ll)\b|[$€£]"
)
_OWN_WORDS = [
    (pattern(r"^(\w+), which\b"), r"It is the \1 that"),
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
    def first_wish(self) -> str:
        """Return the start of the goal, up to its first condition or fallback."""
        return first_wish(self._task.user.goal)

    def choice_among(self, options: Sequence[str], preference: str = "") -> str | None:
        """The option that the goal, or a preference, speaks for in every word while it says nothing of the others."""
        wanted = keywords(_without_refusals(preference)) if preference else self._first_choice
        touched = {option: own for option, own in _own_words(options).items() if own & wanted}
        return next((option for option, own in touched.items() if len(touched) == 1 and own <= wanted), None)

    def ruled_out(self, options: Sequence[str]) -> list[str]:
        return [option for option, own in _own_words(options).items() if own and own <= self.unwanted]

    def bear_on(self, question: str) -> bool:
        return bool(telling_words(question) & keywords(f"{self._goal} {self._task.request}"))

    def allow(self, offer: str) -> bool:
        """Tell whether the goal or the request speaks of what is offered."""
        return bool(telling_words(offer) & keywords(_without_refusals(f"{self._goal}. {self._task.request}")))

    def strange_in(self, words: frozenset[str]) -> frozenset[str]:
        """Return those of `words` that neither the goal nor the request has."""
        return words - keywords(f"{self._goal} {self._task.request}")

    def echoed(self, message: str) -> list[str]:
        """Return the agent's own words that the goal speaks for and the request does not hold."""
        plain = " ".join(line for line in sentences_in(self._goal) if not is_tactic(line))
        wanted = (self._first_choice & keywords(f"{self.first_wish} {plain}")) - keywords(self._task.request)
        words = dict.fromkeys(re.findall(r"[^\W_]+", message[-_LONGEST_ECHO:]))
        return [word for word in words if telling_words(word) & wanted]

    def recalled(self, words: frozenset[str]) -> list[str]:
        """Return what the goal states as a fact, and not as a wish, with any of `words`."""
        lines = (line for line in sentences_in(self._task.user.goal) if not is_conditional(line))
        facts = [found[0].rstrip(".") for line in lines if (found := _STATEMENT.search(line))]
        return [f"{_in_own_words(fact)}." for fact in facts if words & keywords(fact) and not _WISH.search(fact)]

    def objection_to_price(self, messages: Sequence[str]) -> tuple[str, bool] | None:
        """Return the condition to state if the latest price may be over the user's limit, and whether it surely is.

        A limit that only the goal holds is secret, so the condition then names the agent's price in its place.
        """
        brief = self._task.user
        open_lines = [*(f"{name}: {value}" for name, value in brief.knows.items()), *sentences_in(self._task.request)]
        limits = (
            (line, _LIMIT.search(line)) for line in [*open_lines, *sentences_in(brief.goal)] if _COST.search(line)
        )
        line, limit = next(((line, found[1] or found[2]) for line, found in limits if found), ("", ""))
        priced = next((text for text in reversed(messages) if _MONEY.search(text) and _COST.search(text)), None)
        if not limit or priced is None:
            return None
        prices = _MONEY.findall(_PAID.sub("", _LIMIT.sub("", priced)))
        if not (over := [price for price in prices if _amount(price) > _amount(limit)]):
            return None
        fine = [price for price in prices if price not in over]
        if line in open_lines:
            return f"I will pay {limit} at most. If it costs no more, go ahead.", not fine
        accepted = f" If it costs {max(fine, key=_amount)}, go ahead." if fine else ""
        return f"I will not pay {min(over, key=_amount)}.{accepted}", not fine


def telling_words(text: str) -> frozenset[str]:
    """Those that say what a question is about."""
    return keywords(text) - GENERIC - _WEAK - _GRAMMAR


def _without_refusals(text: str) -> str:
    return _REFUSED.sub(lambda found: "" if found[1] else found[0], text)


def _own_words(options: Sequence[str]) -> dict[str, frozenset[str]]:
    """What all the options share says nothing."""
    shared = frozenset.intersection(*map(keywords, options))
    own = {option: keywords(option) - shared for option in options}
    return {option: words - _WEAK or words & keywords("today") for option, words in own.items()}


def _in_own_words(sentence: str) -> str:
    for second_person, first_person in _OWN_WORDS:
        sentence = second_person.sub(first_person, sentence)
    return sentence[0].upper() + sentence[1:]


def _amount(money: str) -> float:
    return float(re.sub(r"[^\d.]", "", money))
