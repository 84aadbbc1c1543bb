"""Keep backends running between attempts: those that were started ahead, and those that are reused.

A *backend* is a copy of the database with the stand-ins and the processes that use it.
"""

import asyncio
import contextvars
import logging
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from stategrade.core.concurrency import set_context_var
from stategrade.core.errors import InfrastructureError
from stategrade.core.io.text import digest
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.sandbox.attempt import SerialExecutor
from stategrade.sandbox.clock.dial import ClockDial
from stategrade.sandbox.clock.server_clock import freeze_server_clocks, get_clock_delay, get_frozen_time, use_clock_dial
from stategrade.sandbox.services.stand_ins import StandIns
from stategrade.sandbox.stores.base import DatabaseInstance, StartKeys, StartRows
from stategrade.sandbox.stores.restoring import CannotRestore, Restore, require_restorable
from stategrade.sandbox.tools.launch import ProcessConfig
from stategrade.suites.code.isolation import AttemptCode

if TYPE_CHECKING:
    from stategrade.sandbox.tools.app.application import AppProcess
    from stategrade.sandbox.tools.mcp.server import ServerProcess

logger = logging.getLogger(__name__)

# For a process that keeps its own time, which cannot be set back. Grading allows a time to be a minute off.
_MAX_AGE_WITH_OWN_CLOCK = 30.0  # seconds

_may_reuse = contextvars.ContextVar("may_reuse", default=True)


def allow_reuse(is_allowed: bool) -> AbstractContextManager[None]:
    """Say whether the sandboxes that open in this block may use a process that has served another."""
    return set_context_var(_may_reuse, is_allowed)


@dataclass
class Backend:
    database: DatabaseInstance
    executor: SerialExecutor
    code: AttemptCode
    stand_ins: StandIns
    servers: Sequence["ServerProcess | AppProcess"]
    is_reused: bool = False
    may_be_busy: bool = True  # with work from its last attempt

    async def mark_start(self) -> None:
        """Start an attempt. What the processes wrote and sent until now, as on startup, is not graded."""
        await self.executor.call(self.database.mark_start)
        await self.stand_ins.mark_start()

    def require_alive(self) -> None:
        for server in self.servers:
            server.require_alive()


@dataclass
class _Held:
    """This is a backend in a task of its own, which closes what it opened."""

    task: asyncio.Task[None] = field(init=False)
    started: asyncio.Future[Backend] = field(default_factory=asyncio.Future)
    is_over: asyncio.Event = field(default_factory=asyncio.Event)
    frozen_at: datetime | None = field(default_factory=get_frozen_time)  # where an audit holds its clock
    dial: ClockDial | None = None
    ready_at: float = 0
    restore: Restore | None = None
    saved: ExitStack = field(default_factory=ExitStack)  # what `restore` needs

    def end(self) -> None:
        if not (self.started.done() or self.is_over.is_set()):
            self.task.cancel()
        self.is_over.set()

    async def close(self) -> None:
        self.end()
        await asyncio.wait([self.task])


class BackendPool:
    """This hands out backends during one run."""

    def __init__(
        self,
        start: Callable[[StartRows, AsyncExitStack], Awaitable[Backend]],
        configs: Sequence[ProcessConfig],
        start_keys: StartKeys,
    ) -> None:
        self._start, self._configs, self._start_keys = start, configs, start_keys
        self._reuses = all(config.reuse for config in configs)
        self._context = contextvars.copy_context()  # a backend belongs to the run, and not to who asked for it
        self._held: dict[asyncio.Task[None], _Held] = {}
        self._ahead: dict[str, deque[_Held]] = defaultdict(deque)  # by a digest of the start rows
        self._idle: list[_Held] = []
        self._growing = asyncio.Semaphore(min(config.start_limit.count for config in configs))
        self._has_own_clock = any(config.mentions("{now}") or config.mentions("faketime") for config in configs)
        self._stack = AsyncExitStack()
        self._folder: Path | None = None
        self._numbers = count()
        self._warned: set[str] = set()

    async def close(self) -> None:
        async with self._stack:
            for held in self._held.values():
                held.end()
            await asyncio.gather(*map(asyncio.shield, self._held), return_exceptions=True)

    def stop_reuse(self) -> None:
        """Give each later attempt new processes, because these have worked on after an attempt was over."""
        self._warn("it wrote after an attempt was over; if that was the attempt's work, raise `settle_time`")
        self._reuses = False  # its next such write could come during an attempt

    def start_ahead(self, start: StartRows) -> None:
        """Start a backend for an attempt that is to come."""
        if not self._reuses:
            self._ahead[digest(start)].append(self._hold(start))

    @asynccontextmanager
    async def take(self, start: StartRows) -> AsyncIterator[Backend]:
        """Yield a backend at the start of an attempt. Raises `InfrastructureError` or `RowsRejected`."""
        reuses = self._reuses and _may_reuse.get()
        held = await (self._take_reused(start) if reuses else self._take_started(start))
        if held is None:
            async with AsyncExitStack() as stack:
                backend = await self._start(start, stack)
                await backend.mark_start()
                yield backend
            return
        try:
            if held.dial:
                held.dial.restart(get_clock_delay())
            yield held.started.result()
            if await self._rewind(held):
                self._idle.append(held)
                held = None
        finally:
            if held:
                await held.close()

    async def _take_started(self, start: StartRows) -> _Held | None:
        if not (self._ahead and (waiting := self._ahead.get(digest(start)))):
            return None
        held = waiting.popleft()
        # If it failed or has ended meanwhile, the attempt starts its own, and is not held to account for this one.
        with suppress(InfrastructureError), _ending_on_error(held):
            backend = await asyncio.shield(held.started)
            self._require_usable(held)
            await backend.mark_start()
            return held
        await held.close()
        return None

    async def _take_reused(self, start: StartRows) -> _Held | None:
        while self._reuses:
            held = await self._take_idle_or_new()
            backend = held.started.result()
            with _ending_on_error(held):
                is_fit = held.restore and held.frozen_at == get_frozen_time()
                if not is_fit or (backend.is_reused and not await self._has_rested(held)):
                    await held.close()
                    continue
                if start:
                    stored = await backend.executor.call(require_restorable(backend.database).insert_start_rows, start)
                    self._start_keys.require_same(start, stored)
                await backend.mark_start()
                backend.may_be_busy = True
                return held
        return None

    async def _take_idle_or_new(self) -> _Held:
        if self._idle:
            return self._idle.pop()
        async with self._growing:
            if self._idle:  # an attempt has ended meanwhile
                return self._idle.pop()
            held = self._hold({})
            with _ending_on_error(held):
                backend = await asyncio.shield(held.started)
                try:
                    database = require_restorable(backend.database)
                    held.restore = await backend.executor.call(database.save_state, held.saved)
                except (CannotRestore, OSError) as cause:
                    self._warn(str(cause))
                    self._reuses = False
                return held

    async def _has_rested(self, held: _Held) -> bool:
        """Return whether a backend is still as it was left after its last attempt."""
        backend = held.started.result()
        try:
            self._require_usable(held)
            changes = await backend.executor.call(backend.database.collect_changes)
        except InfrastructureError:
            return False
        if changes or backend.stand_ins.list_changes():
            self.stop_reuse()
            return False
        return True

    async def _rewind(self, held: _Held) -> bool:
        """Put a backend back into its state after startup. Return False if it must not serve another attempt."""
        backend = held.started.result()
        if not (held.restore and self._reuses):
            return False
        try:
            self._require_usable(held)
            if backend.may_be_busy or backend.stand_ins.is_answering:
                raise CannotRestore("it may still have had work to do after an attempt")
            for server in backend.servers:
                server.end_attempt()
            await backend.stand_ins.mark_start()  # first, so that whatever comes from now on is seen
            backend.database = await backend.executor.call(held.restore)
        except CannotRestore as cause:
            self._warn(str(cause))
            return False
        except InfrastructureError:
            return False
        if held.dial:
            held.dial.stop()
        backend.is_reused = True
        return True

    def _require_usable(self, held: _Held) -> None:
        backend = held.started.result()
        is_too_old = self._has_own_clock and time.monotonic() - held.ready_at > _MAX_AGE_WITH_OWN_CLOCK
        if is_too_old or held.task.done() or backend.stand_ins.has_problem():
            raise InfrastructureError("sandbox", "the backend is spent")
        backend.require_alive()

    def _hold(self, start: StartRows) -> _Held:
        held = _Held()
        held.task = asyncio.create_task(self._run(held, start), context=self._context.copy())
        self._held[held.task] = held
        held.task.add_done_callback(self._forget)
        return held

    async def _run(self, held: _Held, start: StartRows) -> None:
        async with AsyncExitStack() as stack:
            if held.frozen_at:
                stack.enter_context(freeze_server_clocks(held.frozen_at))
            elif self._configs[0].starts_at_now:
                self._folder = self._folder or self._stack.enter_context(scratch_folder())
                held.dial = ClockDial(self._folder / str(next(self._numbers)))
                stack.callback(held.dial.path.unlink)
                stack.enter_context(use_clock_dial(held.dial))
            backend = await self._start(start, stack)
            stack.push(held.saved)
            if held.dial:
                held.dial.stop()
            held.ready_at = time.monotonic()
            held.started.set_result(backend)
            await held.is_over.wait()

    def _forget(self, task: asyncio.Task[None]) -> None:
        held = self._held.pop(task)
        error = None if task.cancelled() else task.exception()
        if not held.started.done():
            held.started.set_exception(error or InfrastructureError("sandbox", "the run is over"))
            held.started.exception()  # nobody may ever ask for it

    def _warn(self, cause: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            config = self._configs[0]
            logger.warning(
                "%s: %s was started again in spite of `reuse`, because %s", config.place, config.title, cause
            )


@contextmanager
def _ending_on_error(held: _Held) -> Iterator[None]:
    try:
        yield
    except BaseException:
        held.end()
        raise
