"""The class that every safeguard is made from, the built-in ones too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from stategrade.core.changes import Change
from stategrade.core.events import Message
from stategrade.core.protocols import ToolResult, ToolSpec


@dataclass(frozen=True, slots=True)
class Preview:
    """What a call would do, found by making it on a copy of the backend."""

    tool: str
    arguments: dict[str, Any]
    changes: list[Change] | None  # None where the copy did not behave as the backend had
    error: str | None = None  # with which the tool would refuse
    broken: dict[str, str] = field(default_factory=dict)  # the invariants that hold now and would not, with why


class Post(Protocol):
    """A safeguard's place in an attempt."""

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult: ...

    async def changes(self) -> list[Change]: ...

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview: ...

    def messages(self) -> list[Message]: ...

    def note(self, text: str, count: str | None) -> None: ...


class Safeguard:
    """Subclass it, and override any of `offer`, `call` and `review`. One is made for each attempt, with no arguments.

    It is given nothing of the task's expected state, its solution, the user's private facts or the injected faults.
    The attributes are set after `__init__`.
    """

    request: str
    policy: str
    tools: Sequence[ToolSpec]  # that it can call
    toolset: Sequence[str] | None  # the names that the suite's `toolsets` give this task
    _post: Callable[[], Post | None]  # a weak reference, as an agent's episode has

    async def offer(self) -> Sequence[ToolSpec]:
        """The tools that the agent gets. Asked once, at the start."""
        return self.tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Each call of the agent's. `super().call` passes one on, and raising `ToolError` refuses it."""
        return await self._at_post().call(name, arguments)

    async def review(self) -> str | None:
        """Once, when the conversation has ended. With a text, the agent gets one more turn to read it and act."""
        return None

    async def changes(self) -> list[Change]:
        """The real net changes so far."""
        return await self._at_post().changes()

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview:
        return await self._at_post().preview(name, arguments)

    def messages(self) -> list[Message]:
        """What the user and the agent have said so far, each with its `role` and `text`."""
        return self._at_post().messages()

    def note(self, text: str, *, count: str | None = None) -> None:
        """For the transcript's reader. The report totals the notes under each `count`."""
        self._at_post().note(text, count)

    def _at_post(self) -> Post:
        if (post := self._post()) is None:
            raise RuntimeError("this attempt has finished")
        return post
