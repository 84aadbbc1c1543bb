"""Count a conversation's steps and tool errors as τ²-bench's orchestrator does."""

from collections.abc import Sequence
from dataclasses import dataclass

from stategrade.core.events import Call, Event, Message

_OWN_ERROR = "Error: "  # how an environment's errors start. Those of a fault or a safeguard do not count


@dataclass(frozen=True, slots=True)
class StepLimit:
    """A step is one message, one reply with calls, or the results of one reply's calls."""

    max_steps: int
    max_errors: int

    def __call__(self, events: Sequence[Event], extra_turns: int) -> bool:
        steps, errors, follows_agent_text = -2 * extra_turns, 0, False
        for event in events:
            if isinstance(event, Message):
                steps, follows_agent_text = steps + 1, event.role == "agent"
            elif isinstance(event, Call):
                if not event.joined:
                    steps += 1 if follows_agent_text and not event.by_user else 2
                errors += event.error and event.result.startswith(_OWN_ERROR)
                follows_agent_text = False
        return steps >= self.max_steps or errors >= self.max_errors
