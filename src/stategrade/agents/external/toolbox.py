"""Define what the gateway serves for one attempt."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.protocols import ToolResult, ToolSpec


@dataclass(frozen=True, slots=True)
class Toolbox:
    """A toolbox holds everything that one attempt's MCP URL gives access to, and the secret in that URL."""

    tools: Sequence[ToolSpec]
    call: Callable[[str, Any], Awaitable[ToolResult]]
    secret: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)
