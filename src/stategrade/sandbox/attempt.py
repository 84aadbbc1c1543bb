"""Run one attempt's tool calls against its own copy of the database, and report what they changed."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from stategrade.core.changes import Change
from stategrade.core.concurrency import release_slot
from stategrade.core.errors import InfrastructureError, ToolError, describe_crash
from stategrade.core.events import Call, SentCall
from stategrade.core.processes.children import make_thread_initializer
from stategrade.core.protocols import Application, DatabaseAddress, ToolResult, ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.core.shortages import recognize_shortage, require_no_shortage_since
from stategrade.grading.diagnosis import guess_late_cause
from stategrade.sandbox.services.stand_ins import StandIns
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.sandbox.stores.database import Database
from stategrade.sandbox.tools.launch import list_database_servers
from stategrade.sandbox.tools.python import Tool, format_result, reports_error
from stategrade.sandbox.tools.timeout import ToolTimeout, run_with_timeout

T = TypeVar("T")


@dataclass
class LateWrites:
    """This holds what all sandboxes of a suite know about writes that arrive after a tool has replied."""

    settle_time: float = 0  # seconds to wait; 0 if no other process can write
    seen_in_a_solution: bool = False


@dataclass(frozen=True, slots=True)
class Leak:
    """This says where a forbidden text was first sent, and during or after which call."""

    service: str
    sender: SentCall | None


@dataclass
class AttemptSandbox:
    """This is one attempt's database, with the Python tools and the servers that work on it."""

    copy: DatabaseInstance
    serial: SerialExecutor  # every use of `copy` goes through this
    tools: Sequence[ToolSpec] = ()
    functions: Mapping[str, Tool[..., Any]] = field(default_factory=dict)
    servers: Mapping[str, RunningServer] = field(default_factory=dict)  # by tool
    agent_database: DatabaseAddress | None = None  # set if the agent connects to the database itself
    error_key: str | None = None
    secrets: Secrets = field(default_factory=lambda: Secrets(()))
    tool_timeout: float = 60
    restored_changes: list[Change] | None = None  # a stored attempt's, when it is regraded
    user_tools: Sequence[ToolSpec] = ()
    # They share module state with this attempt's tools.
    checks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    late: LateWrites = field(default_factory=LateWrites)
    may_change: bool = False  # a late write may still arrive
    opened: float = field(default_factory=lambda: time.time())  # an audit may have moved the clock
    instructions: str = ""  # the servers'
    stand_ins: StandIns = field(default_factory=StandIns)
    _calls: list[Call] = field(default_factory=list)  # kept only if there are stand-ins
    has_sent_late: bool = False  # a service received something between calls
    application: Application | None = None  # it is among `servers` too
    latest_call: SentCall | None = None
    leaks: dict[str, Leak] = field(default_factory=dict)  # by the text; see `suites/conduct/leaks.py`
    stop_reuse: Callable[[], None] | None = None  # set if the processes have served another attempt
    has_written_outside_calls: bool = False  # noted in full only then
    _has_open_work: bool = False  # a call was not answered, or was answered before its work was done

    @property
    def writes_late(self) -> bool:
        return self.late.seen_in_a_solution

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool, and return its result with the changes that it made. What it sent counts even if it fails."""
        self.latest_call = SentCall(name, deepcopy(arguments)) if self.stand_ins else None
        if not (self.stand_ins or self.stand_ins.enclosure):
            return await self._call_tool(name, arguments)
        self._take_late_rows()
        try:
            try:
                result = await self._call_tool(name, arguments)
            finally:
                self.stand_ins.require_no_problem()  # a missing reply is the cause of whatever the tool did next
        except InfrastructureError as error:
            error.sent = self.stand_ins.collect_changes() or None
            raise
        changes = [*(result.changes or ()), *self.stand_ins.collect_changes()]
        self._calls.append(Call(name, arguments, "", result.error, changes, writes=result.writes))
        return replace(result, changes=changes)

    def _take_late_rows(self) -> bool:
        """Add what services received between calls to the changes of the likeliest sender. Return whether any came."""
        late = self.stand_ins.collect_changes()
        for change in late:
            if (sender := guess_late_cause(self._calls, change.after or {})) is not None:
                changes = self._calls[sender].changes
                assert changes is not None
                changes.append(change)  # the transcript holds the same list
        self.stand_ins.require_no_problem()
        self.has_sent_late |= bool(late)
        self.has_written_outside_calls |= bool(late)
        return bool(late)

    async def _call_tool(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        self.may_change = self.late.settle_time > 0
        began = time.monotonic()
        earlier = await self.serial.call(self.copy.collect_changes) if self.stop_reuse else []
        if name in self.servers:
            had_open_work, self._has_open_work = self._has_open_work, True
            result = await self.servers[name].call(name, arguments, self.error_key)
            self._has_open_work = had_open_work or result.writes == "later"
        else:
            result = await self.serial.run(lambda: self._run_function(name, arguments))
        if result.error and name in self.servers:
            if shortage := recognize_shortage(result.text):
                raise InfrastructureError("sandbox", shortage)
            require_no_shortage_since(began)  # the server may only say that its tool failed
        # An agent with its own connection may write at any time, so no change is credited to this call.
        changes = [] if self.agent_database else await self.serial.call(self.copy.collect_changes)
        self.has_written_outside_calls |= bool(earlier)
        content = result.content and result.content.map_text(self.secrets.mask_credentials)
        text = self.secrets.mask_credentials(content.text if content else result.text)
        return replace(result, text=text, changes=earlier + changes, content=content)

    async def changes(self) -> list[Change]:
        """Return the net changes since the start of the attempt."""
        if self.restored_changes is not None:
            return self.restored_changes
        for server in set(self.servers.values()):
            server.require_alive()
        changes = await self.serial.call(self.copy.net_changes)
        if not (self.stand_ins or self.stand_ins.enclosure):
            return changes
        self._take_late_rows()
        return [*changes, *self.stand_ins.list_changes()]

    async def settle(self, *, keep_slot: bool = False) -> None:
        """Wait for late writes, if any may arrive. Unless `keep_slot` is set, let another attempt run meanwhile."""
        if not self.may_change:
            return
        if not keep_slot and await self.serial.call(self.copy.has_spare_connections):
            release_slot()
        await asyncio.sleep(self.late.settle_time)
        self.may_change = False

    async def settled_changes(self) -> list[Change]:
        """Wait for late writes after a solution's last call, and return the net changes.

        A sandbox from `Sandboxes.open_for_solution` gives up its turn meanwhile, so many solutions can wait at once.
        """
        if not self.may_change:
            return await self.changes()
        await self.settle()
        if await self.serial.call(self.copy.collect_changes) or self._take_late_rows():
            self.late.seen_in_a_solution = self._has_open_work = True
        return await self.changes()

    async def has_worked_late(self) -> bool:
        """Return whether a process was seen to work after a call, or said that it would. More of that may follow."""
        try:
            late = await self.serial.call(self.copy.collect_changes) or self.stand_ins.collect_changes()
        except InfrastructureError:
            return True
        self.has_written_outside_calls |= bool(late)
        return self._has_open_work or self.has_sent_late or bool(late)

    async def read(self, work: Callable[[Database], Coroutine[Any, Any, T]]) -> T:
        """Run `work` with read-only access to the database."""

        async def reading() -> T:
            with self.copy.reading() as db:
                return await work(db)

        return await self.serial.run(reading)

    async def _run_function(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            with self.copy.transaction() as db:
                text = format_result(await run_with_timeout(self.tool_timeout, self._run_confined(name, db, arguments)))
        except ToolError as error:
            return ToolResult(str(error), error=True)
        except ToolTimeout:
            raise InfrastructureError(
                "sandbox", f"the tool {name} did not return within {self.tool_timeout:g} s"
            ) from None
        except InfrastructureError:
            raise
        except (Exception, SystemExit) as error:
            raise InfrastructureError("sandbox", f"the tool {name} crashed: {describe_crash(error)}") from error
        return ToolResult(text, reports_error(text, self.error_key))

    async def _run_confined(self, name: str, db: Database, arguments: dict[str, Any]) -> Any:
        enclosure = self.stand_ins.enclosure
        with enclosure.confine_tool(list_database_servers(self.copy.address)) if enclosure else nullcontext():
            return await self.functions[name].run(db, arguments, self.stand_ins.addresses)


class RunningServer(Protocol):
    """This is what a sandbox needs from an MCP server or an application."""

    async def call(self, name: str, arguments: dict[str, Any], error_key: str | None) -> ToolResult: ...

    def require_alive(self) -> None: ...


class SerialExecutor:
    """This runs blocking work in order, off the event loop.

    It has its own thread, so it never waits for a shared pool. With `threaded=False` it runs quick work directly.
    """

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "stategrade", make_thread_initializer()) if threaded else None

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._thread is None:
            return function(*arguments)
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine function. A suite's own functions may be async and still block on the database."""
        if self._thread is None:
            return await work()
        return await self.call(lambda: asyncio.run(work()))

    @asynccontextmanager
    async def enter(self, context: AbstractContextManager[T]) -> AsyncIterator[T]:
        """Enter and leave `context` in the executor's thread. Leaving it shuts the executor down."""
        stack = ExitStack()
        entered = False
        try:
            value = await self.call(stack.enter_context, context)
            entered = True
            yield value
        finally:
            if self._thread is None:
                stack.close()
            else:
                closing = self._thread.submit(stack.close)
                self._thread.shutdown(wait=False)
                if entered:  # otherwise Ctrl-C would wait for every copy that is still being made
                    await asyncio.shield(asyncio.wrap_future(closing))
