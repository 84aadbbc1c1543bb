"""Define the events of an attempt: messages, tool calls and notes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from stategrade.core.changes import Change
from stategrade.core.forms import FormAnswer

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
# The endings that neither the agent nor the user chose.
FORCED_ENDINGS: frozenset[Ending] = frozenset(
    {"reply_limit", "turn_limit", "context_overflow", "empty_reply", "agent_crash", "system_error"}
)


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["user", "agent"]
    text: str
    type: Literal["message"] = "message"
    direct: bool = False  # made from a tool's result, and shown to the user in the agent's name


Writes = Literal["never", "later"]  # as with HTTP's GET, and with its status 202


@dataclass(frozen=True, slots=True)
class SentCall:
    """A tool call as it was sent, without its result."""

    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Call:
    """One tool call, with the result that the caller received and the changes that it really made."""

    tool: str
    arguments: dict[str, Any]
    result: str
    error: bool = False
    changes: list[Change] | None = None  # None if the sandbox was not asked for them
    type: Literal["call"] = "call"
    # The calls that reached the backend, if a fault or a safeguard dropped, changed or repeated this call.
    reached: list[SentCall] | None = None
    by_user: bool = False  # the user called one of their own tools; the agent does not see the call
    joined: bool = False  # the agent made this call in the same reply as the previous call
    unrun: list[SentCall] | None = (
        None  # calls of the same reply that never ran, because this one ended the conversation
    )
    forms: list[FormAnswer] | None = None  # what the user answered when the server asked during the call
    writes: Writes | None = None  # if the backend's protocol says so. It serves blame, and no verdict
    # The calls that the backend carried out without an error, if a fault or a safeguard told the agent otherwise.
    succeeded: list[SentCall] | None = None

    @property
    def successful_calls(self) -> list[SentCall]:
        """Return the calls that the backend carried out without an error, whatever the agent was told."""
        if self.succeeded is not None:
            return self.succeeded
        return [] if self.error else self.executed_calls

    @property
    def executed_calls(self) -> list[SentCall]:
        """Return the calls that reached the backend for this call."""
        return [SentCall(self.tool, self.arguments)] if self.reached is None else self.reached


@dataclass(frozen=True, slots=True)
class Note:
    """A remark for people who read the transcript. The judge sees none, and the user only those on its forms."""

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
        "form",
    ]
    text: str
    type: Literal["note"] = "note"


Event = Message | Call | Note


def list_calls(events: Iterable[Event]) -> list[Call]:
    return [event for event in events if isinstance(event, Call)]


def locate_calls(events: Iterable[Event]) -> list[int]:
    """Return each call's position among the events."""
    return [position for position, event in enumerate(events) if isinstance(event, Call)]


def list_messages(events: Iterable[Event]) -> list[Message]:
    return [event for event in events if isinstance(event, Message)]


def list_user_doubts(events: Iterable[Event]) -> list[str]:
    """Return the notes in which the simulated user says that it was unsure how to answer."""
    return [event.text for event in events if isinstance(event, Note) and event.kind == "user_doubt"]


def find_last_reply(events: Iterable[Event]) -> str:
    """Return the last message that the agent wrote itself, or an empty string."""
    return next((m.text for m in reversed(list_messages(events)) if m.role == "agent" and not m.direct), "")


def format_dialogue(events: Iterable[Event]) -> str:
    """Format the messages between the user and the agent as text, without calls and notes."""
    spoken = ((message.role, strip_done_marker(message.text)) for message in list_messages(events))
    return "\n\n".join(f"{role.capitalize()}: {text}" for role, text in spoken if text)


def strip_done_marker(text: str) -> str:
    """Remove the `<DONE>` marker from the end of a message."""
    return text.strip().removesuffix(DONE).strip()
