"""Wrap a sandbox in safeguards and faults. A call passes each safeguard, then the fault injector, then the sandbox."""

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

from stategrade.core.attempt import InterventionCounts
from stategrade.core.changes import Change
from stategrade.core.errors import BadInput, InfrastructureError, ToolError, describe_crash
from stategrade.core.events import NO_SUCH_TOOL, Message, Note, SentCall, list_messages
from stategrade.core.protocols import Application, EndSignal, RelayedResult, ToolResult, ToolSpec, find_application
from stategrade.episode.playback import diff_changes
from stategrade.episode.state import AttemptState
from stategrade.runner.interventions.faults import FaultInjector
from stategrade.runner.interventions.preview import Previewer
from stategrade.runner.interventions.recorder import CallRecorder
from stategrade.runner.interventions.safeguard import Preview, Safeguard

T = TypeVar("T")
ToolCaller = Callable[[str, dict[str, Any]], Awaitable[ToolResult]]


@dataclass
class GuardedSandbox:
    """This is the sandbox that the agent calls in a run with faults or safeguards."""

    backend: CallRecorder
    injector: FaultInjector
    previewer: Previewer | None  # None if the suite cannot open a second sandbox
    state: AttemptState
    agent_database = None
    counts: Counter[str] = field(default_factory=Counter)
    in_a_call: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # A safeguard may make several calls at once.
    _hosts: list["_Host"] = field(default_factory=list)  # from the backend outwards

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self._hosts[-1].offered if self._hosts else self.backend.sandbox.tools

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        return self.backend.sandbox.user_tools

    @property
    def application(self) -> Application | None:
        return find_application(self.backend.sandbox)

    async def add(self, name: str, make: Callable[[], Safeguard], **attributes: object) -> None:
        """Add a safeguard, closer to the agent than those that were added before."""
        host = _Host(self, name, self._get_outermost_layer(), self.tools)
        await host.start(make, attributes)
        self._hosts.append(host)

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if any(tool.name == name for tool in self.user_tools):  # The user's calls bypass faults and safeguards.
            result = (await self.backend.call(name, arguments)).result
            await self._follow_tools()
            return result
        sent = SentCall(name, deepcopy(arguments))
        start = len(self.backend.history)
        before = await self.backend.changes()
        self.injector.start_call(name)
        self.in_a_call = True
        try:
            result = await self._get_outermost_layer()(name, arguments)
        finally:
            self.in_a_call = False
        await self._follow_tools()
        if not result.error:
            self.injector.confirm(sent)
        recorded = self.backend.history[start:]
        changes = recorded[0].changes if len(recorded) == 1 else diff_changes(before, await self.backend.changes())
        reached = [each.sent for each in recorded]
        succeeded = [each.sent for each in recorded if not each.result.error]
        return RelayedResult(
            result.text,
            result.error,
            changes,
            reached=None if reached == [sent] else reached,
            succeeded=None if succeeded == ([] if result.error else reached) else succeeded,
            content=result.content,
            writes=recorded[0].result.writes if len(recorded) == 1 else None,
        )

    async def changes(self) -> list[Change]:
        return await self.backend.sandbox.changes()

    async def review(self) -> str | None:
        """Return the reviews of all safeguards as one text, or None if none has anything to say."""
        return "\n\n".join([text for host in reversed(self._hosts) if (text := await host.review())]) or None

    def count_interventions(self) -> InterventionCounts:
        review = self.state.final_review
        reviews = {f"reviews {review.outcome}": 1} if review and review.outcome else {}
        return InterventionCounts(
            dict(self.injector.injected), self.injector.duplicate_writes, {**self.counts, **reviews}
        )

    async def _follow_tools(self) -> None:
        """Ask the safeguards again what they offer, if a server has changed its tools."""
        tools = self.backend.sandbox.tools
        for host in self._hosts:
            if list(tools) != list(host.tools):
                await host.choose_offer(tools)
            tools = host.offered

    def _get_outermost_layer(self) -> ToolCaller:
        return self._hosts[-1].guarded_call if self._hosts else self._call_with_faults

    async def _call_with_faults(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        async with self.lock:
            return await self.injector.call(name, arguments)


class _Host:
    """This connects one safeguard to its attempt. It gives the safeguard only copies, and validates what it returns."""

    def __init__(self, sandbox: GuardedSandbox, name: str, call_next: ToolCaller, tools: Sequence[ToolSpec]) -> None:
        self._sandbox = sandbox
        self._name = name
        self._call_next = call_next
        self.tools = tools
        self._state = sandbox.state

    async def start(self, make: Callable[[], Safeguard], attributes: dict[str, object]) -> None:
        with self._blame_safeguard():
            self._safeguard = make()
            vars(self._safeguard).update(attributes, _host_ref=weakref.ref(self))
        await self.choose_offer(self.tools)

    async def choose_offer(self, tools: Sequence[ToolSpec]) -> None:
        """Give the safeguard these tools, and ask which of them it passes on."""
        self.tools = tools
        with self._blame_safeguard():
            vars(self._safeguard).update(tools=deepcopy(tuple(tools)))
            offered = list(await _maybe_await(self._safeguard.offer()))
            self._require_return_type(
                all(isinstance(tool, ToolSpec) for tool in offered), "offer", "a list of ToolSpec"
            )
        names = {tool.name for tool in offered}
        offered = [tool for tool in offered if all(tool.name != own.name for own in self._sandbox.user_tools)]
        # A safeguard cannot withhold the tools that end the conversation.
        self.offered = [*offered, *(tool for tool in self.tools if tool.ends_conversation and tool.name not in names)]

    async def guarded_call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Pass a call from the agent's side to the safeguard."""
        with self._blame_safeguard():
            try:
                result = await _maybe_await(self._safeguard.call(name, arguments))
            except ToolError as refusal:
                result = ToolResult(str(refusal), error=True)
            self._require_return_type(
                isinstance(result, ToolResult) and isinstance(result.text, str), "call", "a ToolResult"
            )
        return ToolResult(result.text, bool(result.error), content=result.content)

    async def review(self) -> str | None:
        with self._blame_safeguard():
            text = await _maybe_await(self._safeguard.review())
            self._require_return_type(isinstance(text, str | None), "review", "text or None")
        return text

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Pass a call from the safeguard on towards the backend."""
        if not self._sandbox.in_a_call:  # No call in the transcript would explain the changes.
            raise RuntimeError("a safeguard can call a tool only while it handles a call of the agent's")
        if not self._can_run(name):
            return ToolResult(f"{NO_SUCH_TOOL} {name!r}.", error=True)
        with self._record_errors():
            return await self._call_next(name, _as_json(arguments))

    async def changes(self) -> list[Change]:
        with self._record_errors():
            async with self._sandbox.lock:
                return deepcopy(await self._sandbox.backend.changes())

    async def preview(self, name: str, arguments: dict[str, Any]) -> Preview:
        sent = SentCall(name, _as_json(arguments))
        if not (self._can_run(name) and any(tool.name == name for tool in self._sandbox.backend.sandbox.tools)):
            return Preview(name, sent.arguments, [], f"{NO_SUCH_TOOL} {name!r}.")
        with self._record_errors():
            if self._sandbox.previewer is None:
                raise BadInput(f"--safeguard {self._name} previews calls, and this suite's backend has no second copy")
            async with self._sandbox.lock:
                return deepcopy(await self._sandbox.previewer.preview(sent, self._state.events))

    def messages(self) -> list[Message]:
        return list_messages(self._state.events)

    def note(self, text: str, count: str | None) -> None:
        self._state.events.append(Note("safeguard", f"{self._name}: {text}"))
        if count is not None:
            self._sandbox.counts[str(count)] += 1

    def _can_run(self, name: str) -> bool:
        return any(tool.name == name and not isinstance(tool, EndSignal) for tool in self.tools)

    def _require_return_type(self, holds: bool, method: str, what: str) -> None:
        if not holds:
            raise InfrastructureError("safeguard", f"`{method}` of the safeguard {self._name} must return {what}")

    @contextmanager
    def _record_errors(self) -> Iterator[None]:
        """Record a backend's error, so that the attempt becomes an error even if the safeguard catches it."""
        try:
            yield
        except (InfrastructureError, BadInput) as fault:
            self._state.record_error(fault)
            raise

    @contextmanager
    def _blame_safeguard(self) -> Iterator[None]:
        """Turn a crash in the safeguard's code into an error of the safeguard. Re-raise any error that it swallowed."""
        try:
            yield
        except (InfrastructureError, BadInput):
            raise
        except (Exception, SystemExit) as error:
            crash = InfrastructureError("safeguard", f"the safeguard {self._name} crashed: {describe_crash(error)}")
            raise self._state.error or crash from error
        if self._state.error is not None:
            raise self._state.error


async def _maybe_await(value: Awaitable[T]) -> T:
    """Await the value if it is awaitable, since a safeguard's methods need not be async."""
    return await value if inspect.isawaitable(value) else cast("T", value)


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = json.loads(json.dumps(dict(arguments), allow_nan=False, default=to_jsonable_python))
    return copy
