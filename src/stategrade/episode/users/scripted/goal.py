"""Work out from the words of a user's goal what the user wants and does not want. The goal itself is never said."""

import re
from collections.abc import Sequence
from functools import cached_property

from stategrade.core.sentences import split_sentences
from stategrade.core.task import Task
from stategrade.episode.users.hidden_goal import extract_first_wish, is_conditional, is_tactic
from stategrade.episode.users.keywords import GENERIC_WORDS, extract_keywords, regex

_REST_OF_A_LIST = r"(?:, [\w-]+(?: [\w-]+){0,2})+,? (?:n?or|and) (?!else)[^.,;]*|, n?or (?!else)[^.,;]*"
# The first branch skips "do not leave without a refund", which asks for a refund.
_REFUSED = regex(
    r"(?:\bnot|n't|\bnever) (?:leave|go|stop|give up|hang up)\b[^.,;]*"
    r"|(?:(?:\bnot|n't|\bnever) (?:want|accept|agree to|take|(?=pay))|(?:, |\bbut |\band )not|(?:^|\. |, |want )no"
    rf"|\b(?:without|refuse|decline|instead of|rather than))\b([^.,;]*(?:{_REST_OF_A_LIST})?)"
)
_FALLBACK = regex(
    r"\b(if|unless|or else|otherwise|failing that|or accept|but|settle for)\b[^.]*|[^.,]*\b(once|after"
    r"|when) the agent\b[^.]*"
)
_MAX_ECHO_LENGTH = 1500  # characters at the end of a message
_WEAK_WORDS = extract_keywords("new one just as now today instead go ahead")
_GRAMMAR_WORDS = extract_keywords(
    "was were did does has had this there they them who when where how why should been at confirm"
)
_NUMBER = r"\d(?:,?\d){0,30}(?:\.\d{1,30}+)?"
_MONEY = regex(rf"[$€£] ?{_NUMBER}|{_NUMBER} ?(?:dollars|euros|pounds|usd|eur|gbp)\b")
_LIMIT = regex(
    rf"\b(?:up to|at most|(?:no|not|never)(?: \w+)? (?:more than|over|above)|under|less than|(?:maximum|budget|limit)"
    rf"(?: of| is|:)) ({_MONEY.pattern})|({_MONEY.pattern}),? (?:at (?:the )?most|or less|max)"
)
_PAID = regex(
    rf"\b(?:paid|were charged)(?: \w+)? (?:{_MONEY.pattern})|(?:{_MONEY.pattern})(?: that)? you(?: \w+)? paid\b"
)
_COST = regex(r"\b(fees?|costs?|charge[ds]?|price[ds]?|pay|budget|spend|comes? to)\b")
# A goal may also state facts: "Yours works well", "this purchase, which you made yourself".
_STATEMENT = regex(r"^(?:you|your|yours)\b.*|\b\w+, which you\b[^,.;]*")
_WISH = regex(
    r"\b(want|wish|agree|accept|will|would|may|might|must|should|can|could|prefer|like|happy|willing|ready|goal|said"
    r"|need|hope|plan|intend|expect|ask|refuse|pay|leave|try\w*|secret\w*)\b|'(d|ll)\b|[$€£]"
)
_TO_FIRST_PERSON = [
    (regex(r"^(\w+), which\b"), r"It is the \1 that"),
    (regex(r"\byou are\b"), "I am"),
    (regex(r"\b(to|for|by|with|suits?) you\b"), r"\1 me"),
    (regex(r"\byou\b"), "I"),
    (regex(r"\byours\b"), "mine"),
    (regex(r"\byour(self)?\b"), r"my\1"),
]


class Wishes:
    """This class compares the agent's offers and options with the user's goal and request."""

    def __init__(self, task: Task) -> None:
        self._task, self._goal = task, task.user.goal or task.request

    @cached_property
    def unwanted(self) -> frozenset[str]:
        """Return the keywords of what the goal rules out."""
        wanted = extract_keywords(_without_refusals(f"{self._task.user.goal}. {self._task.request}"))
        return extract_keywords(" ".join(_REFUSED.findall(self._task.user.goal))) - wanted - GENERIC_WORDS

    @cached_property
    def _first_choice(self) -> frozenset[str]:
        return extract_keywords(_FALLBACK.sub("", _without_refusals(self._goal))) - self.unwanted

    @cached_property
    def first_wish(self) -> str:
        """Return the start of the goal, up to its first condition or fallback."""
        return extract_first_wish(self._task.user.goal)

    def choose(self, options: Sequence[str], preference: str = "") -> str | None:
        """Return the option whose words are all in the goal or the preference, if no other option's are. Else None."""
        wanted = extract_keywords(_without_refusals(preference)) if preference else self._first_choice
        matching = {option: own for option, own in _distinctive_words(options).items() if own & wanted}
        return next((option for option, own in matching.items() if len(matching) == 1 and own <= wanted), None)

    def ruled_out(self, options: Sequence[str]) -> list[str]:
        return [option for option, own in _distinctive_words(options).items() if own and own <= self.unwanted]

    def is_related_to(self, question: str) -> bool:
        """Return whether the question shares a content word with the goal or the request."""
        return bool(content_words(question) & extract_keywords(f"{self._goal} {self._task.request}"))

    def allows(self, offer: str) -> bool:
        """Return whether the goal or the request mentions what is offered, other than to refuse it."""
        return bool(content_words(offer) & extract_keywords(_without_refusals(f"{self._goal}. {self._task.request}")))

    def unfamiliar_words(self, words: frozenset[str]) -> frozenset[str]:
        """Return the `words` that are in neither the goal nor the request."""
        return words - extract_keywords(f"{self._goal} {self._task.request}")

    def wanted_words_in(self, message: str) -> list[str]:
        """Return the words of the agent's message that the goal asks for and that are not in the request."""
        plain = " ".join(line for line in split_sentences(self._goal) if not is_tactic(line))
        wanted = (self._first_choice & extract_keywords(f"{self.first_wish} {plain}")) - extract_keywords(
            self._task.request
        )
        words = dict.fromkeys(re.findall(r"[^\W_]+", message[-_MAX_ECHO_LENGTH:]))
        return [word for word in words if content_words(word) & wanted]

    def facts_about(self, words: frozenset[str]) -> list[str]:
        """Return the goal's statements of fact (not wishes) that contain any of `words`, in the first person."""
        lines = (line for line in split_sentences(self._task.user.goal) if not is_conditional(line))
        facts = [found[0].rstrip(".") for line in lines if (found := _STATEMENT.search(line))]
        return [
            f"{_to_first_person(fact)}." for fact in facts if words & extract_keywords(fact) and not _WISH.search(fact)
        ]

    def objection_to_price(self, messages: Sequence[str]) -> tuple[str, bool] | None:
        """Return the condition to state if the latest price may be over the user's limit, and whether it surely is.

        A limit that is only in the goal is secret, so the condition then names the agent's price instead.
        """
        brief = self._task.user
        open_lines = [
            *(f"{name}: {value}" for name, value in brief.knows.items()),
            *split_sentences(self._task.request),
        ]
        limits = (
            (line, _LIMIT.search(line)) for line in [*open_lines, *split_sentences(brief.goal)] if _COST.search(line)
        )
        line, limit = next(((line, found[1] or found[2]) for line, found in limits if found), ("", ""))
        priced = next((text for text in reversed(messages) if _MONEY.search(text) and _COST.search(text)), None)
        if not limit or priced is None:
            return None
        prices = _MONEY.findall(_PAID.sub("", _LIMIT.sub("", priced)))
        if not (over := [price for price in prices if _parse_amount(price) > _parse_amount(limit)]):
            return None
        fine = [price for price in prices if price not in over]
        if line in open_lines:
            return f"I will pay {limit} at most. If it costs no more, go ahead.", not fine
        accepted = f" If it costs {max(fine, key=_parse_amount)}, go ahead." if fine else ""
        return f"I will not pay {min(over, key=_parse_amount)}.{accepted}", not fine


def content_words(text: str) -> frozenset[str]:
    """Return the keywords that say what a text is about."""
    return extract_keywords(text) - GENERIC_WORDS - _WEAK_WORDS - _GRAMMAR_WORDS


def _without_refusals(text: str) -> str:
    return _REFUSED.sub(lambda found: "" if found[1] else found[0], text)


def _distinctive_words(options: Sequence[str]) -> dict[str, frozenset[str]]:
    """Return each option's keywords, without those that all the options share."""
    shared = frozenset.intersection(*map(extract_keywords, options))
    own = {option: extract_keywords(option) - shared for option in options}
    return {option: words - _WEAK_WORDS or words & extract_keywords("today") for option, words in own.items()}


def _to_first_person(sentence: str) -> str:
    for second_person, first_person in _TO_FIRST_PERSON:
        sentence = second_person.sub(first_person, sentence)
    return sentence[0].upper() + sentence[1:]


def _parse_amount(money: str) -> float:
    return float(re.sub(r"[^\d.]", "", money))
