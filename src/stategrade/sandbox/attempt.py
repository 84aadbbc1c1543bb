"""One attempt's sandbox: a copy of the store, and the tools that work on it."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from stategrade.core.changes import Change
from stategrade.core.errors import Fault, ToolError, describe_crash
from stategrade.core.protocols import DatabaseAddress, ToolResult, ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.core.settling import give_up_turn
from stategrade.core.shortages import require_no_shortage_since, shortage_named_in
from stategrade.sandbox.database import Database
from stategrade.sandbox.lane import Lane
from stategrade.sandbox.late_writes import LateWrites, has_spare_connections
from stategrade.sandbox.stores import Copy
from stategrade.sandbox.time_limit import OutOfTime, within
from stategrade.sandbox.tools import Tool, reports_error, result_text

T = TypeVar("T")


class RunningServer(Protocol):
    async def call(self, name: str, arguments: dict[str, Any], error_key: str | None) -> ToolResult: ...

    def require_alive(self) -> None: ...


@dataclass
class AttemptSandbox:
    copy: Copy
    lane: Lane  # all that touches the copy goes through it
    tools: Sequence[ToolSpec] = ()
    functions: Mapping[str, Tool[..., Any]] = field(default_factory=dict)
    servers: Mapping[str, RunningServer] = field(default_factory=dict)  # by tool
    handed_database: DatabaseAddress | None = None
    error_key: str | None = None
    secrets: Secrets = field(default_factory=lambda: Secrets(()))
    tool_timeout: float = 60
    restored_changes: list[Change] | None = None
    user_tools: Sequence[ToolSpec] = ()
    checks: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # they see the state of this one's tools
    late: LateWrites = field(default_factory=LateWrites)
    may_change: bool = False
    opened: float = field(default_factory=lambda: time.time())  # an audit may have moved the clock

    @property
    def writes_late(self) -> bool:
        return self.late.seen_in_a_solution

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        self.may_change, began = self.late.settle_time > 0, time.monotonic()
        if name in self.servers:
            result = await self.servers[name].call(name, arguments, self.error_key)
        else:
            result = await self.lane.run(lambda: self._run_function(name, arguments))
        if result.error and name in self.servers:
            if shortage := shortage_named_in(result.text):
                raise Fault("sandbox", shortage)
            require_no_shortage_since(began)  # a server may say no more than that its tool failed
        # What an agent writes through its own connection is not this call's doing.
        changes = [] if self.handed_database else await self.lane.call(self.copy.collect)
        return ToolResult(self.secrets.withhold(result.text), result.error, changes)

    async def changes(self) -> list[Change]:
        if self.restored_changes is not None:
            return self.restored_changes
        for server in set(self.servers.values()):
            server.require_alive()
        return await self.lane.call(self.copy.net_changes)

    async def settle(self, *, keep_turn: bool = False) -> None:
        if not self.may_change:
            return
        if not keep_turn and (not self.late.on_postgres or await self.read(has_spare_connections)):
            give_up_turn()
        await asyncio.sleep(self.late.settle_time)
        self.may_change = False

    async def settled_changes(self) -> list[Change]:
        """Wait out the settle time after a solution's last call, and return the net changes.

        A sandbox from `Sandboxes.open_for_solution` gives up its turn meanwhile, so the waits of many plays overlap.
        """
        if not self.may_change:
            return await self.changes()
        await self.settle()
        if await self.lane.call(self.copy.collect):
            self.late.seen_in_a_solution = True
        return await self.changes()

    async def read(self, work: Callable[[Database], Coroutine[Any, Any, T]]) -> T:
        async def reading() -> T:
            with self.copy.reading() as db:
                return await work(db)

        return await self.lane.run(reading)

    async def _run_function(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            with self.copy.transaction() as db:
                text = result_text(await within(self.tool_timeout, self.functions[name].run(db, arguments)))
        except ToolError as error:
            return ToolResult(str(error), error=True)
        except OutOfTime:
            raise Fault("sandbox", f"the tool {name} did not return within {self.tool_timeout:g} s") from None
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            raise Fault("sandbox", f"the tool {name} crashed: {describe_crash(error)}") from error
        return ToolResult(text, reports_error(text, self.error_key))
