"""Track where the scripted user was unsure, and drop each doubt that the rest of the conversation resolves.

If an attempt fails while a doubt is open, the user may have caused the failure. The attempt is then an error.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from stategrade.core.events import find_last_reply, list_calls, list_messages
from stategrade.core.sentences import find_possible_requests
from stategrade.episode.state import AttemptState
from stategrade.episode.users.keywords import extract_keywords, regex
from stategrade.episode.users.scripted.goal import Wishes, content_words
from stategrade.episode.users.scripted.stance import classify_sentences, may_ask, reports_done

DoubtKind = Literal["statement", "reading", "value", "matter", "language"]
_WORDING: dict[DoubtKind, str] = {
    "statement": "could not tell whether the agent was waiting for an answer to",
    "reading": "may have misread",
    "value": "may not have given what was asked for in",
    "matter": "could not answer",
    "language": "reads only English, and did not understand",
}
_MAX_QUOTE_LENGTH = 120
_PLEASE = regex(r"\b(please|kindly)\b")  # "Please keep the receipt" is not a need
_BARE_CLAIM = extract_keywords(
    "all done set sorted complete finished processed taken care everything been through went"
)


@dataclass(frozen=True, slots=True)
class Doubt:
    """A doubt records words of the agent that the scripted user may have answered wrongly."""

    kind: DoubtKind
    about: str  # the agent's words
    is_answered: bool = field(default=False, compare=False)  # the user gave consent and every likely fact
    is_for_consent: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        words = " ".join(self.about.split())
        quote = words if len(words) <= _MAX_QUOTE_LENGTH else f"{words[:_MAX_QUOTE_LENGTH]}..."
        return f'it {_WORDING[self.kind]} "{quote}"'


@dataclass(slots=True)
class Doubts:
    """This class holds the open doubts, and copies them to `state.user_doubts` after each change."""

    _wishes: Wishes
    _open: dict[Doubt, int] = field(default_factory=dict)  # each with the number of events before it

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, state: AttemptState, doubts: Iterable[Doubt]) -> None:
        self._open |= dict.fromkeys(doubts, len(state.events))
        self._publish(state)

    def resolve_by_answer(self, state: AttemptState, message: str, *, has_untold_facts: bool) -> None:
        """Drop the doubts that a clear question replaces, since it probably rewords the unclear one.

        Two kinds stay until their subject comes up again: a question that the user could not answer, and, while the
        user has untold facts, any doubt that is not about consent.
        """
        words = content_words(message)
        self._open = {
            doubt: start
            for doubt, start in self._open.items()
            if (doubt.kind == "matter" or (has_untold_facts and not doubt.is_for_consent))
            and not content_words(doubt.about) & words
        }
        self._publish(state)

    def withdraw(self, state: AttemptState, about: str) -> bool:
        """Drop the doubts about these words, and return whether there were any."""
        before, self._open = self._open, {doubt: start for doubt, start in self._open.items() if doubt.about != about}
        self._publish(state)
        return before != self._open

    def resolve_by_outcome(self, state: AttemptState) -> None:
        """Drop the doubts that did not block the agent, judging by what it did and said afterwards."""
        self._open = {
            doubt: start for doubt, start in self._open.items() if not _agent_went_on(state, doubt, start, self._wishes)
        }
        self._publish(state)

    def _publish(self, state: AttemptState) -> None:
        state.user_doubts[:] = map(str, self._open)


def _agent_went_on(state: AttemptState, doubt: Doubt, start: int, wishes: Wishes) -> bool:
    """Return whether the events from position `start` on show that the doubt did not block the agent."""
    later = state.events[start:]
    replies = [message.text for message in list_messages(later) if message.role == "agent"]
    # Skip goodbyes. The last message with content may be the doubted message itself.
    since = [find_last_reply(state.events[:start]), *replies] if replies else []
    last = next((text for text in reversed(since) if set(classify_sentences(text).values()) - {"pleasantry"}), "")
    stances = set(classify_sentences(last).values())
    calls = [call for call in list_calls(later) if not (call.error or call.by_user)]
    if reports_done(last) and claims_request_done(last, wishes) and not find_possible_requests(_PLEASE.sub("", last)):
        # The agent may have done only the part that needed no answer. If it changed nothing, its claim is false.
        return doubt.kind != "matter" or not any(call.changes for call in calls)
    if not doubt.is_answered or doubt.kind not in ("statement", "reading") or "lacking" in stances:
        return False
    # The user asked whether the agent was waiting. It said something else, and again asked nothing.
    is_final = last not in ("", doubt.about) and not may_ask(last)
    has_acted = any(call.changes for call in calls) or (bool(calls) and is_final)
    return has_acted or (doubt.kind == "statement" and is_final)


def claims_request_done(message: str, wishes: Wishes) -> bool:
    """Return whether the agent claims to have done what was asked. "I have made a note" does not count."""
    claims = [text for text, stance in classify_sentences(message).items() if stance == "done"]
    return any(wishes.is_related_to(text) or content_words(text) <= _BARE_CLAIM for text in claims)
