"""What an attempt has recorded so far. It outlives a fault, so that an error keeps its transcript."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Interventions, Usage
from stategrade.core.errors import BadInput, Fault
from stategrade.core.events import Ending, Event
from stategrade.core.labels import Labels
from stategrade.episode.last_look import LastLook


@dataclass(slots=True)
class Journal:
    events: list[Event] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    reported_usage: list[dict[str, Any]] = field(default_factory=list)  # in an own agent's words, not yet priced
    last_look: LastLook | None = None  # where a safeguard reviews the attempt before it ends
    extra_turns: int = 0  # of a difficult user; no limit counts them
    corrected: dict[str, str] = field(default_factory=dict)  # what a difficult user got wrong, and the truth
    labels: Labels = field(default_factory=Labels)  # of a script's steps
    interventions: Interventions | None = None
    agent_processes: AsyncExitStack = field(default_factory=AsyncExitStack)  # ended once late writes have landed
    user_doubts: list[str] = field(default_factory=list)  # where the simulated user may have answered or left wrongly
    _ending: Ending | None = None
    _fault: Fault | BadInput | None = None

    @property
    def ending(self) -> Ending | None:
        return self._ending

    @property
    def fault(self) -> Fault | BadInput | None:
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

    def record_fault(self, fault: Fault | BadInput) -> None:
        """Record that something other than the agent broke. The first fault stands."""
        self._fault = self._fault or fault

    async def review(self) -> str | None:
        """The conversation has ended. Returns what a safeguard has to tell the agent first, if anything."""
        return None if self.last_look is None else await self.last_look.offer(self)
