"""What happens in an attempt, in order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from stategrade.core.changes import Change

DONE = "<DONE>"  # an agent's message that ends with this ends the conversation
NO_SUCH_TOOL = "There is no tool named"  # how the result of a call to an unknown tool starts

Ending = Literal[
    "agent_done",
    "user_done",
    "end_turn_tool",
    "reply_limit",
    "turn_limit",
    "context_overflow",
    "empty_reply",
    "agent_crash",
    "system_error",
]
CUT_SHORT: frozenset[Ending] = frozenset(
    {"reply_limit", "turn_limit", "context_overflow", "empty_reply", "agent_crash", "system_error"}
)


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "agent"]
    text: str
    type: Literal["message"] = "message"
    direct: bool = False  # made from a tool's result, and shown to the user in the agent's name


@dataclass(frozen=True, slots=True)
class Sent:
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a tool, with the result that its caller was given and what was really changed."""

    tool: str
    arguments: dict[str, Any]
    result: str
    error: bool = False
    changes: list[Change] | None = None  # None where the sandbox was not asked
    type: Literal["call"] = "call"
    reached: list[Sent] | None = None  # the backend, where a fault or a safeguard made that other than this call, once
    by_user: bool = False  # of one of the user's own tools, which the agent does not see
    joined: bool = False  # it was asked for in the same reply as the call before
    unrun: list[Sent] | None = None  # the other calls of its reply, where this one ended the conversation

    @property
    def as_run(self) -> list[Sent]:
        return [Sent(self.tool, self.arguments)] if self.reached is None else self.reached


@dataclass(frozen=True, slots=True)
class Note:
    """Kept for whoever reads the transcript. Neither the user nor the judge sees it."""

    kind: Literal[
        "reasoning",
        "repair",
        "warning",
        "user_retry",
        "user_doubt",
        "stderr",
        "fault",
        "safeguard",
        "persona",
        "history",
    ]
    text: str
    type: Literal["note"] = "note"


Event = Message | Call | Note


def calls_in(events: Iterable[Event]) -> list[Call]:
    return [event for event in events if isinstance(event, Call)]


def messages_in(events: Iterable[Event]) -> list[Message]:
    return [event for event in events if isinstance(event, Message)]


def user_doubts_in(events: Iterable[Event]) -> list[str]:
    return [event.text for event in events if isinstance(event, Note) and event.kind == "user_doubt"]


def last_reply(events: Iterable[Event]) -> str:
    return next((m.text for m in reversed(messages_in(events)) if m.role == "agent" and not m.direct), "")


def dialogue(events: Iterable[Event]) -> str:
    """What the user and the agent said to each other, and nothing else."""
    spoken = ((message.role, without_done(message.text)) for message in messages_in(events))
    return "\n\n".join(f"{role.capitalize()}: {text}" for role, text in spoken if text)


def without_done(text: str) -> str:
    return text.strip().removesuffix(DONE).strip()
