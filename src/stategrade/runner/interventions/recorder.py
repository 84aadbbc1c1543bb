"""Record every call that reaches a sandbox, with the changes that it made."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.changes import Change
from stategrade.core.events import SentCall
from stategrade.core.protocols import RelayedResult, Sandbox, SharedSandbox, ToolResult
from stategrade.episode.playback import diff_changes


@dataclass(frozen=True, slots=True)
class RecordedCall:
    sent: SentCall
    result: ToolResult
    changes: list[Change]


class CallRecorder:
    """This passes calls on to a sandbox, and keeps them in `history`."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._shared = sandbox if isinstance(sandbox, SharedSandbox) else None
        self.history: list[RecordedCall] = []
        self._cached_changes: list[Change] | None = None  # Some backends are slow to read.

    async def call(self, name: str, arguments: dict[str, Any]) -> RecordedCall:
        before = await self.changes()
        result = await self.sandbox.call(name, deepcopy(arguments))
        if self._shared is not None and self._shared.writes_late:
            # A fault or a safeguard acts on what the call changed, so wait for its late writes.
            await self._shared.settle(keep_slot=True)
            self._shared.may_change = True  # The attempt must still wait after its last reply.
            result = replace(result, changes=diff_changes(before, await self.changes()))
        elif result.changes != []:
            self._cached_changes = None
        changes = diff_changes(before, await self.changes()) if result.changes is None else result.changes
        reached = result.reached if isinstance(result, RelayedResult) else None
        recorded = RecordedCall(reached[0] if reached else SentCall(name, arguments), result, changes)
        self.history.append(recorded)
        return recorded

    async def changes(self) -> list[Change]:
        """Return the net changes since the start of the attempt."""
        if self._cached_changes is None or (self._shared is not None and self._shared.may_change):
            self._cached_changes = await self.sandbox.changes()
        return self._cached_changes
