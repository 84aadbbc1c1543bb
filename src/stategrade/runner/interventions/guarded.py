"""A sandbox behind its faults and safeguards. A call goes through each safeguard, then the faults, then to it."""

import asyncio
import inspect
import json
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import InterventionCounts
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, InfrastructureError, ToolError, describe_crash
from stategrade.core.events import NO_SUCH_TOOL, Call, Event, Message, Note, Sent, messages_in
from stategrade.core.protocols import Invariants, RelayedResult, Sandbox, ToolResult, ToolSpec
from stategrade.episode.playback import changes_between
from stategrade.episode.state import AttemptState
from stategrade.runner.interventions.faults import Injector, Ran, Recorder
from stategrade.runner.interventions.safeguard import Preview, Safeguard

# MERGED: Finds out what a call would do, on a second sandbox that is kept in step with the attempt's own.
#
# Not by rolling back: a server commits for itself, and a sequence does not give back the ids that it handed out.
Opening = Callable[[], AbstractAsyncContextManager[Sandbox]]


class Rehearsal:
    def __init__(self, task: str, real: Recorder, opening: Opening, invariants: Invariants | None) -> None:
        self._task, self._real, self._opening, self._invariants = task, real, opening, invariants
        self._copy: _Copy | None = None

    async def preview(self, sent: Sent, events: Sequence[Event]) -> Preview:
        wanted = [*(ran.sent for ran in self._real.history), sent]
        if self._copy is None or self._copy.sent != wanted[: len(self._copy.sent)]:
            await self.close()  # it has made a call that the attempt never did
            self._copy = _Copy(self._opening)
        copy = self._copy
        for position, real in enumerate(self._real.history):
            if not await copy.follow(position, real):
                return Preview(sent.tool, sent.arguments, None)
        ran = await copy.make(len(wanted) - 1, sent)
        broken: dict[str, str] = {}
        if ran.changes and self._invariants is not None:
            call = Call(sent.tool, sent.arguments, ran.result.text, ran.result.error, ran.changes)
            if broken := await self._invariants.broken(self._task, (await copy.opened()).sandbox, [*events, call]):
                already = await self._invariants.broken(self._task, self._real.sandbox, events)
                broken = {name: why for name, why in broken.items() if name not in already}
        error = ran.result.text if ran.result.error else None
        return Preview(sent.tool, sent.arguments, copy.in_real_terms(ran.changes), error, broken)

    async def close(self) -> None:
        copy, self._copy = self._copy, None
        if copy is not None:
            await copy.close()


class _Copy:
    """A random id comes out differently here, so the real one is exchanged for it on the way in and out."""

    def __init__(self, opening: Opening) -> None:
        self.sent: list[Sent] = []  # in the real backend's terms
        self._followed = 0
        self._own_names: dict[str, str] = {}
        self._ready: asyncio.Future[Recorder] = asyncio.get_running_loop().create_future()
        self._closing = asyncio.Event()
        # An own agent's calls each come in a task of their own, and an MCP client must end in the one that began it.
        self._holder = asyncio.create_task(self._hold(opening))

    async def opened(self) -> Recorder:
        either: list[asyncio.Future[Any]] = [self._ready, self._holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._holder.done():
            self._holder.result()
        return self._ready.result()

    async def make(self, position: int, sent: Sent) -> Ran:
        recorder = await self.opened()
        if position == len(self.sent):
            await recorder.call(sent.tool, _renamed(sent.arguments, self._own_names))
            self.sent.append(sent)
        return recorder.history[position]

    async def follow(self, position: int, real: Ran) -> bool:
        """Whether the call had the same outcome here."""
        if position < self._followed:
            return True
        own = await self.make(position, real.sent)
        if Counter(map(_shape, own.changes)) != Counter(map(_shape, real.changes)):
            return False
        unpaired = self.in_real_terms(own.changes)
        for change in (change for change in real.changes if change.before is None):
            row = change.after or {}
            alike = (other for other in unpaired if _shape(other) == _shape(change))
            twin = max(alike, key=lambda other: sum(row.get(c) == value for c, value in (other.after or {}).items()))
            unpaired.remove(twin)
            for column, value in (twin.after or {}).items():
                if isinstance(value, str) and isinstance(row.get(column), str) and row[column] != value:
                    self._own_names.setdefault(row[column], value)
        self._followed += 1
        return True

    def in_real_terms(self, changes: Sequence[Change]) -> list[Change]:
        names = {own: real for real, own in self._own_names.items()}
        return [Change(c.table, *(_renamed(row, names) for row in (c.key, c.before, c.after))) for c in changes]

    async def close(self) -> None:
        self._closing.set()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def _hold(self, opening: Opening) -> None:
        async with opening() as sandbox:
            self._ready.set_result(Recorder(sandbox))
            await self._closing.wait()


def _shape(change: Change) -> tuple[str, bool, bool]:
    return change.table, change.before is None, change.after is None


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names) for key, item in value.items()}
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return names.get(value, value) if isinstance(value, str) else value


T = TypeVar("T")
Calling = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


@dataclass
class GuardedSandbox:
    backend: Recorder
    injector: Injector
    rehearsal: Rehearsal | None  # None where there can be no second sandbox
    state: AttemptState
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

    def interventions(self) -> InterventionCounts:
        look = self.state.final_review
        reviews = {f"reviews {look.outcome}": 1} if look and look.outcome else {}
        return InterventionCounts(
            dict(self.injector.injected), self.injector.duplicate_writes, {**self.counts, **reviews}
        )

    def _outermost(self) -> Calling:
        return self._posts[-1].guarded_call if self._posts else self._faulty_call

    async def _faulty_call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        async with self.turn:
            return await self.injector.call(name, arguments)


class _Post:
    """Hands a safeguard copies alone, and takes nothing from it on trust."""

    def __init__(self, sandbox: GuardedSandbox, name: str, onward: Calling, tools: Sequence[ToolSpec]) -> None:
        self._sandbox, self._name, self._onward, self._tools = sandbox, name, onward, tools
        self._state = sandbox.state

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
                return deepcopy(await self._sandbox.rehearsal.preview(sent, self._state.events))

    def messages(self) -> list[Message]:
        return messages_in(self._state.events)

    def note(self, text: str, count: str | None) -> None:
        self._state.events.append(Note("safeguard", f"{self._name}: {text}"))
        if count is not None:
            self._sandbox.counts[str(count)] += 1

    def _can_run(self, name: str) -> bool:
        return any(tool.name == name and not tool.ends_conversation for tool in self._tools)

    def _require(self, holds: bool, method: str, what: str) -> None:
        if not holds:
            raise InfrastructureError("safeguard", f"`{method}` of the safeguard {self._name} must return {what}")

    @contextmanager
    def _keeping_faults(self) -> Iterator[None]:
        """A backend that broke makes the attempt an error, even if the safeguard catches that."""
        try:
            yield
        except (InfrastructureError, BadInput) as fault:
            self._state.record_fault(fault)
            raise

    @contextmanager
    def _answerable(self) -> Iterator[None]:
        try:
            yield
        except (InfrastructureError, BadInput):
            raise
        except (Exception, SystemExit) as error:
            crash = InfrastructureError("safeguard", f"the safeguard {self._name} crashed: {describe_crash(error)}")
            raise self._state.fault or crash from error
        if self._state.fault is not None:
            raise self._state.fault


async def _settled(value: Awaitable[T]) -> T:
    """A method that awaits nothing may be a plain one."""
    return await value if inspect.isawaitable(value) else cast("T", value)


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = json.loads(json.dumps(dict(arguments), allow_nan=False, default=to_jsonable_python))
    return copy
