"""Build a suite's sandboxes from its store, its Python tools, its servers and its application."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from stategrade.core.changes import Row
from stategrade.core.concurrency import MAX_SETTLING, MAX_SETTLING_WITH_PROCESSES, JobSlots
from stategrade.core.errors import BadInput, InfrastructureError, describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.protocols import Application, ToolSpec
from stategrade.core.secrets import Secrets
from stategrade.sandbox.attempt import AttemptSandbox, LateWrites, SerialExecutor
from stategrade.sandbox.containment.enclosure import Containment
from stategrade.sandbox.services.config import ServiceConfig
from stategrade.sandbox.services.stand_ins import StandIns, open_stand_ins
from stategrade.sandbox.source.guard import SourceGuards
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, StartKeys, StartRows, Store
from stategrade.sandbox.stores.disk import wait_for_room
from stategrade.sandbox.tools.app.config import AppConfig
from stategrade.sandbox.tools.knowledge import make_knowledge_tool
from stategrade.sandbox.tools.launch import ProcessConfig
from stategrade.sandbox.tools.mcp.config import ServerConfig
from stategrade.suites.backends import Backend, BackendPool
from stategrade.suites.clocks import describe_clocks, list_real_clocks
from stategrade.suites.code.isolation import AttemptCode, SuiteCode
from stategrade.suites.code.writes import has_write
from stategrade.suites.services import wrap_reply_function
from stategrade.suites.source_guard import list_code_folders
from stategrade.suites.tasks import TaskRules

if TYPE_CHECKING:
    from stategrade.sandbox.tools.app.application import AppProcess
    from stategrade.sandbox.tools.mcp.server import ServerProcess

    ToolProcess = ServerProcess | AppProcess


_SOLUTIONS_AT_ONCE = 8
_COPIES_FOR_REUSE = 3  # the process's own, the saved one, and the journal while that is restored
_NOT_IN_DIGEST = ("presumed_destructive", "validate_arguments", "listed")


class Sandboxes:
    """Opens a fresh sandbox for each attempt, and for each play of a solution."""

    def __init__(
        self,
        store: Store,
        code: SuiteCode,
        servers: Sequence[ProcessConfig],
        guard: SourceGuards,
        *,
        gives_database_access: bool,
        error_key: str | None,
        tool_timeout: float,
        secrets: Secrets,
        now: datetime,
        user_tools: Mapping[str, str],
        end_tools: Mapping[str, str],
        irreversible: Mapping[str, str] | None,
        late: LateWrites,
        services: Sequence[ServiceConfig] = (),
        containment: Containment | None = None,
    ) -> None:
        self._containment = containment
        self.services = services
        self.store = store
        self.servers = servers
        self._code = code
        self._functions = code.tools
        self._guard = guard
        self._hands_database = gives_database_access
        self._error_key = error_key
        self._secrets = secrets
        self._now = now
        self.late = late
        self.writes_may_be_late = late.settle_time > 0 and not gives_database_access  # and a call is behind each
        self.max_settling = MAX_SETTLING_WITH_PROCESSES if servers else MAX_SETTLING
        if store.shares_one_backend or not late.settle_time:
            self.max_settling = 0
        self.reuses_processes = any(server.reuse for server in servers)
        if self.reuses_processes:  # an attempt that made room while it waited would cost a new process
            self.max_settling = 0
        self._pool: BackendPool | None = None
        self._room_for_reuse: int | None = None  # counted before any backend is kept
        self._first_eras = self._list_eras()
        self._solution_turns = JobSlots(_SOLUTIONS_AT_ONCE, self.max_settling)
        self._quiet_at = 0.0  # for a single backend: when the previous sandbox's late writes are over
        self._tool_timeout = tool_timeout
        self._listed_user_tools = user_tools  # maps each name to its place in suite.yaml
        self._listed_end_tools = end_tools
        self._listed_irreversible = irreversible
        self.later_tools: dict[str, ToolSpec] = {}  # those that a server did not list at first
        self.instructions = ""
        self._set_tools([tool.spec for tool in self._functions.values()])
        self._served: list[list[ToolSpec]] = []  # the tools of each server
        self._slot: AbstractAsyncContextManager[Any] = nullcontext()
        self._conditions: Mapping[str, str] | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Mapping[str, str]]:
        """Start what all sandboxes share, and yield the conditions to record. A nested call reuses the outer one."""
        if self._conditions is not None:
            yield self._conditions
            return
        async with AsyncExitStack() as stack:
            store_conditions = await stack.enter_async_context(
                SerialExecutor(self.store.is_blocking).enter(self.store.running())
            )
            is_sealed = bool(self._containment and self._containment.is_sealed and self._code.is_self_contained)
            stack.enter_context(self._guard.around_suite(list_code_folders(self.servers, self._code), is_sealed))
            await stack.enter_async_context(self._guard.stop_on_write())
            self._room_for_reuse = None
            if self.reuses_processes and (copies := self.store.count_copies_on_disk()) is not None:
                self._room_for_reuse = max(copies // _COPIES_FOR_REUSE, 1)
            at_once = min(_SOLUTIONS_AT_ONCE, self._room_for_reuse or _SOLUTIONS_AT_ONCE)
            self._solution_turns = JobSlots(at_once, self.max_settling)  # each run may have another event loop
            if self.store.shares_one_backend:
                self._slot = asyncio.Lock()
            conditions = dict(store_conditions)
            if self._containment:
                conditions |= stack.enter_context(self._containment.running())
            if self.servers:
                await self._list_served_tools()
                conditions["servers' tools"] = digest([list(map(_describe_tool, tools)) for tools in self._served])
            if self.servers and not self.store.shares_one_backend:
                self._pool = BackendPool(self._start_backend, self.servers, StartKeys(self.store.tables))
                stack.push_async_callback(self._pool.close)
            # This comes last, because a server's first start shows whether its clock can be set.
            conditions = describe_clocks(self._now, self.store, self.servers, self._hands_database) | conditions
            self._conditions = conditions
            try:
                yield conditions
            finally:
                self._conditions = self._pool = None

    @asynccontextmanager
    async def open(self, rules: TaskRules, *, with_tools: bool = True) -> AsyncIterator[AttemptSandbox]:
        """Open a sandbox in the task's start state. Without tools, it serves only to read and to run checks."""
        async with AsyncExitStack() as stack:
            try:
                if with_tools:
                    backend = await self._take_backend(rules.start, stack)
                else:
                    backend = Backend(*await self._open_instance(rules.start, stack), StandIns(), ())
            except RowsRejected as error:
                raise BadInput(f"{rules.start_place}: these rows do not fit the database: {error}") from None
            database, executor, code = backend.database, backend.executor, backend.code
            stand_ins, servers = backend.stand_ins, backend.servers
            if not with_tools:
                yield AttemptSandbox(database, executor, checks=code.checks)
                return
            handed = database.address if self._hands_database else None
            sandbox = AttemptSandbox(
                database,
                executor,
                self._agents_tools,
                code.tools,
                {},
                handed,
                self._error_key,
                self._secrets,
                self._tool_timeout,
                user_tools=self._users_tools,
                checks=code.checks,
                late=self.late,
                may_change=self._hands_database and self.late.settle_time > 0,
                instructions=_join_instructions(servers),
                stand_ins=stand_ins,
                application=next((server for server in servers if isinstance(server, Application)), None),
                stop_reuse=self._pool.stop_reuse if self._pool and backend.is_reused else None,
            )
            for server in servers:
                server.on_tools_changed = partial(self._offer_tools, sandbox, servers)
            if servers:
                self._offer_tools(sandbox, servers)
            try:
                yield sandbox
                if self.reuses_processes:
                    await sandbox.settle()  # if nobody has, as in a preview
                    backend.may_be_busy = await sandbox.has_worked_late()
            finally:
                if sandbox.may_change and self.store.shares_one_backend:
                    self._quiet_at = time.monotonic() + self.late.settle_time

    @asynccontextmanager
    async def open_for_solution(self, rules: TaskRules) -> AsyncIterator[AttemptSandbox]:
        """Wait for a free turn, and open a sandbox. Any number of callers may wait, but calls must not be nested."""
        async with self._solution_turns.acquire(), self.open(rules) as sandbox:
            sandbox.may_change = False  # no agent has this database's address
            yield sandbox

    @property
    def has_learnt_from_calls(self) -> bool:
        """Return whether a call has shown that a server has more tools, or needs a later protocol."""
        return bool(self.later_tools) or self._first_eras != self._list_eras()

    def _list_eras(self) -> list[bool]:
        return [server.era.has_handshake for server in self.servers if isinstance(server, ServerConfig)]

    def count_room_on_disk(self) -> int | None:
        """Return how many sandboxes this machine's disk has room for, or None if their copies are kept elsewhere."""
        return self._room_for_reuse or self.store.count_copies_on_disk()

    def start_ahead(self, rules: TaskRules) -> None:
        """Start the processes of an attempt that is to come."""
        if self._pool:
            self._pool.start_ahead(rules.start)

    def digest_state(self) -> str | None:
        """Return a digest of what a solution meets in the running suite, except files. None if that cannot be known."""
        assert self._conditions is not None
        stores = [store.digest_state() for store in self.store.by_name.values()]
        if not self.servers or self._containment is None or self._containment.allowed or None in stores:
            return None
        # A run, too, grades by what a solution did a while ago. But no deadline on the hour may pass in between.
        has_real_clock = self._functions or self.store.real_clock_in or list_real_clocks(self.servers)
        hours = f"{datetime.now().astimezone():%F %H %z} {time.time() // 3600}" if has_real_clock else ""
        return digest([stores, dict(self._conditions), self.instructions, hours])

    async def read_shared_rows(self, most: int) -> dict[str, list[Row]]:
        """Return up to `most` rows of each table, from the start state that all tasks share."""
        async with AsyncExitStack() as stack:
            database, executor, _ = await self._open_instance({}, stack)
            return {table: await executor.call(database.first_rows, table, most) for table in self.store.tables}

    def list_tools_with_set_clock(self) -> list[str]:
        """Return the tools of the servers whose clocks start at the suite's time."""
        served = zip(self.servers, self._served, strict=True)
        return [tool.name for server, tools in served if server.clock_status.is_set for tool in tools]

    def list_writing_tools(self) -> list[str]:
        """Return the Python tools whose code writes, and the application's operations whose method may."""
        of_apps = (tools for s, tools in zip(self.servers, self._served, strict=True) if isinstance(s, AppConfig))
        operations = [tool.name for tool in chain(*of_apps) if tool.presumed_destructive]
        return [*operations, *(name for name, function in self._functions.items() if has_write(function))]

    def find_unknown_name(self) -> str | None:
        """Return the error for a tool that suite.yaml names and that no server has been seen to offer, or None."""
        known = [tool.name for tool in self.tools]
        listed = (
            {**self._listed_user_tools, **self._listed_end_tools, **(self._listed_irreversible or {})}
            if self.servers
            else {}
        )
        unknown = ((name, place) for name, place in listed.items() if name not in known)
        return next((f"{place}: {describe_unknown('tool', name, known)}" for name, place in unknown), None)

    def search_knowledge(self, words: str) -> str:
        """Return the passages that the built-in search finds, or "" if the suite has no knowledge base."""
        searches = (tool for tool in self._functions.values() if tool.__module__ == make_knowledge_tool.__module__)
        return "\n".join(passage["text"] for search in searches for passage in search(words))

    async def _take_backend(self, start: StartRows, stack: AsyncExitStack) -> Backend:
        """Return a backend at the start of an attempt, which lasts until `stack` closes."""
        if self._pool is None:
            backend = await self._start_backend(start, stack)
            await backend.mark_start()
            return backend
        await stack.enter_async_context(self._guard.stop_on_write())
        backend = await stack.enter_async_context(self._pool.take(start))
        stack.enter_context(self._guard.redirect_to_copy(backend.database.address))
        if backend.is_reused:  # only the processes are, and the suite's own code is imported afresh
            imports = ExitStack()
            stack.push_async_callback(backend.executor.call, imports.close)
            backend.code = await backend.executor.call(imports.enter_context, self._code.import_again())
            for name, function in self._import_reply_functions(stack).items():
                backend.stand_ins[name].function = function
        return backend

    async def _start_backend(self, start: StartRows, stack: AsyncExitStack) -> Backend:
        database, executor, code = await self._open_instance(start, stack)
        stand_ins = await self._start_stand_ins(stack)
        servers = [await self._start_server(config, database, stand_ins, stack) for config in self.servers]
        return Backend(database, executor, code, stand_ins, servers)

    def _import_reply_functions(self, stack: AsyncExitStack) -> dict[str, Callable[..., Any]]:
        named = {service.name: service.function for service in self.services if service.function}
        imported = stack.enter_context(self._code.import_functions(named))
        return {name: wrap_reply_function(function) for name, function in imported.items()}

    async def _open_instance(
        self, start: StartRows, stack: AsyncExitStack
    ) -> tuple[DatabaseInstance, SerialExecutor, AttemptCode]:
        """Create a database instance and a fresh import of the suite's code. Both last until `stack` closes."""
        await stack.enter_async_context(self._guard.stop_on_write())
        await stack.enter_async_context(self._slot)
        if (seconds := self._quiet_at - time.monotonic()) > 0:  # else a late write would land in this sandbox
            await asyncio.sleep(seconds)

        @asynccontextmanager
        async def open_copy() -> AsyncIterator[tuple[DatabaseInstance, SerialExecutor, AttemptCode]]:
            executor = SerialExecutor(self.store.is_blocking)
            async with executor.enter(self._create_instance(start)) as (database, code):
                yield database, executor, code

        database, executor, code = await stack.enter_async_context(wait_for_room(open_copy))
        stack.enter_context(self._guard.redirect_to_copy(database.address))
        return database, executor, code

    @contextmanager
    def _create_instance(self, start: StartRows) -> Iterator[tuple[DatabaseInstance, AttemptCode]]:
        """Create the instance and import the code.

        This runs in the sandbox's executor, so that a connection opened at import belongs to the thread of the tools.
        """
        if not any(store.code_file for store in self.store.by_name.values()):
            with (
                self.store.copy(start) as database,
                self._guard.redirect_to_copy(database.address),
                self._code.import_again() as code,
            ):
                yield database, code
            return
        with self._code.import_again() as code:
            for store in self.store.by_name.values():
                if store.code_file:
                    store.use_code(code.backends[store.code_file])
            with self.store.copy(start) as database:
                yield database, code

    async def _start_stand_ins(self, stack: AsyncExitStack) -> StandIns:
        stand_ins = StandIns()
        if self.services:
            functions = self._import_reply_functions(stack)
            stand_ins = await stack.enter_async_context(open_stand_ins(self.services, functions))
        if self._containment:
            stand_ins.enclosure = stack.enter_context(self._containment.enclose(stand_ins, stand_ins.problems))
        return stand_ins

    async def _start_server(
        self, config: ProcessConfig, database: DatabaseInstance, stand_ins: StandIns, stack: AsyncExitStack
    ) -> "ToolProcess":
        # The imports are here because the clients take up to a second to import.
        config = stand_ins.fill_config(config)
        try:
            if isinstance(config, AppConfig):
                from stategrade.sandbox.tools.app.application import run_app

                return await stack.enter_async_context(run_app(config, database, self._secrets))
            from stategrade.sandbox.tools.mcp.server import run_server

            assert isinstance(config, ServerConfig)
            return await stack.enter_async_context(run_server(config, database, self._secrets))
        finally:
            stand_ins.require_no_problem()  # a missing reply or a refused connection may be why it did not start

    async def _list_served_tools(self) -> None:
        """Start each server once to learn its tools and its instructions."""
        owners = dict.fromkeys(self._functions, "the suite")
        servers = []
        async with AsyncExitStack() as stack:
            try:
                database, _, _ = await self._open_instance({}, stack)
                stand_ins = await self._start_stand_ins(stack)
            except (InfrastructureError, RowsRejected) as error:
                raise BadInput(str(error)) from None
            for config in self.servers:
                try:
                    servers.append(await self._start_server(config, database, stand_ins, stack))
                except InfrastructureError as error:
                    raise BadInput(f"{config.place}: {error}") from None
                if not (tools := servers[-1].tools):
                    raise BadInput(f"{config.place}: {config.title} has no tools")
                for tool in tools:
                    if tool.name in owners:
                        raise BadInput(f"{config.place}: {owners[tool.name]} has a tool named {tool.name} too")
                    owners[tool.name] = config.title
            self._served = [server.tools for server in servers]
        self.instructions, self._first_eras = _join_instructions(servers), self._list_eras()
        self._set_tools([*chain(*self._served), *(function.spec for function in self._functions.values())])

    def _set_tools(self, tools: Sequence[ToolSpec]) -> None:
        listed = self._listed_irreversible
        # A server's `destructiveHint` may only mean that a tool overwrites rows.
        self.irreversible = {*(listed or ()), *(name for name, f in self._functions.items() if f.spec.irreversible)}
        first = list(map(self._apply_settings, tools))
        self._agents_tools = [tool for tool in first if not tool.user]
        self._users_tools = [tool for tool in first if tool.user]
        self.tools = list((self.later_tools | {tool.name: tool for tool in first}).values())
        if final := next((tool.name for tool in self._users_tools if tool.ends_conversation), None):
            raise BadInput(f"the tool {final} belongs to the user, and only the agent's tools can end the conversation")

    def _apply_settings(self, tool: ToolSpec) -> ToolSpec:
        if self._listed_irreversible is not None:
            tool = replace(tool, irreversible=tool.name in self.irreversible, presumed_destructive=None)
        if tool.name in self._listed_end_tools:
            tool = replace(tool, ends_conversation=True)
        return replace(tool, user=True) if tool.name in self._listed_user_tools else tool

    def _offer_tools(self, sandbox: AttemptSandbox, servers: Sequence["ToolProcess"]) -> None:
        """Give a sandbox the tools that its servers have now, and remember any new ones for grading."""
        specs = [*chain(*(server.tools for server in servers)), *(f.spec for f in self._functions.values())]
        if twice := [name for name, count in Counter(tool.name for tool in specs).items() if count > 1]:
            raise InfrastructureError("sandbox", f"a server added the tool {twice[0]}, whose name is taken")
        tools = list(map(self._apply_settings, specs))
        sandbox.tools = [tool for tool in tools if not tool.user]
        sandbox.user_tools = [tool for tool in tools if tool.user]
        sandbox.servers = {**sandbox.servers, **{tool.name: server for server in servers for tool in server.tools}}
        known = {tool.name for tool in self.tools}
        added = {tool.name: tool for tool in tools if tool.name not in known}
        self.later_tools.update(added)
        self.tools.extend(added.values())


def _describe_tool(tool: ToolSpec) -> dict[str, Any]:
    """Return what a run's digest of the tools covers. Fields that were added later stay out, so that it is stable."""
    return {name: value for name, value in asdict(tool).items() if name not in _NOT_IN_DIGEST}


def _join_instructions(servers: Sequence["ToolProcess"]) -> str:
    """Join the servers' instructions. With several servers, say which tools each is about."""
    return "\n\n".join(
        f"About {', '.join(tool.name for tool in server.tools)}:\n{server.instructions}"
        if len(servers) > 1
        else server.instructions
        for server in servers
        if server.instructions
    )
