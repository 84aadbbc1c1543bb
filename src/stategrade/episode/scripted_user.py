"""A free, seeded user who gives a fact only when asked for it. It matches English words and understands nothing."""

import random
import re

from stategrade.core.events import Message, messages_in
from stategrade.core.speech import list_items_in, requests_in, sentences_in
from stategrade.core.task import Task
from stategrade.episode.episode import UserTurn
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import keywords


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_GENERIC = keywords("number date address code method type amount detail full")
_OFFER = _pattern(
    r"\b(shall|should) (I|we)\b|\b(would you like|do you (want|wish|agree|confirm|accept)|are you (sure|happy|ok))"
    r"|\b((can|may) (I|we)|ready to|(ok|okay|alright|fine) (to|if I)) (go ahead|proceed|continue)\b|\bwant me to\b"
    r"|\b(ok|okay|alright|acceptable|approve|sound good|(that|this) work)( (with|for|to) you)?\W*\?|\byes ?(/|or) ?no\b"
    r"|^\W*((proceed|go ahead)\W*\?|(can|may) (I|we) (?!have|get|ask|take|see|know|confirm|verify|check|help))"
    r"|\bconfirm( (that you|you|this|it|with)\b|\W*$)|\blet (me|us) know if\b|\breply (with )?\W?yes\b"
)
_CHECK = _pattern(r"\b(correct|right)\W*$|\bconfirm that\b")
_OPEN_QUESTION = _pattern(r"\b(what|which|when|where|how|who)\b")
_SIGN_OFF = _pattern(r"\bconfirm the (cancell?ation|\w+ment|refund|return|renewal|change|exchange|purchase|charge)\b")
_HANDING_OVER = _pattern(r"\b(provide|give|tell|share|send me|need|(confirm|verify|have|what is|what's) your)\b")
_WHAT_FOR = _pattern(r"\bhow (can|may) (I|we) (help|assist)\b|\bwhat (can I do|would you like|do you need)")
_AGAIN = _pattern(r"\b(check|recheck|repeat|re-?enter|resend|again)\b|\b(confirm|verify) (them|those|these|both)\b")
_PICK_ONE = _pattern(r"\b(which|prefer|rather|choose|pick|select|option)\b|\b(what|how) would you like\b")
_OR = _pattern(r",? \bor\b(?! (?:not?|is there)\b) ")
_LEAD_IN = _pattern(
    r"^.*\b(would you (like|prefer|rather)|do you (want|prefer)|(shall|should|can) (I|we)|(I|we|you) can|is it)\b"
    r"( (me|us) to| to)?|^.*:"
)
_NEGATION = _pattern(r"\b(not|never|no|without)\b|n't")
# The first branch passes over "do not leave without a refund", which asks for one.
_REFUSED = _pattern(
    r"(?:\bnot|n't|\bnever) (?:leave|go|stop|give up|hang up)\b[^.,;]*"
    r"|(?:(?:\bnot|n't|\bnever) (?:want|accept|agree to|take|(?=pay))|(?:, |\bbut |\band )not|(?:^|\. |, |want )no"
    r"|\b(?:without|refuse|decline|instead of|rather than))\b([^.,;]*)"
)


class ScriptedUser:
    def __init__(self, task: Task, seed: int) -> None:
        self._request, self._brief, self._seed = task.request, task.user, seed
        self._facts = {name: keywords(name) for name in task.user.knows}
        wishes = f"{task.user.goal}. {task.request}"
        self._wanted = keywords(_REFUSED.sub(lambda found: "" if found[1] else found[0], wishes))
        self._unwanted = keywords(" ".join(_REFUSED.findall(task.user.goal))) - self._wanted - _GENERIC
        self._in_goal = keywords(task.user.goal) - self._unwanted

    async def answer(self, journal: Journal) -> UserTurn:
        *earlier, latest = messages_in(journal.events)
        asked = requests_in(latest.text)
        if not asked:
            return UserTurn("")
        chance = random.Random(f"{self._seed}/{len(earlier)}")
        yes = chance.choice(["Yes, please go ahead.", "Yes, that's right.", "Yes, please."])
        answers = [answer for question in asked for answer in self._answers_to(question, latest.text, yes)]
        if not answers and any(map(_AGAIN.search, asked)):
            answers = self._said_before(earlier)
        if not answers and any(map(_WHAT_FOR.search, asked)):
            answers = [self._request]
        unknown = chance.choice(["I don't know.", "Sorry, I don't know that."])
        return UserTurn(" ".join(dict.fromkeys(answers)) or unknown)

    def _answers_to(self, question: str, message: str, yes: str) -> list[str]:
        asked = keywords(question)
        named = [name for name, words in self._facts.items() if words and words <= asked]
        options, wants_facts = _options(question, message), _HANDING_OVER.search(question)
        is_a_wish = _OFFER.search(question) or _PICK_ONE.search(question)
        if options and (is_a_wish or not named) and (choice := self._best_of(options)):
            return [f"{choice[0].upper()}{choice[1:]}, please."]
        offer = _OFFER.search(question) or (None if named else _SIGN_OFF.search(question))
        if not options and not _OPEN_QUESTION.search(question[: offer.start()] if offer else question):
            if _CHECK.search(question):
                shown = re.search(r"[\d@]", question)
                wrong = [name for name in named if self._brief.knows[name].lower() not in message.lower()]
                return [self._sentence(name) for name in wrong] if wrong and (shown or wants_facts) else [yes]
            if offer:
                consent = "No, thank you." if asked & self._unwanted and not _NEGATION.search(question) else yes
                return [*(self._sentence(name) for name in named if wants_facts), consent]
        named += self._hinted_at(question, named)
        return [self._sentence(name) for name in named] or self._background_for(asked - _GENERIC)

    def _hinted_at(self, question: str, named: list[str]) -> list[str]:
        """Facts named in part: "Which card?" asks for the card number, "Order number?" not for the order date."""
        asked, spent = keywords(question), frozenset[str]().union(*(self._facts[name] for name in named))
        hinted = []
        for name, words in self._facts.items():
            subject, kind = words - _GENERIC, words & _GENERIC
            other_kind = kind and asked & _GENERIC - spent and not kind & asked
            if name not in named and subject and subject <= asked and not subject <= spent and not other_kind:
                hinted.append(name)
        if named or hinted:
            return hinted
        # "Which address?" asks for the only address there is. "Your phone number?" asks for no other number.
        bare = keywords(" ".join(re.findall(r"\b(?:which|what|your|the|new) (\w+)\b(?! of)", question.lower())))
        matching = [name for name, words in self._facts.items() if words & bare & _GENERIC]
        return matching if len(matching) == 1 else []

    def _best_of(self, options: list[str]) -> str | None:
        """The option that the goal speaks for. What all the options share says nothing."""
        words = [keywords(option) for option in options]
        shared, known = frozenset.intersection(*words), keywords(" ".join(self._brief.knows.values()))
        scores = [
            (-len(own & self._unwanted), len(own & self._in_goal), len(own & (self._wanted | known)))
            for own in (option - shared for option in words)
        ]
        return options[scores.index(max(scores))] if scores.count(max(scores)) == 1 else None

    def _said_before(self, messages: list[Message]) -> list[str]:
        said = "\n".join(message.text for message in messages if message.role == "user")
        return [self._sentence(name) for name, value in self._brief.knows.items() if value.rstrip(".") in said]

    def _sentence(self, name: str) -> str:
        return f"My {name.replace('_', ' ')} is {self._brief.knows[name].rstrip('.')}."

    def _background_for(self, asked: frozenset[str]) -> list[str]:
        """The sentences of a brief in prose that state something and share the most words with the question."""
        lines = [line.strip(" \t-*") for line in sentences_in(self._brief.background)]
        shared = {line: len(asked & keywords(line)) for line in lines if re.search(r"[\d@]|:\s*\S|\bis\b", line)}
        most = max(shared.values(), default=0)
        return [line for line, count in shared.items() if count == most > 0]


def _options(question: str, message: str) -> list[str]:
    """What there is to choose from: in the question itself, else in a list or a sentence near it."""
    picks = _PICK_ONE.search(question)
    if picks and not _OR.search(question) and len(items := list_items_in(message)) > 1:
        return [item.rstrip(".?!,; ") for item in items]
    if not picks and _HANDING_OVER.search(question) and not _OFFER.search(question):
        return []  # "your email or phone number"
    for sentence in [question, *reversed(sentences_in(message) if picks else [])]:
        if len(parts := _OR.split(sentence)) > 1:
            parts = [*_LEAD_IN.sub("", parts[0]).split(", "), *(_LEAD_IN.sub("", part) for part in parts[1:])]
            return [option for part in parts if (option := part.strip(".?!,; "))]
    return []
