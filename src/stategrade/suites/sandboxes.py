"""Makes a suite's sandboxes out of its store, its Python tools and its servers."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager, nullcontext
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stategrade.core.changes import Row
from stategrade.core.concurrency import MOST_SETTLING, MOST_SETTLING_WITH_PROCESSES, Turns
from stategrade.core.errors import BadInput, InfrastructureError, unknown
from stategrade.core.io.config_files import folders_of
from stategrade.core.io.text import SQLITE_HEADER, digest
from stategrade.core.protocols import ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.sandbox.attempt import AttemptSandbox, LateWrites, RunningServer, SerialExecutor
from stategrade.sandbox.source.file_watch import save_content, watching_file
from stategrade.sandbox.source.guard import GuardedSource, NoGuard, SourceGuard
from stategrade.sandbox.source.names import FileNames
from stategrade.sandbox.stores.base import DatabaseInstance, StartRows, Store, UnfitRows
from stategrade.sandbox.stores.snapshots import SnapshotStore
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.template import list_changed_tables
from stategrade.sandbox.tools.knowledge import knowledge_tool
from stategrade.sandbox.tools.mcp.config import ServerConfig
from stategrade.suites.code.isolation import AttemptCode, SuiteCode
from stategrade.suites.tasks import TaskRules

if TYPE_CHECKING:
    from stategrade.sandbox.tools.mcp.server import ServerProcess


# MERGED: Says which clocks an attempt reads, for the run's record.
def clock_conditions(
    now: datetime, store: Store, servers: Sequence[ServerConfig], hands_database: bool
) -> dict[str, str]:
    """Return the suite's time, and where there is more than one clock, the words that reports show in its place.

    Call it once each server has been started, since only then is it known whose clock could be set.
    """
    conditions = {"clock": now.isoformat()}
    real = [*_real_in_servers(servers), *["the agent"] * hands_database]
    if not isinstance(store, SqliteStore):
        real.append("the backend" if isinstance(store, SnapshotStore) else "PostgreSQL")
    if not (servers or real):
        return conditions
    parts = []
    if held := [server for server in servers if server.clock_reach.is_set]:
        parts.append(f"{now.isoformat()} in {_named(held, servers)}")
    elif not (servers or hands_database):
        parts.append(f"{now.isoformat()} in db.now")
    if real:
        parts.append(f"real in {' and '.join(real)}")
    return conditions | {"clocks": ", but ".join(parts)}


def _real_in_servers(servers: Sequence[ServerConfig]) -> list[str]:
    real = []
    for is_told in (False, True):
        if unset := [s for s in servers if not s.clock_reach.is_set and s.mentions("{now}") == is_told]:
            real.append(_named(unset, servers) + " (except where {now} is used)" * is_told)
    for server in servers:
        if server.clock_reach.is_set and server.clock_reach.real_in:
            real.append(f"{', '.join(server.clock_reach.real_in)} under {_named([server], servers)}")
    return real


def _named(some: Sequence[ServerConfig], servers: Sequence[ServerConfig]) -> str:
    names = "" if len(some) == len(servers) else f" {', '.join(server.name for server in some)}"
    return f"the server{'s' * (len(some) > 1)}{names}"


# MERGED: Makes the guard for a suite's source.
def guard_for(database: Path | str, store: Store, folder: Path, allowed: Sequence[str]) -> SourceGuard | NoGuard:
    """Return a guard that lets the `allowed` files name the source."""
    folder = folder.resolve()
    if isinstance(database, str):
        from stategrade.sandbox.stores.postgres.store import PostgresStore

        assert isinstance(store, PostgresStore)
        source = store.guarded_source(database)
    elif isinstance(store, SqliteStore) and _is_database_file(database):
        path = database.resolve()
        names = FileNames(path, list(dict.fromkeys([Path.cwd(), folder, database.absolute().parent, path.parent])))
        changes = partial(list_changed_tables, store.template, path)
        save = partial(save_content, store.template.connection, path)
        source = GuardedSource(names, lambda: f" {path}", watching_file, changes, save)
    else:
        return NoGuard()
    return SourceGuard(source, folder, [(folder / os.path.expanduser(file)).resolve() for file in allowed])


def code_folders(servers: Sequence[ServerConfig], code: SuiteCode) -> list[Path]:
    """Return the folders of the servers, and those of the Python files if they can reach a database by themselves."""
    of_servers = (folders_of([*server.command, *server.env.values()], server.folder) for server in servers)
    return [
        *(folder for folders in of_servers for folder in folders),
        *([] if code.is_self_contained else code.folders),
    ]


def _is_database_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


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
            of_store = await stack.enter_async_context(SerialExecutor(self.store.blocks).holding(self.store.running()))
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

    async def _copy(
        self, start: StartRows, stack: AsyncExitStack
    ) -> tuple[DatabaseInstance, SerialExecutor, AttemptCode]:
        await stack.enter_async_context(self._guard.stopping())
        await stack.enter_async_context(self._turn)
        if (seconds := self._quiet_at - time.monotonic()) > 0:  # else a late write would land in this one
            await asyncio.sleep(seconds)
        lane = SerialExecutor(self.store.blocks)
        copy, code = await stack.enter_async_context(lane.holding(self._fresh(start)))
        stack.enter_context(self._guard.standing_in(copy.address))
        return copy, lane, code

    @contextmanager
    def _fresh(self, start: StartRows) -> Iterator[tuple[DatabaseInstance, AttemptCode]]:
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

    async def _start(self, config: ServerConfig, copy: DatabaseInstance, stack: AsyncExitStack) -> "ServerProcess":
        from stategrade.sandbox.tools.mcp.server import started  # the MCP client takes a second to import

        return await stack.enter_async_context(started(config, copy.address, self._secrets))

    async def _list_served_tools(self) -> None:
        owners, self._served = dict.fromkeys(self._functions, "the suite"), []
        async with AsyncExitStack() as stack:
            try:
                copy, _, _ = await self._copy({}, stack)
            except (InfrastructureError, UnfitRows) as error:
                raise BadInput(str(error)) from None
            for config in self.servers:
                try:
                    tools = await (await self._start(config, copy, stack)).list_tools()
                except InfrastructureError as fault:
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
