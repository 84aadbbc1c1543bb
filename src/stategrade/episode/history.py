"""Format the recorded conversation that a task may continue, for agents and users that take it as text."""

import json
from collections.abc import Iterator, Sequence

from stategrade.core.events import Message, strip_done_marker
from stategrade.core.task import HistoryMessage


def spoken_messages(history: Sequence[HistoryMessage]) -> Iterator[Message]:
    """Yield what the user and the agent said, without tool calls and system messages."""
    for message in history:
        if (message.role == "user" or message.role == "agent") and message.text:
            yield Message(message.role, message.text)


def format_history(history: Sequence[HistoryMessage]) -> str:
    """Return the history as text, with one entry for each message or tool call."""
    lines = []
    for message in history:
        for _, call in message.calls:
            lines.append(f"Agent called {call.tool} with {json.dumps(call.arguments, ensure_ascii=False)}")
        if not message.calls:
            lines.append(f"{message.role.capitalize()}: {strip_done_marker(message.text)}")
    return "\n".join(lines)


def format_request(history: Sequence[HistoryMessage], request: str) -> str:
    """Return the request with the history before it, for an agent that accepts only user messages."""
    return (
        f"<earlier_conversation>\n{format_history(history)}\n</earlier_conversation>\n\n{request}"
        if history
        else request
    )
