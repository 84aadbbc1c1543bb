"""Makes a suite's sandboxes out of its store, its Python tools and its servers."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import asdict, replace
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any

from stategrade.core.changes import Row
from stategrade.core.errors import BadInput, Fault, unknown
from stategrade.core.files import digest
from stategrade.core.protocols import ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.core.settling import MOST_SETTLING, MOST_SETTLING_WITH_PROCESSES, Turns
from stategrade.sandbox.attempt import AttemptSandbox, RunningServer
from stategrade.sandbox.knowledge import knowledge_tool
from stategrade.sandbox.lane import Lane
from stategrade.sandbox.late_writes import LateWrites
from stategrade.sandbox.server_config import ServerConfig
from stategrade.sandbox.snapshots import SnapshotStore
from stategrade.sandbox.source.guard import NoGuard, SourceGuard
from stategrade.sandbox.stores import Copy, StartRows, Store, UnfitRows
from stategrade.suites.attempt_code import AttemptCode, SuiteCode
from stategrade.suites.clocks import clock_conditions
from stategrade.suites.source import code_folders
from stategrade.suites.tasks import TaskRules

if TYPE_CHECKING:
    from stategrade.sandbox.mcp_server import ServerProcess

_SOLUTIONS_AT_ONCE = 8


class Sandboxes:
    def __init__(
        self,
        store: Store,
        code: SuiteCode,
        servers: Sequence[ServerConfig],
        guard: SourceGuard | NoGuard,
        *,
        hands_database: bool,
        error_key: str | None,
        tool_timeout: float,
        secrets: Secrets,
        now: datetime,
        user_tools: Mapping[str, str],
        irreversible: Mapping[str, str] | None,
        late: LateWrites,
    ) -> None:
        self._code, self._late, self._guard = code, late, guard
        self.most_settling = MOST_SETTLING_WITH_PROCESSES if servers else MOST_SETTLING
        if store.one_at_a_time or not late.settle_time:
            self.most_settling = 0
        self._solutions = Turns(_SOLUTIONS_AT_ONCE, self.most_settling)
        self._quiet_at = 0.0  # when the one backend can no longer be written to for the sandbox before
        self.store, self.servers, self._functions = store, servers, code.tools
        self._hands_database, self._error_key, self._secrets, self._now = hands_database, error_key, secrets, now
        self._tool_timeout = tool_timeout
        self._named_as_users = user_tools  # with the place in suite.yaml of each
        self._named_as_irreversible = irreversible
        self._set_tools([tool.spec for tool in self._functions.values()])
        self._served: list[list[ToolSpec]] = []  # for each server
        self._turn: AbstractAsyncContextManager[Any] = nullcontext()
        self._conditions: Mapping[str, str] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Mapping[str, str]]:
        """Inside another such block, it uses what that one has prepared."""
        if self._conditions is not None:
            yield self._conditions
            return
        async with AsyncExitStack() as stack:
            of_store = await stack.enter_async_context(Lane(self.store.blocks).holding(self.store.running()))
            stack.enter_context(self._guard.around_suite(code_folders(self.servers, self._code)))
            await stack.enter_async_context(self._guard.stopping())
            self._solutions = Turns(_SOLUTIONS_AT_ONCE, self.most_settling)  # each run may have another event loop
            if self.store.one_at_a_time:
                self._turn = asyncio.Lock()
            conditions = dict(of_store)
            if self.servers:
                await self._list_served_tools()
                conditions["servers' tools"] = digest([list(map(asdict, tools)) for tools in self._served])
            # Only now, since a server's first start shows whether its clock can be set.
            conditions = clock_conditions(self._now, self.store, self.servers, self._hands_database) | conditions
            self._conditions = conditions
            try:
                yield conditions
            finally:
                self._conditions = None

    @asynccontextmanager
    async def open(self, rules: TaskRules, *, with_tools: bool = True) -> AsyncIterator[AttemptSandbox]:
        async with AsyncExitStack() as stack:
            try:
                copy, lane, code = await self._copy(rules.start, stack)
            except UnfitRows as error:
                raise BadInput(f"{rules.start_place}: these rows do not fit the database: {error}") from None
            if not with_tools:
                yield AttemptSandbox(copy, lane, checks=code.checks)
                return
            servers: dict[str, RunningServer] = {}
            for config, tools in zip(self.servers, self._served, strict=True):
                servers |= dict.fromkeys((tool.name for tool in tools), await self._start(config, copy, stack))
            await lane.call(copy.mark_start)  # only now, so that what a server writes as it starts does not count
            handed = copy.address if self._hands_database else None
            sandbox = AttemptSandbox(
                copy,
                lane,
                self._agents_tools,
                code.tools,
                servers,
                handed,
                self._error_key,
                self._secrets,
                self._tool_timeout,
                user_tools=self._users_tools,
                checks=code.checks,
                late=self._late,
                may_change=self._hands_database and self._late.settle_time > 0,
            )
            try:
                yield sandbox
            finally:
                if sandbox.may_change and self.store.one_at_a_time:
                    self._quiet_at = time.monotonic() + self._late.settle_time

    @asynccontextmanager
    async def open_for_solution(self, rules: TaskRules) -> AsyncIterator[AttemptSandbox]:
        """Open a sandbox when its turn comes. Any number may ask at once, but none from inside another."""
        async with self._solutions.taking(), self.open(rules) as sandbox:
            sandbox.may_change = False  # no agent is handed its database
            yield sandbox

    async def shared_rows(self, most: int) -> dict[str, list[Row]]:
        """The first rows of each table, as every task finds them."""
        async with AsyncExitStack() as stack:
            copy, lane, _ = await self._copy({}, stack)
            return {table: (await lane.call(copy.rows, table, {}))[:most] for table in self.store.tables}

    def tools_on_a_set_clock(self) -> list[str]:
        served = zip(self.servers, self._served, strict=True)
        return [tool.name for server, tools in served if server.clock_reach.is_set for tool in tools]

    def knowledge_about(self, words: str) -> str:
        """What the built-in search finds, where the suite has a knowledge base."""
        searches = (tool for tool in self._functions.values() if tool.__module__ == knowledge_tool.__module__)
        return "\n".join(passage["text"] for search in searches for passage in search(words))

    async def _copy(self, start: StartRows, stack: AsyncExitStack) -> tuple[Copy, Lane, AttemptCode]:
        await stack.enter_async_context(self._guard.stopping())
        await stack.enter_async_context(self._turn)
        if (seconds := self._quiet_at - time.monotonic()) > 0:  # else a late write would land in this one
            await asyncio.sleep(seconds)
        lane = Lane(self.store.blocks)
        copy, code = await stack.enter_async_context(lane.holding(self._fresh(start)))
        stack.enter_context(self._guard.standing_in(copy.address))
        return copy, lane, code

    @contextmanager
    def _fresh(self, start: StartRows) -> Iterator[tuple[Copy, AttemptCode]]:
        """Import the code in the lane, so that a connection which it opens belongs to the thread of its tools."""
        if not isinstance(self.store, SnapshotStore):
            with self.store.copy(start) as copy, self._guard.standing_in(copy.address), self._code.fresh() as code:
                yield copy, code
            return
        with self._code.fresh() as code:
            if code.backend is not None:
                self.store.use(code.backend)
            with self.store.copy(start) as copy:
                yield copy, code

    async def _start(self, config: ServerConfig, copy: Copy, stack: AsyncExitStack) -> "ServerProcess":
        from stategrade.sandbox.mcp_server import started  # the MCP client takes a second to import

        return await stack.enter_async_context(started(config, copy.address, self._secrets))

    async def _list_served_tools(self) -> None:
        owners, self._served = dict.fromkeys(self._functions, "the suite"), []
        async with AsyncExitStack() as stack:
            try:
                copy, _, _ = await self._copy({}, stack)
            except (Fault, UnfitRows) as error:
                raise BadInput(str(error)) from None
            for config in self.servers:
                try:
                    tools = await (await self._start(config, copy, stack)).list_tools()
                except Fault as fault:
                    raise BadInput(f"{config.place}: {fault}") from None
                if not tools:
                    raise BadInput(f"{config.place}: the server {config.name} has no tools")
                for tool in tools:
                    if tool.name in owners:
                        raise BadInput(f"{config.place}: {owners[tool.name]} has a tool named {tool.name} too")
                    owners[tool.name] = f"the server {config.name}"
                self._served.append(tools)
        for name, place in {**self._named_as_users, **(self._named_as_irreversible or {})}.items():
            if name not in owners:
                raise BadInput(f"{place}: {unknown('tool', name, owners)}")
        self._set_tools([*chain(*self._served), *(function.spec for function in self._functions.values())])

    def _set_tools(self, tools: Sequence[ToolSpec]) -> None:
        listed = self._named_as_irreversible
        # A server's `destructiveHint` may only mean that a tool overwrites rows.
        self.irreversible = {*(listed or ()), *(name for name, f in self._functions.items() if f.spec.irreversible)}
        if listed is not None:
            tools = [replace(tool, irreversible=tool.name in self.irreversible) for tool in tools]
        self.tools = [replace(tool, user=True) if tool.name in self._named_as_users else tool for tool in tools]
        self._agents_tools = [tool for tool in self.tools if not tool.user]
        self._users_tools = [tool for tool in self.tools if tool.user]
