"""The recorded conversation that a task may go on from, for those who take it as text."""

import json
from collections.abc import Iterator, Sequence

from stategrade.core.events import Message, without_done
from stategrade.core.task import Earlier


def spoken_in(history: Sequence[Earlier]) -> Iterator[Message]:
    for message in history:
        if (message.role == "user" or message.role == "agent") and message.text:
            yield Message(message.role, message.text)


def retold(history: Sequence[Earlier]) -> str:
    lines = []
    for message in history:
        for _, call in message.calls:
            lines.append(f"Agent called {call.tool} with {json.dumps(call.arguments, ensure_ascii=False)}")
        if not message.calls:
            lines.append(f"{message.role.capitalize()}: {without_done(message.text)}")
    return "\n".join(lines)


def request_after(history: Sequence[Earlier], request: str) -> str:
    """For an agent whose only way in is a user's message."""
    return f"<earlier_conversation>\n{retold(history)}\n</earlier_conversation>\n\n{request}" if history else request
