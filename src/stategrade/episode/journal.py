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
    ending: Ending | None = None
    fault: Fault | BadInput | None = None  # kept here, because an agent may catch it and go on
    last_look: LastLook | None = None  # where a safeguard reviews the attempt before it ends
    extra_turns: int = 0  # of a difficult user; no limit counts them
    corrected: dict[str, str] = field(default_factory=dict)  # what a difficult user got wrong, and the truth
    labels: Labels = field(default_factory=Labels)  # of a script's steps
    interventions: Interventions | None = None
    agent_processes: AsyncExitStack = field(default_factory=AsyncExitStack)  # ended once late writes have landed

    def end(self, ending: Ending) -> None:
        """The first reason stands."""
        self.ending = self.ending or ending

    async def review(self) -> str | None:
        """The conversation has ended. Returns what a safeguard has to tell the agent first, if anything."""
        return None if self.last_look is None else await self.last_look.offer(self)
