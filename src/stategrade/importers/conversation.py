"""Builds events from formats that keep a call and its result in separate messages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from stategrade.core.changes import Change
from stategrade.core.events import Call, Event, Message, Note
from stategrade.core.files import parse_json
from stategrade.importers.entries import Shape


class Conversation:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.system: list[str] = []
        self._waiting: list[tuple[str | None, int, Call]] = []

    def say(self, role: str, text: str) -> None:
        if role in ("system", "developer"):
            self.system.append(text)
        else:
            self.events.append(Message("user" if role == "user" else "agent", text))

    def call(self, call_id: str | None, tool: str, arguments: Any, *, refused: bool = False) -> None:
        """Until it is answered, it stands as a call that never ran."""
        call = Call(tool, _as_object(arguments), "", refused, changes=[])
        self._waiting.append((call_id, len(self.events), call))
        self.events.append(call)

    def answer(
        self, call_id: str | None, result: str, error: bool, changes: list[Change] | None = None, by_user: bool = False
    ) -> None:
        """Goes to the first waiting call with this id, or else to the first: some providers leave ids out."""
        if not self._waiting:
            self.events.append(Note("warning", f"A tool's result came with no call: {result}"))
            return
        position = next((n for n, (waiting, _, _) in enumerate(self._waiting) if waiting == call_id), 0)
        _, index, call = self._waiting.pop(position)
        self.events[index] = replace(call, result=result, error=error or call.error, changes=changes, by_user=by_user)


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            arguments = parse_json(arguments.strip() or "{}")
        except ValueError:
            return {"unreadable arguments": arguments}
    return arguments if isinstance(arguments, dict) else {} if arguments is None else {"arguments": arguments}


class _Function(Shape):
    name: str
    arguments: Any = None


class _ToolCall(Shape):
    id: str | None = None
    function: _Function


class ChatMessage(Shape):
    """A message of chat completions, with what our export adds to one."""

    role: Literal["system", "developer", "user", "assistant", "agent", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None
    error: bool | None = None
    changes: list[Change] | None = None
    by_user: bool = False
    notes: Sequence[Note] = ()
    notes_after: Sequence[Note] = ()

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content)
        return self.content or ""


def read_chat(messages: Sequence[ChatMessage]) -> Conversation:
    conversation = Conversation()
    for message in messages:
        conversation.events += message.notes
        if message.role == "tool":
            conversation.answer(
                message.tool_call_id, message.text, bool(message.error), message.changes, message.by_user
            )
        elif message.text or not message.tool_calls:
            conversation.say(message.role, message.text)
        for call in message.tool_calls or ():
            conversation.call(call.id, call.function.name, call.function.arguments)
        conversation.events += message.notes_after
    return conversation
