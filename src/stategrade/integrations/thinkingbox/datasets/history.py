"""A test's `history`: a stretch of a conversation that is recorded in the .meta.yaml beside it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from stategrade.core.errors import BadInput, unknown
from stategrade.core.task import Earlier, ToolStep
from stategrade.integrations.thinkingbox.datasets.formats import HistoryRange, read_file, validated
from stategrade.integrations.thinkingbox.provided.messages import (
    MessageT,
    ParallelToolCall,
    Text,
    ToolCall,
    ToolResponse,
)

_KINDS: dict[str, type[MessageT]] = {kind.__name__: kind for kind in (Text, ToolCall, ParallelToolCall, ToolResponse)}
_TOLD_BY = {"role": "Text", "tool_calls": "ParallelToolCall", "arguments": "ToolCall"}


class _MetaFile(BaseModel, extra="allow"):  # its other keys are notes
    groups: dict[Any, Any] | None = Field(None, alias="$history")


class Histories:
    """Those of one file of tests. They are read when a test names one."""

    def __init__(self, tests: Path) -> None:
        named = [tests.with_suffix(suffix) for suffix in (".meta.yaml", ".meta.yml")]
        self._path = next((path for path in named if path.is_file()), named[0])

    @cached_property
    def _groups(self) -> dict[str, Any]:
        return {str(key): group for key, group in (read_file(_MetaFile, self._path).groups or {}).items()}

    def messages(self, wanted: HistoryRange, place: str) -> list[MessageT]:
        if not self._path.is_file():
            raise BadInput(f"{place}: history: there is no {self._path}")
        if wanted.key not in self._groups:
            raise BadInput(f"{place}: history: in {self._path}, {unknown('history', wanted.key, self._groups)}")
        group, where = self._groups[wanted.key], f"{self._path}: $history.{wanted.key}"
        if not isinstance(group, list) or not all(isinstance(message, dict) for message in group):
            raise BadInput(f"{where}: expected a list of messages")
        marks = {str(m["message_id"]): n for n, m in reversed(list(enumerate(group))) if "message_id" in m}
        for mark in (wanted.start, wanted.end or 0):
            if isinstance(mark, str) and mark not in marks:
                raise BadInput(f"{place}: history: {unknown('message_id', mark, marks)}")
        start = wanted.start if isinstance(wanted.start, int) else marks[wanted.start]
        end = marks[wanted.end] if wanted.end else len(group)
        if not 0 <= start <= end - bool(wanted.end):
            raise BadInput(f"{place}: history: it cannot start at message {start} and end before message {end}")
        return [_message(group[position], f"{where}.{position}") for position in range(start, end)]


def _message(written: dict[str, Any], place: str) -> MessageT:
    kind = str(written.get("T") or next((kind for key, kind in _TOLD_BY.items() if key in written), "ToolResponse"))
    if kind not in _KINDS:
        raise BadInput(f"{place}: T: {unknown('type', kind, _KINDS)}")
    return validated(_KINDS[kind], {key: value for key, value in written.items() if key != "message_id"}, place)


def calls_of(message: MessageT) -> list[ToolCall]:
    if isinstance(message, ParallelToolCall):
        return message.tool_calls
    return [message] if isinstance(message, ToolCall) else []


def as_earlier(history: Sequence[MessageT], place: str) -> Iterator[Earlier]:
    """Without the agent's reasoning, which neither the user nor a provider takes back as text."""
    asked: set[str] = set()
    for message in history:
        if calls := calls_of(message):
            asked.update(call.id for call in calls)
            plain = (call.model_dump(mode="json") for call in calls)
            yield Earlier("agent", calls=tuple((c["id"], ToolStep(c["name"], c["arguments"])) for c in plain))
        elif isinstance(message, ToolResponse):
            if message.id not in asked:
                raise BadInput(f"{place}: history: no call before the response of {message.name} has its id")
            yield Earlier("tool", message.content, call_id=message.id)
        elif isinstance(message, Text) and message.is_visible:
            yield Earlier("agent" if message.role == "assistant" else message.role, message.content)
