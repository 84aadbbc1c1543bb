"""Read a test's `history`: part of a conversation that is recorded in the .meta.yaml file beside the test."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.task import HistoryMessage, ToolStep
from stategrade.integrations.thinkingbox.datasets.formats import HistoryRange, read_yaml_model, validate_model
from stategrade.integrations.thinkingbox.messages import (
    MESSAGE_TYPES,
    MessageT,
    Text,
    ToolResponse,
    infer_message_type,
    list_calls,
)


class _MetaFile(BaseModel, extra="allow"):  # its other keys are notes
    groups: dict[Any, Any] | None = Field(None, alias="$history")


class Histories:
    """This class holds the recorded conversations of one test file. It reads them when a test first names one."""

    def __init__(self, tests: Path) -> None:
        named = [tests.with_suffix(suffix) for suffix in (".meta.yaml", ".meta.yml")]
        self._path = next((path for path in named if path.is_file()), named[0])

    @cached_property
    def _groups(self) -> dict[str, Any]:
        return {str(key): group for key, group in (read_yaml_model(_MetaFile, self._path).groups or {}).items()}

    def messages(self, selected: HistoryRange, place: str) -> list[MessageT]:
        """Return the messages in the range. `place` locates the test, for errors."""
        if not self._path.is_file():
            raise BadInput(f"{place}: history: there is no {self._path}")
        if selected.key not in self._groups:
            raise BadInput(
                f"{place}: history: in {self._path}, {describe_unknown('history', selected.key, self._groups)}"
            )
        group, where = self._groups[selected.key], f"{self._path}: $history.{selected.key}"
        if not isinstance(group, list) or not all(isinstance(message, dict) for message in group):
            raise BadInput(f"{where}: expected a list of messages")
        positions: dict[str, int] = {}
        for position, message in enumerate(group):
            if "message_id" in message:
                positions.setdefault(str(message["message_id"]), position)
        for message_id in (selected.start, selected.end or 0):
            if isinstance(message_id, str) and message_id not in positions:
                raise BadInput(f"{place}: history: {describe_unknown('message_id', message_id, positions)}")
        start = selected.start if isinstance(selected.start, int) else positions[selected.start]
        end = positions[selected.end] if selected.end else len(group)
        latest_start = end - 1 if selected.end else end
        if not 0 <= start <= latest_start:
            raise BadInput(f"{place}: history: it cannot start at message {start} and end before message {end}")
        return [_parse_message(group[position], f"{where}.{position}") for position in range(start, end)]


def _parse_message(raw: dict[str, Any], place: str) -> MessageT:
    kind = infer_message_type(raw)
    if kind not in MESSAGE_TYPES:
        raise BadInput(f"{place}: T: {describe_unknown('type', kind, MESSAGE_TYPES)}")
    return validate_model(MESSAGE_TYPES[kind], {key: value for key, value in raw.items() if key != "message_id"}, place)


def convert_history(history: Sequence[MessageT], place: str) -> Iterator[HistoryMessage]:
    """Convert a history to the engine's form. Raise `BadInput` for a tool response that has no call.

    The agent's reasoning is left out, because neither the user nor a provider accepts it as text.
    """
    call_ids: set[str] = set()
    for message in history:
        if calls := list_calls(message):
            call_ids.update(call.id for call in calls)
            plain = (call.model_dump(mode="json") for call in calls)
            yield HistoryMessage("agent", calls=tuple((c["id"], ToolStep(c["name"], c["arguments"])) for c in plain))
        elif isinstance(message, ToolResponse):
            if message.id not in call_ids:
                raise BadInput(f"{place}: history: no call before the response of {message.name} has its id")
            yield HistoryMessage("tool", message.content, call_id=message.id)
        elif isinstance(message, Text) and message.is_visible:
            yield HistoryMessage("agent" if message.role == "assistant" else message.role, message.content)
