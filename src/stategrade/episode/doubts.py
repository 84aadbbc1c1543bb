"""Track where the scripted user was unsure, and withdraw each doubt that the rest of the conversation settles."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stategrade.core.events import calls_in, last_reply, messages_in
from stategrade.core.speech import needs_in
from stategrade.episode.journal import Journal
from stategrade.episode.keywords import keywords, pattern
from stategrade.episode.stance import may_ask, reports_done, stances_in
from stategrade.episode.wishes import Wishes, telling_words

Kind = Literal["statement", "reading", "value", "matter", "language"]
_WORDING: dict[Kind, str] = {
    "statement": "could not tell whether the agent was waiting for an answer to",
    "reading": "may have misread",
    "value": "may not have given what was asked for in",
    "matter": "could not answer",
    "language": "reads only English, and did not understand",
}
_LONGEST_QUOTE = 120
_PLEASE = pattern(r"\b(please|kindly)\b")  # "Please keep the receipt" names no need
_BARE_CLAIM = keywords("all done set sorted complete finished processed taken care everything been through went")


@dataclass(frozen=True, slots=True)
class Doubt:
    kind: Kind
    about: str  # the agent's words
    is_met: bool = field(default=False, compare=False)  # the answer had consent, and every fact that may be meant
    is_for_consent: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        words = " ".join(self.about.split())
        quote = words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE]}..."
        return f'it {_WORDING[self.kind]} "{quote}"'


@dataclass(slots=True)
class Doubts:
    """The open doubts, which `journal.user_doubts` mirrors."""

    _wishes: Wishes
    _open: dict[Doubt, int] = field(default_factory=dict)  # each with the number of events before it

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, journal: Journal, doubts: Iterable[Doubt]) -> None:
        self._open |= dict.fromkeys(doubts, len(journal.events))
        self._publish(journal)

    def settle_by_answer(self, journal: Journal, message: str, *, holds_facts: bool) -> None:
        """Take a clear exchange for a rewording of what was unclear.

        An open matter stays until it comes up again, and a question for a value while the user holds an untold fact.
        """
        words = telling_words(message)
        self._open = {
            doubt: start
            for doubt, start in self._open.items()
            if (doubt.kind == "matter" or (holds_facts and not doubt.is_for_consent))
            and not telling_words(doubt.about) & words
        }
        self._publish(journal)

    def withdraw(self, journal: Journal, about: str) -> bool:
        """Drop the doubts about these words, and tell whether there were any."""
        before, self._open = self._open, {doubt: start for doubt, start in self._open.items() if doubt.about != about}
        self._publish(journal)
        return before != self._open

    def settle_by_outcome(self, journal: Journal) -> None:
        """Withdraw the doubts that did not hold the agent up, judging by what it did and said afterwards."""
        self._open = {
            doubt: start for doubt, start in self._open.items() if not _went_on(journal, doubt, start, self._wishes)
        }
        self._publish(journal)

    def _publish(self, journal: Journal) -> None:
        journal.user_doubts[:] = map(str, self._open)


def _went_on(journal: Journal, doubt: Doubt, start: int, wishes: Wishes) -> bool:
    later = journal.events[start:]
    replies = [message.text for message in messages_in(later) if message.role == "agent"]
    # A goodbye adds nothing to what came before it, which may be the doubted message itself.
    since = [last_reply(journal.events[:start]), *replies] if replies else []
    last = next((text for text in reversed(since) if set(stances_in(text).values()) - {"pleasantry"}), "")
    stances = set(stances_in(last).values())
    calls = [call for call in calls_in(later) if not (call.error or call.by_user)]
    if reports_done(last) and claims_the_work(last, wishes) and not needs_in(_PLEASE.sub("", last)):
        # An agent may have done as much as it could without the answer. If it changed nothing, its claim is false.
        return doubt.kind != "matter" or not any(call.changes for call in calls)
    if not doubt.is_met or doubt.kind not in ("statement", "reading") or "lacking" in stances:
        return False
    # Asked whether it was waiting, the agent said something else, and again asked nothing.
    is_final = last not in ("", doubt.about) and not may_ask(last)
    has_acted = any(call.changes for call in calls) or (bool(calls) and is_final)
    return has_acted or (doubt.kind == "statement" and is_final)


def claims_the_work(message: str, wishes: Wishes) -> bool:
    """Tell a claim to have done what was asked from a polite closing, such as "I have made a note of it"."""
    claims = [text for text, stance in stances_in(message).items() if stance == "done"]
    return any(wishes.bear_on(text) or telling_words(text) <= _BARE_CLAIM for text in claims)
