"""Track where the scripted user was unsure, and withdraw each doubt that the rest of the conversation settles."""

from dataclasses import dataclass, field
from typing import Literal

from stategrade.core.events import calls_in, messages_in
from stategrade.episode.journal import Journal
from stategrade.episode.stance import CLOSING, reports_done, stances_in
from stategrade.episode.wishes import telling_words

Kind = Literal["statement", "reading", "value", "matter", "language"]
_WORDING: dict[Kind, str] = {
    "statement": "could not tell whether the agent was waiting for an answer to",
    "reading": "may have misread",
    "value": "may not have given what was asked for in",
    "matter": "could not answer",
    "language": "reads only English, and did not understand",
}
_LONGEST_QUOTE = 120


@dataclass(frozen=True, slots=True)
class Doubt:
    kind: Kind
    about: str  # the agent's words

    def __str__(self) -> str:
        words = " ".join(self.about.split())
        quote = words if len(words) <= _LONGEST_QUOTE else f"{words[:_LONGEST_QUOTE]}..."
        return f'The scripted user {_WORDING[self.kind]} "{quote}"'


@dataclass(slots=True)
class Doubts:
    """The open doubts, which `journal.user_doubts` mirrors."""

    _open: dict[Doubt, int] = field(default_factory=dict)  # each with the number of events before it

    def add(self, journal: Journal, doubt: Doubt) -> None:
        self._open[doubt] = len(journal.events)
        self._publish(journal)

    def settle_by_answer(self, journal: Journal, message: str) -> None:
        """Take a clear exchange for a rewording of what was unclear. An open matter stays until it comes up again."""
        words = telling_words(message)
        self._open = {
            doubt: start
            for doubt, start in self._open.items()
            if doubt.kind == "matter" and not telling_words(doubt.about) & words
        }
        self._publish(journal)

    def settle_by_outcome(self, journal: Journal) -> None:
        """Withdraw the doubts that did not hold the agent up, judging by what it did and said afterwards."""
        self._open = {doubt: start for doubt, start in self._open.items() if not _went_on(journal, doubt, start)}
        self._publish(journal)

    def _publish(self, journal: Journal) -> None:
        journal.user_doubts[:] = map(str, self._open)


def _went_on(journal: Journal, doubt: Doubt, start: int) -> bool:
    later = journal.events[start:]
    last = next((message.text for message in reversed(messages_in(later)) if message.role == "agent"), "")
    stances = set(stances_in(last).values())
    if reports_done(last):
        return True
    if doubt.kind not in ("statement", "reading") or "lacking" in stances:
        return False
    has_acted = any(not (call.error or call.by_user) for call in calls_in(later))
    return has_acted or (doubt.kind == "statement" and bool(stances & CLOSING))
