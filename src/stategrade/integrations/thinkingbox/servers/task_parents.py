"""Attempts at one task that come close together are forks of one process that has been initialised for it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from stategrade.core.errors import InfrastructureError
from stategrade.integrations.thinkingbox.launcher.search_client import WROTE_TO_SHARED_SEARCH
from stategrade.integrations.thinkingbox.servers.hidden_tools import Started, initialise, initialised, tear_down
from stategrade.integrations.thinkingbox.servers.server import Parent, Server

REMEMBERED = 4  # of the latest tasks, beside those in use


@dataclass
class _Prepared:
    server: Server
    asked: int = 0
    users: int = 0
    parent: tuple[Parent, Started] | None = None
    preparing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def close(self) -> None:
        if self.parent is None:
            return
        (parent, _), self.parent = self.parent, None
        try:
            with suppress(InfrastructureError):
                async with self.server.process_of(parent, heir=True) as process:
                    await tear_down(self.server, process)
        finally:
            parent.close()


class PreparedTasks:
    def __init__(self) -> None:
        self._tasks: dict[tuple[Server, str], _Prepared] = {}  # the latest last
        self._latest: _Prepared | None = None
        self._unfit: set[Server] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        tasks, self._tasks = list(self._tasks.values()), {}
        parents = [task.parent[0] for task in tasks if task.parent]
        try:
            await asyncio.gather(*(task.close() for task in tasks))
        finally:
            for parent in parents:
                parent.close()

    @asynccontextmanager
    async def start(self, server: Server, task: str, config: dict[str, Any]) -> AsyncIterator[Started]:
        prepared = self._tasks[server, task] = self._tasks.pop((server, task), _Prepared(server))
        # A parent is a loss for a task that is asked for once. The task before it shows which is likely.
        pays = prepared.asked > 0 or (self._latest is not None and self._latest.asked > 1)
        self._latest, prepared.asked, prepared.users = prepared, prepared.asked + 1, prepared.users + 1
        try:
            if pays and (found := await self._parent_for(prepared, config)):
                async with server.process_of(found[0]) as process:
                    yield replace(found[1], process=process)
            else:
                async with initialised(server, config) as started:
                    yield started
        except InfrastructureError as fault:
            if WROTE_TO_SHARED_SEARCH in str(fault):
                self._unfit.add(server)
            raise
        finally:
            prepared.users -= 1
            await self._forget_old_tasks()

    async def _parent_for(self, prepared: _Prepared, config: dict[str, Any]) -> tuple[Parent, Started] | None:
        server = prepared.server
        async with prepared.preparing:
            # With a running clock, a copy would have an earlier time in its records than a process of its own.
            if server in self._unfit or not (server.forks_while_serving and server.holds_clock):
                return None
            if prepared.parent and not prepared.parent[0].is_alive:
                await prepared.close()
            if prepared.parent is None:
                prepared.parent = await self._prepare(server, config)
            return prepared.parent

    async def _prepare(self, server: Server, config: dict[str, Any]) -> tuple[Parent, Started] | None:
        async with server.process() as process:
            made: Parent | list[str] | None = None
            try:
                started = await initialise(server, process, config)
                # Records that the launcher cannot see in memory may be anywhere.
                made = await process.into_parent() if started.is_watched else ["its records"]
            finally:
                if not isinstance(made, Parent):
                    await tear_down(server, process)
        if isinstance(made, list):
            self._unfit.add(server)
        return (made, started) if isinstance(made, Parent) else None

    async def _forget_old_tasks(self) -> None:
        while len(idle := [key for key, prepared in self._tasks.items() if not prepared.users]) > REMEMBERED:
            await self._tasks.pop(idle[0]).close()
