"""Define `Safeguard`, the base class of the built-in safeguards and of a user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from stategrade.core.changes import Change
from stategrade.core.events import Message
from stategrade.core.protocols import ToolResult, ToolSpec


@dataclass(frozen=True, slots=True)
class Preview:
    """This is what a call would do. It is found by making the call on a copy of the backend."""

    tool: str
    arguments: dict[str, Any]
    changes: list[Change] | None  # None if the copy did not behave like the real backend
    error: str | None = None  # the message with which the tool would refuse the call
    broken: dict[str, str] = field(default_factory=dict)  # the invariants that it would break, with their messages


class SafeguardHost(Protocol):
    """The host connects a safeguard to its attempt."""

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult: ...

    async def changes(self) -> list[Change]: ...

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview: ...

    def messages(self) -> list[Message]: ...

    def note(self, text: str, count: str | None) -> None: ...


class Safeguard:
    """A safeguard stands between the agent and its tools. Subclass it, and override `offer`, `call` or `review`.

    One instance is made for each attempt, with no arguments, and its attributes are set after `__init__`. It never sees
    the task's expected state, its solution, the user's private facts or the injected faults.
    """

    request: str
    policy: str
    tools: Sequence[ToolSpec]  # the tools that this safeguard can call
    toolset: Sequence[str] | None  # the names that the suite's `toolsets` give this task
    _host_ref: Callable[[], SafeguardHost | None]  # weak, so that the safeguard's data leads to nothing secret

    async def offer(self) -> Sequence[ToolSpec]:
        """Return the tools that the agent gets. This is called at the start, and when a server changes its tools."""
        return self.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Handle a call by the agent. Use `super().call` to pass it on, or raise `ToolError` to refuse it."""
        return await self._require_host().call(name, arguments)

    async def review(self) -> str | None:
        """Review the attempt once the conversation has ended. Return a text to give the agent one more turn."""
        return None

    async def changes(self) -> list[Change]:
        """Return the real net changes so far."""
        return await self._require_host().changes()

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview:
        """Return what a call would do, without making it on the real backend."""
        return await self._require_host().preview(name, arguments)

    def messages(self) -> list[Message]:
        """Return what the user and the agent have said so far. Each message has a `role` and a `text`."""
        return self._require_host().messages()

    def note(self, text: str, *, count: str | None = None) -> None:
        """Add a note to the transcript, which the agent does not see. The report totals the notes for each `count`."""
        self._require_host().note(text, count)

    def _require_host(self) -> SafeguardHost:
        if (host := self._host_ref()) is None:
            raise RuntimeError("this attempt has finished")
        return host
