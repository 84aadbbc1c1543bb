"""Gives each play of an audit its sandbox, without making every play wait for late writes.

Most backends write before they answer. So a play's result is used at once, while its sandbox stays open for the settle
time. If anything lands in that time, the audit starts again, and then every play waits.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from stategrade.core.changes import Change
from stategrade.core.errors import Fault
from stategrade.core.protocols import Backend, Provisions, Sandbox, SharedSandbox
from stategrade.core.settling import Turns
from stategrade.core.task import Task

Work = Callable[[Sandbox], Awaitable[list[Change]]]  # it returns the changes that it went by


class LateWriteMissed(Exception):
    """A write landed after a play's result had been used."""


class AuditSandboxes:
    def __init__(self, provisions: Provisions, jobs: int, *, waits: bool) -> None:
        self.waits = waits
        self._turns, self._has_one_backend = Turns(jobs, provisions.most_settling), provisions.one_sandbox_at_a_time
        self._open: set[asyncio.Task[None]] = set()
        self._has_missed = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Wait at the end for the sandboxes that are still open. Raises `LateWriteMissed`."""
        try:
            yield
            await asyncio.gather(*self._open, return_exceptions=True)
        finally:
            for holder in self._open:
                holder.cancel()
            await asyncio.gather(*self._open, return_exceptions=True)
        self._require_none_missed()

    async def use(self, backend: Backend, task: Task, work: Work) -> None:
        """Do `work` in a fresh sandbox. Raises `Fault` and `LateWriteMissed`."""
        self._require_none_missed()
        is_done = asyncio.get_running_loop().create_future()
        # In a task of its own, because an MCP client must end in the task that began it.
        holder = asyncio.create_task(self._hold(backend, task, work, is_done))
        self._open.add(holder)
        holder.add_done_callback(self._open.discard)
        try:
            await asyncio.wait([holder, is_done], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holder.cancel()
            await asyncio.wait([holder])
            raise
        if not is_done.done():
            holder.result()

    async def _hold(self, backend: Backend, task: Task, work: Work, is_done: asyncio.Future[None]) -> None:
        async with self._turns.taking(), backend.sandbox(task) as sandbox:
            changes = await work(sandbox)
            if self.waits or not isinstance(sandbox, SharedSandbox) or not sandbox.may_change:
                return
            if self._has_one_backend:  # no wait can overlap, so the solutions have to speak for the other plays
                sandbox.may_change = sandbox.writes_late
                self._has_missed |= sandbox.writes_late
                return
            is_done.set_result(None)
            try:
                await sandbox.settle()
                has_changed = await sandbox.changes() != changes
            except Fault:  # such as a server that dies late, which a run would meet too
                has_changed = True
            self._has_missed |= has_changed

    def _require_none_missed(self) -> None:
        if self._has_missed:
            raise LateWriteMissed
