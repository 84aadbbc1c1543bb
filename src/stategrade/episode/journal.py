"""What an attempt has recorded so far. It outlives a fault, so that an error keeps its transcript."""

from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Usage
from stategrade.core.errors import BadInput, Fault
from stategrade.core.events import Ending, Event


@dataclass(slots=True)
class Journal:
    events: list[Event] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    reported_usage: list[dict[str, Any]] = field(default_factory=list)  # in an own agent's words, not yet priced
    ending: Ending | None = None
    fault: Fault | BadInput | None = None  # kept here, because an agent may catch it and go on

    def end(self, ending: Ending) -> None:
        """The first reason stands."""
        self.ending = self.ending or ending
