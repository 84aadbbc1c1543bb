"""What an attempt has recorded so far. It outlives a fault, so that an error keeps its transcript."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from stategrade.core.attempt import InterventionCounts, Usage
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Ending, Event, Message, Note, calls_in
from stategrade.core.labels import Labels


@dataclass(slots=True)
class AttemptState:
    events: list[Event] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    reported_usage: list[dict[str, Any]] = field(default_factory=list)  # in an own agent's words, not yet priced
    final_review: "FinalReview | None" = None  # where a safeguard reviews the attempt before it ends
    extra_turns: int = 0  # of a difficult user; no limit counts them
    corrected: dict[str, str] = field(default_factory=dict)  # what a difficult user got wrong, and the truth
    labels: Labels = field(default_factory=Labels)  # of a script's steps
    interventions: InterventionCounts | None = None
    agent_processes: AsyncExitStack = field(default_factory=AsyncExitStack)  # ended once late writes have landed
    user_doubts: list[str] = field(default_factory=list)  # where the simulated user may have answered or left wrongly
    _ending: Ending | None = None
    _fault: InfrastructureError | BadInput | None = None

    @property
    def ending(self) -> Ending | None:
        return self._ending

    @property
    def fault(self) -> InfrastructureError | BadInput | None:
        """What broke first. It is kept here because an agent may catch the exception and go on."""
        return self._fault

    def end(self, ending: Ending) -> None:
        """Record why the conversation ended. The first reason stands, except that a crash replaces any other."""
        if self._ending is None or ending == "agent_crash":
            self._ending = ending

    def reopen(self) -> Ending:
        """Let the conversation go on for another turn, and return how it had ended."""
        ending, self._ending = self._ending or "agent_done", None
        return ending

    def record_fault(self, fault: InfrastructureError | BadInput) -> None:
        """Record that something other than the agent broke. The first fault stands."""
        self._fault = self._fault or fault

    async def review(self) -> str | None:
        """The conversation has ended. Returns what a safeguard has to tell the agent first, if anything."""
        return None if self.final_review is None else await self.final_review.offer(self)


# MERGED: One more turn for the agent, after its conversation has ended, in which to read a review and mend its work.
@dataclass
class FinalReview:
    review: Callable[[], Awaitable[str | None]]
    reaches_the_agent: bool  # a script reads no answer, and would lose its next words to one
    outcome: Literal["taken up", "missed"] | None = None  # None while there has been no review
    _is_spent: bool = False
    _open: tuple[int, Ending] | None = None  # where the turn began, and how the conversation had ended

    async def offer(self, state: "AttemptState") -> str | None:
        """Each time that the conversation ends. With a text for the agent, the end waits for its next reply."""
        if self._is_spent or not self.reaches_the_agent:
            self._close(state)
            return None
        self._is_spent = True
        if text := await self.review():
            state.events.append(Note("safeguard", text))
            self._open = len(state.events), state.reopen()
        return text or None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    async def settle(self, state: "AttemptState") -> None:
        """The attempt is over."""
        self._close(state)
        if not self._is_spent and await self.review():
            self.outcome = "missed"
        if self.outcome == "missed":
            state.events.append(Note("safeguard", "The agent ended without taking up the review."))
        self._is_spent = True

    def _close(self, state: "AttemptState") -> None:
        """What the agent says here is for the reviewer. Only after a mend has it anything new to tell the user."""
        if self._open is None:
            return
        (start, ending), self._open, events = self._open, None, state.events
        spoken = {n: event for n, event in enumerate(events) if n >= start and isinstance(event, Message)}
        calls = calls_in(events[start:])
        self.outcome = "taken up" if spoken or calls else "missed"
        if any(call.changes for call in calls):
            spoken.pop(len(events) - 1, None)
        for position, message in spoken.items():
            events[position] = Note("safeguard", f"The agent answered the review: {message.text}")
        state.end("agent_crash" if state.reopen() == "agent_crash" else ending)
