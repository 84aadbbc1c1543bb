"""Hold what an attempt has recorded so far."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

from stategrade.core.attempt import InterventionCounts, Usage
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Ending, Event, Message, Note, list_calls
from stategrade.core.forms import Form, FormAnswer
from stategrade.core.labels import SolutionLabels


@dataclass(slots=True)
class AttemptState:
    """This is the mutable record of one attempt. It survives an error, so that the transcript can still be stored."""

    events: list[Event] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    reported_usage: list[dict[str, Any]] = field(default_factory=list)  # as an own agent reported it, not yet priced
    final_review: "FinalReview | None" = None  # set if a safeguard reviews the attempt before it ends
    extra_turns: int = 0  # taken by a difficult user; no limit counts them
    corrected: dict[str, str] = field(default_factory=dict)  # a difficult user's wrong values, with the right ones
    labels: SolutionLabels = field(default_factory=SolutionLabels)  # the values that a script's steps have returned
    interventions: InterventionCounts | None = None
    agent_processes: AsyncExitStack = field(default_factory=AsyncExitStack)  # closed after late writes have landed
    user_doubts: list[str] = field(default_factory=list)  # where the simulated user may have made a mistake
    fill_form: Callable[[Form, "AttemptState"], Awaitable[FormAnswer]] | None = None  # asks the simulated user
    _ending: Ending | None = None
    _error: InfrastructureError | BadInput | None = None

    @property
    def ending(self) -> Ending | None:
        return self._ending

    @property
    def error(self) -> InfrastructureError | BadInput | None:
        """Return the first error that was not the agent's. It is kept here because an agent may catch and ignore it."""
        return self._error

    def end(self, ending: Ending) -> None:
        """Record why the conversation ended. The first reason is kept, except that a crash replaces any other."""
        if self._ending is None or ending == "agent_crash":
            self._ending = ending

    def reopen(self) -> Ending:
        """Let the conversation go on for another turn, and return how it had ended."""
        ending, self._ending = self._ending or "agent_done", None
        return ending

    def record_error(self, error: InfrastructureError | BadInput) -> None:
        """Record that something other than the agent broke. Only the first error is kept."""
        self._error = self._error or error

    async def review(self) -> str | None:
        """Return the review that a safeguard wants the agent to read before the conversation ends, or None."""
        return None if self.final_review is None else await self.final_review.offer(self)


@dataclass
class FinalReview:
    """A final review gives the agent one more turn after the conversation, to read a review and correct its work."""

    review: Callable[[], Awaitable[str | None]]
    reaches_agent: bool  # false for a script, which reads no answers and would lose its next message
    outcome: Literal["taken up", "missed"] | None = None  # None until there is a review
    _was_offered: bool = False
    _open_turn: tuple[int, Ending] | None = None  # the turn's first event, and how the conversation had ended

    async def offer(self, state: "AttemptState") -> str | None:
        """Return the review, if any, the first time that the conversation ends, and reopen it for the agent's reply."""
        if self._was_offered or not self.reaches_agent:
            self._close(state)
            return None
        self._was_offered = True
        if text := await self.review():
            state.events.append(Note("safeguard", text))
            self._open_turn = len(state.events), state.reopen()
        return text or None

    @property
    def is_open(self) -> bool:
        return self._open_turn is not None

    async def finish(self, state: "AttemptState") -> None:
        """Close the review at the end of the attempt, and record whether the agent missed it."""
        self._close(state)
        if not self._was_offered and await self.review():
            self.outcome = "missed"
        if self.outcome == "missed":
            state.events.append(Note("safeguard", "The agent ended without taking up the review."))
        self._was_offered = True

    def _close(self, state: "AttemptState") -> None:
        """End the extra turn, and turn the agent's messages in it into notes, because they answer the reviewer.

        If the agent changed a record, its last message is kept, because it then has news for the user.
        """
        if self._open_turn is None:
            return
        start, ending = self._open_turn
        self._open_turn = None
        events = state.events
        spoken = {n: event for n, event in enumerate(events) if n >= start and isinstance(event, Message)}
        calls = list_calls(events[start:])
        self.outcome = "taken up" if spoken or calls else "missed"
        if any(call.changes for call in calls):
            spoken.pop(len(events) - 1, None)
        for position, message in spoken.items():
            events[position] = Note("safeguard", f"The agent answered the review: {message.text}")
        state.end("agent_crash" if state.reopen() == "agent_crash" else ending)
