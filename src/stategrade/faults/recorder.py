"""Keeps every call that reaches a backend, with what it changed."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.events import Sent
from stategrade.core.protocols import Sandbox, SharedSandbox, ToolResult
from stategrade.episode.playback import changes_between


@dataclass(frozen=True, slots=True)
class Ran:
    sent: Sent
    result: ToolResult
    changes: list[Change]


class Recorder:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._shared = sandbox if isinstance(sandbox, SharedSandbox) else None
        self.history: list[Ran] = []
        self._net: list[Change] | None = None  # until a call changes something; some backends are slow to read

    async def call(self, name: str, arguments: dict[str, Any]) -> Ran:
        before = await self.changes()
        result = await self.sandbox.call(name, deepcopy(arguments))
        if self._shared is not None and self._shared.writes_late:
            # A fault or a safeguard acts on what the call changed, so that has to have landed.
            await self._shared.settle(keep_turn=True)
            self._shared.may_change = True  # the attempt's own wait counts from its last reply
            result = replace(result, changes=changes_between(before, await self.changes()))
        elif result.changes != []:
            self._net = None
        changes = changes_between(before, await self.changes()) if result.changes is None else result.changes
        self.history.append(ran := Ran(Sent(name, arguments), result, changes))
        return ran

    async def changes(self) -> list[Change]:
        if self._net is None or (self._shared is not None and self._shared.may_change):
            self._net = await self.sandbox.changes()
        return self._net
