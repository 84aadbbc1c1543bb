"""Define what the gateway serves for one attempt."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.protocols import ToolResult, ToolSpec


@dataclass(slots=True)
class Toolbox:
    """A toolbox holds everything that one attempt's MCP URL gives access to, and the secret in that URL."""

    list_tools: Callable[[], Sequence[ToolSpec]]
    call: Callable[[str, Any], Awaitable[ToolResult]]
    instructions: str = ""
    secret: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)
    listeners: list[Callable[[], None]] = field(default_factory=list)  # each is told when the tools change
    _announced: Sequence[ToolSpec] = field(init=False)

    def __post_init__(self) -> None:
        self._announced = self.list_tools()

    def announce_changes(self) -> bool:
        """Tell the listeners if the tools have changed since the last time, and return whether they have."""
        earlier, self._announced = self._announced, self.list_tools()
        if has_changed := earlier != self._announced:
            for listener in list(self.listeners):
                listener()
        return has_changed
