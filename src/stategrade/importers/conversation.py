"""Builds events from formats that keep a call and its result in separate messages."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from stategrade.core.changes import Change
from stategrade.core.events import Call, Event, Message, Note, Sent
from stategrade.core.files import parse_json
from stategrade.core.limits import DEEPEST_ARGUMENTS, is_deeper
from stategrade.importers.entries import Shape


class Conversation:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.system: list[str] = []
        self._waiting: OrderedDict[int, tuple[str | None, Call]] = OrderedDict()  # by its index among the events
        self._by_id: dict[str | None, deque[int]] = defaultdict(deque)

    def say(self, role: str, text: str, *, direct: bool = False) -> None:
        if role in ("system", "developer"):
            self.system.append(text)
        else:
            self.events.append(Message("user" if role == "user" else "agent", text, direct=direct))

    def call(self, call_id: str | None, tool: str, arguments: Any, *, refused: bool = False, **of_reply: Any) -> None:
        """Until it is answered, it stands as a call that never ran."""
        call = Call(tool, _as_object(arguments), "", refused, changes=[], **of_reply)
        self._waiting[len(self.events)] = call_id, call
        self._by_id[call_id].append(len(self.events))
        self.events.append(call)

    def answer(
        self, call_id: str | None, result: str, error: bool, changes: list[Change] | None = None, by_user: bool = False
    ) -> None:
        """Goes to the first waiting call with this id, or else to the first: some providers leave ids out."""
        if not self._waiting:
            self.events.append(Note("warning", f"A tool's result came with no call: {result}"))
            return
        if not self._by_id[call_id]:
            call_id, _ = next(iter(self._waiting.values()))
        _, call = self._waiting.pop(index := self._by_id[call_id].popleft())
        self.events[index] = replace(call, result=result, error=error or call.error, changes=changes, by_user=by_user)


def _as_object(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str):
        try:
            parsed = parse_json(arguments.strip() or "{}")
        except ValueError:
            return {"unreadable arguments": arguments}
        arguments = {"unreadable arguments": arguments} if is_deeper(parsed, DEEPEST_ARGUMENTS) else parsed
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
    direct: bool = False
    joined: bool = False
    unrun: list[Sent] | None = None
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
            conversation.say(message.role, message.text, direct=message.direct)
        for call in message.tool_calls or ():
            conversation.call(
                call.id, call.function.name, call.function.arguments, joined=message.joined, unrun=message.unrun
            )
        conversation.events += message.notes_after
    return conversation
