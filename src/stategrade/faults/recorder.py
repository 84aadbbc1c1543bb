"""Keeps every call that reaches a backend, with what it changed."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.events import Sent
from stategrade.core.protocols import Sandbox, ToolResult
from stategrade.episode.playback import changes_between


@dataclass(frozen=True, slots=True)
class Ran:
    sent: Sent
    result: ToolResult
    changes: list[Change]


class Recorder:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.history: list[Ran] = []
        self._net: list[Change] | None = None  # until a call changes something; some backends are slow to read

    async def call(self, name: str, arguments: dict[str, Any]) -> Ran:
        before = await self.changes()
        result = await self.sandbox.call(name, deepcopy(arguments))
        if result.changes != []:
            self._net = None
        changes = changes_between(before, await self.changes()) if result.changes is None else result.changes
        self.history.append(ran := Ran(Sent(name, arguments), result, changes))
        return ran

    async def changes(self) -> list[Change]:
        if self._net is None:
            self._net = await self.sandbox.changes()
        return self._net
