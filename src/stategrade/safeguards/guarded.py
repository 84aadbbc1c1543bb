"""A sandbox behind its faults and safeguards. A call goes through each safeguard, then the faults, then to it."""

import asyncio
import inspect
import json
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Interventions
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, Fault, ToolError, describe_crash
from stategrade.core.events import NO_SUCH_TOOL, Message, Note, Sent, messages_in
from stategrade.core.protocols import RelayedResult, ToolResult, ToolSpec
from stategrade.episode.journal import Journal
from stategrade.episode.playback import changes_between
from stategrade.faults.injector import Injector
from stategrade.faults.recorder import Recorder
from stategrade.safeguards.protocol import Preview, Safeguard
from stategrade.safeguards.rehearsal import Rehearsal

T = TypeVar("T")
Calling = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


@dataclass
class GuardedSandbox:
    backend: Recorder
    injector: Injector
    rehearsal: Rehearsal | None  # None where there can be no second sandbox
    journal: Journal
    handed_database = None
    counts: Counter[str] = field(default_factory=Counter)
    in_a_call: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # a safeguard may make several calls at once
    _posts: list["_Post"] = field(default_factory=list)  # from the backend outwards

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self._posts[-1].offered if self._posts else self.backend.sandbox.tools

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        return self.backend.sandbox.user_tools

    async def add(self, name: str, make: Callable[[], Safeguard], **attributes: object) -> None:
        """Nearer to the agent than those added before."""
        post = _Post(self, name, self._outermost(), self.tools)
        await post.start(make, attributes)
        self._posts.append(post)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if any(tool.name == name for tool in self.user_tools):  # faults and safeguards are for the agent's calls
            return (await self.backend.call(name, arguments)).result
        sent, start, before = Sent(name, deepcopy(arguments)), len(self.backend.history), await self.backend.changes()
        self.injector.begin(name)
        self.in_a_call = True
        try:
            result = await self._outermost()(name, arguments)
        finally:
            self.in_a_call = False
        if not result.error:
            self.injector.confirm(sent)
        ran = self.backend.history[start:]
        changes = ran[0].changes if len(ran) == 1 else changes_between(before, await self.backend.changes())
        reached = [each.sent for each in ran]
        return RelayedResult(result.text, result.error, changes, reached=None if reached == [sent] else reached)

    async def changes(self) -> list[Change]:
        return await self.backend.sandbox.changes()

    async def review(self) -> str | None:
        return "\n\n".join([text for post in reversed(self._posts) if (text := await post.review())]) or None

    def interventions(self) -> Interventions:
        look = self.journal.last_look
        reviews = {f"reviews {look.outcome}": 1} if look and look.outcome else {}
        return Interventions(dict(self.injector.injected), self.injector.duplicate_writes, {**self.counts, **reviews})

    def _outermost(self) -> Calling:
        return self._posts[-1].guarded_call if self._posts else self._faulty_call

    async def _faulty_call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        async with self.turn:
            return await self.injector.call(name, arguments)


class _Post:
    """Hands a safeguard copies alone, and takes nothing from it on trust."""

    def __init__(self, sandbox: GuardedSandbox, name: str, onward: Calling, tools: Sequence[ToolSpec]) -> None:
        self._sandbox, self._name, self._onward, self._tools = sandbox, name, onward, tools
        self._journal = sandbox.journal

    async def start(self, make: Callable[[], Safeguard], attributes: dict[str, object]) -> None:
        with self._answerable():
            self._guard = make()
            vars(self._guard).update(attributes, tools=deepcopy(tuple(self._tools)), _post=weakref.ref(self))
            offered = list(await _settled(self._guard.offer()))
            self._require(all(isinstance(tool, ToolSpec) for tool in offered), "offer", "a list of ToolSpec")
        names = {tool.name for tool in offered}
        offered = [tool for tool in offered if all(tool.name != own.name for own in self._sandbox.user_tools)]
        self.offered = [*offered, *(tool for tool in self._tools if tool.ends_conversation and tool.name not in names)]

    async def guarded_call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        with self._answerable():
            try:
                result = await _settled(self._guard.call(name, arguments))
            except ToolError as refusal:
                result = ToolResult(str(refusal), error=True)
            self._require(isinstance(result, ToolResult) and isinstance(result.text, str), "call", "a ToolResult")
        return ToolResult(result.text, bool(result.error))

    async def review(self) -> str | None:
        with self._answerable():
            text = await _settled(self._guard.review())
            self._require(isinstance(text, str | None), "review", "text or None")
        return text

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if not self._sandbox.in_a_call:  # no call in the transcript would account for what it changed
            raise RuntimeError("a safeguard can call a tool only while it handles a call of the agent's")
        if not self._can_run(name):
            return ToolResult(f"{NO_SUCH_TOOL} {name!r}.", error=True)
        with self._keeping_faults():
            return await self._onward(name, _as_json(arguments))

    async def changes(self) -> list[Change]:
        with self._keeping_faults():
            async with self._sandbox.turn:
                return deepcopy(await self._sandbox.backend.changes())

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview:
        sent = Sent(name, _as_json(arguments))
        if not (self._can_run(name) and any(tool.name == name for tool in self._sandbox.backend.sandbox.tools)):
            return Preview(name, sent.arguments, [], f"{NO_SUCH_TOOL} {name!r}.")
        with self._keeping_faults():
            if self._sandbox.rehearsal is None:
                raise BadInput(f"--safeguard {self._name} previews calls, and this suite's backend has no second copy")
            async with self._sandbox.turn:
                return deepcopy(await self._sandbox.rehearsal.preview(sent, self._journal.events))

    def messages(self) -> list[Message]:
        return messages_in(self._journal.events)

    def note(self, text: str, count: str | None) -> None:
        self._journal.events.append(Note("safeguard", f"{self._name}: {text}"))
        if count is not None:
            self._sandbox.counts[str(count)] += 1

    def _can_run(self, name: str) -> bool:
        return any(tool.name == name and not tool.ends_conversation for tool in self._tools)

    def _require(self, holds: bool, method: str, what: str) -> None:
        if not holds:
            raise Fault("safeguard", f"`{method}` of the safeguard {self._name} must return {what}")

    @contextmanager
    def _keeping_faults(self) -> Iterator[None]:
        """A backend that broke makes the attempt an error, even if the safeguard catches that."""
        try:
            yield
        except (Fault, BadInput) as fault:
            self._journal.record_fault(fault)
            raise

    @contextmanager
    def _answerable(self) -> Iterator[None]:
        try:
            yield
        except (Fault, BadInput):
            raise
        except (Exception, SystemExit) as error:
            crash = Fault("safeguard", f"the safeguard {self._name} crashed: {describe_crash(error)}")
            raise self._journal.fault or crash from error
        if self._journal.fault is not None:
            raise self._journal.fault


async def _settled(value: Awaitable[T]) -> T:
    """A method that awaits nothing may be a plain one."""
    return await value if inspect.isawaitable(value) else cast("T", value)


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = json.loads(json.dumps(dict(arguments), allow_nan=False, default=to_jsonable_python))
    return copy
