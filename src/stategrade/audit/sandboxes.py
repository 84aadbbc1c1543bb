"""Give each play of an audit a sandbox, without making every play wait for late writes.

Most backends write before they answer. So a play's result is used at once, while its sandbox stays open for the settle
time. If a write arrives in that time, the audit starts again, and then every play waits.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from stategrade.core.changes import Change
from stategrade.core.concurrency import JobSlots
from stategrade.core.errors import InfrastructureError
from stategrade.core.protocols import Sandbox, SharedSandbox, SuiteCapabilities, SuiteRuntime
from stategrade.core.task import Task
from stategrade.suites.backends import allow_reuse

T = TypeVar("T")
Work = Callable[[Sandbox], Awaitable[list[Change]]]  # returns the changes that its result is based on


class LateWriteMissed(Exception):
    """A write arrived after a play's result had been used."""


class AuditSandboxes:
    """This opens the sandboxes of one audit. With `waits`, each play waits for late writes itself.

    A play gets new processes, except that with `reuses`, `confirm` first tries those that have served other plays.
    """

    def __init__(self, capabilities: SuiteCapabilities, jobs: int, *, waits: bool, reuses: bool = False) -> None:
        self.waits = waits
        self._reuses = reuses
        self._turns = JobSlots(jobs, capabilities.max_settling)
        self._has_one_backend = capabilities.one_sandbox_at_a_time
        self._open: set[asyncio.Task[None]] = set()
        self._has_missed = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Wait on exit for the sandboxes that are still open. Raise `LateWriteMissed` if one of them changed."""
        try:
            yield
            await asyncio.gather(*self._open, return_exceptions=True)
        finally:
            for holder in self._open:
                holder.cancel()
            await asyncio.gather(*self._open, return_exceptions=True)
        self._require_none_missed()

    async def confirm(self, check: Callable[[], Awaitable[T]], is_finding: Callable[[T], bool] = bool) -> T:
        """Return the result of a check. Only new processes can make a finding, but reused ones can rule it out."""
        if self._reuses:
            with allow_reuse(True):
                if not is_finding(result := await check()):
                    return result
        return await check()

    async def use(self, runtime: SuiteRuntime, task: Task, work: Work) -> None:
        """Do `work` in a fresh sandbox. This may raise `InfrastructureError` or `LateWriteMissed`."""
        self._require_none_missed()
        is_done = asyncio.get_running_loop().create_future()
        # Use a separate asyncio task, because an MCP client must be closed by the task that opened it.
        holder = asyncio.create_task(self._run_in_sandbox(runtime, task, work, is_done))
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

    async def _run_in_sandbox(
        self, runtime: SuiteRuntime, task: Task, work: Work, is_done: asyncio.Future[None]
    ) -> None:
        async with self._turns.acquire(), runtime.sandbox(task) as sandbox:
            changes = await work(sandbox)
            if self.waits or not isinstance(sandbox, SharedSandbox) or not sandbox.may_change:
                return
            if self._has_one_backend:  # Waits cannot overlap, so assume that every play acts like the solutions.
                sandbox.may_change = sandbox.writes_late
                self._has_missed |= sandbox.writes_late
                return
            is_done.set_result(None)
            try:
                await sandbox.settle()
                has_changed = await sandbox.changes() != changes
            except InfrastructureError:  # For example, a server died late. A run would see that too.
                has_changed = True
            self._has_missed |= has_changed

    def _require_none_missed(self) -> None:
        if self._has_missed:
            raise LateWriteMissed
