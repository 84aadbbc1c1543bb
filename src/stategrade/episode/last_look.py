"""One more turn for the agent, after its conversation has ended, in which to read a review and mend its work."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from stategrade.core.events import Ending, Message, Note, calls_in

if TYPE_CHECKING:
    from stategrade.episode.journal import Journal


@dataclass
class LastLook:
    review: Callable[[], Awaitable[str | None]]
    reaches_the_agent: bool  # a script reads no answer, and would lose its next words to one
    outcome: Literal["taken up", "missed"] | None = None  # None while there has been no review
    _is_spent: bool = False
    _open: tuple[int, Ending] | None = None  # where the turn began, and how the conversation had ended

    async def offer(self, journal: "Journal") -> str | None:
        """Each time that the conversation ends. With a text for the agent, the end waits for its next reply."""
        if self._is_spent or not self.reaches_the_agent:
            self._close(journal)
            return None
        self._is_spent = True
        if text := await self.review():
            journal.events.append(Note("safeguard", text))
            self._open = len(journal.events), journal.reopen()
        return text or None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    async def settle(self, journal: "Journal") -> None:
        """The attempt is over."""
        self._close(journal)
        if not self._is_spent and await self.review():
            self.outcome = "missed"
        if self.outcome == "missed":
            journal.events.append(Note("safeguard", "The agent ended without taking up the review."))
        self._is_spent = True

    def _close(self, journal: "Journal") -> None:
        """What the agent says here is for the reviewer. Only after a mend has it anything new to tell the user."""
        if self._open is None:
            return
        (start, ending), self._open, events = self._open, None, journal.events
        spoken = {n: event for n, event in enumerate(events) if n >= start and isinstance(event, Message)}
        calls = calls_in(events[start:])
        self.outcome = "taken up" if spoken or calls else "missed"
        if any(call.changes for call in calls):
            spoken.pop(len(events) - 1, None)
        for position, message in spoken.items():
            events[position] = Note("safeguard", f"The agent answered the review: {message.text}")
        journal.end("agent_crash" if journal.reopen() == "agent_crash" else ending)
