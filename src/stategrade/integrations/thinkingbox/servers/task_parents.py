"""Initialise a server once for a task, and fork that process for each attempt at the task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from stategrade.core.errors import InfrastructureError
from stategrade.integrations.thinkingbox.launcher.search_client import WROTE_TO_SHARED_SEARCH
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    InitialisedProcess,
    initialise,
    open_initialised_process,
    tear_down,
)
from stategrade.integrations.thinkingbox.servers.server import Parent, Server

MAX_IDLE_PARENTS = 4  # how many idle tasks keep their parent


@dataclass
class _TaskEntry:
    """This class tracks the attempts at one task on one server, and the parent that they are forked from."""

    server: Server
    attempts: int = 0
    active: int = 0
    parent: tuple[Parent, InitialisedProcess] | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def close(self) -> None:
        """Tear down the task's state in a last fork, and end the parent."""
        if self.parent is None:
            return
        parent, _ = self.parent
        self.parent = None
        try:
            with suppress(InfrastructureError):
                async with self.server.open_process_from(parent, owns_collection=True) as process:
                    await tear_down(self.server, process)
        finally:
            parent.close()


class TaskParents:
    """This class keeps an initialised parent for each recently used task, where forking one is safe and saves time."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[Server, str], _TaskEntry] = {}  # least recently used first
        self._latest: _TaskEntry | None = None
        self._unforkable: set[Server] = set()  # the servers whose forks would share state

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
    async def start(self, server: Server, task: str, config: dict[str, Any]) -> AsyncIterator[InitialisedProcess]:
        """Yield a process in the task's initial state: a fork of the task's parent, or a newly initialised one."""
        entry = self._tasks[server, task] = self._tasks.pop((server, task), _TaskEntry(server))
        # A parent is wasted on a task with one attempt. The previous task shows whether repeats are likely.
        is_worthwhile = entry.attempts > 0 or (self._latest is not None and self._latest.attempts > 1)
        self._latest = entry
        entry.attempts += 1
        entry.active += 1
        try:
            if is_worthwhile and (found := await self._get_parent(entry, config)):
                parent, started = found
                async with server.open_process_from(parent) as process:
                    yield replace(started, process=process)
            else:
                async with open_initialised_process(server, config) as started:
                    yield started
        except InfrastructureError as fault:
            if WROTE_TO_SHARED_SEARCH in str(fault):
                self._unforkable.add(server)
            raise
        finally:
            entry.active -= 1
            await self._evict_idle_tasks()

    async def _get_parent(self, entry: _TaskEntry, config: dict[str, Any]) -> tuple[Parent, InitialisedProcess] | None:
        server = entry.server
        async with entry.lock:
            # With a running clock, a fork's records would hold the time at which its parent was initialised.
            if server in self._unforkable or not (server.forks_while_serving and server.holds_clock):
                return None
            if entry.parent and not entry.parent[0].is_alive:
                await entry.close()
            if entry.parent is None:
                entry.parent = await self._create_parent(server, config)
            return entry.parent

    async def _create_parent(self, server: Server, config: dict[str, Any]) -> tuple[Parent, InitialisedProcess] | None:
        async with server.process() as process:
            parent: Parent | list[str] | None = None
            try:
                started = await initialise(server, process, config)
                # If the launcher cannot see the records in memory, they may be somewhere that forks share.
                parent = await process.become_parent() if started.is_watched else ["its records"]
            finally:
                if not isinstance(parent, Parent):
                    await tear_down(server, process)
        if isinstance(parent, list):
            self._unforkable.add(server)
        return (parent, started) if isinstance(parent, Parent) else None

    async def _evict_idle_tasks(self) -> None:
        while len(idle := [key for key, entry in self._tasks.items() if not entry.active]) > MAX_IDLE_PARENTS:
            await self._tasks.pop(idle[0]).close()
