"""Runs an agent's Python away from the run's own event loop, so that code which blocks can stop nothing but itself."""

import asyncio
import contextvars
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from stategrade.core.concurrency import raise_in_thread

SECONDS_TO_YIELD = 1.0  # for code that has been told to stop


class Stopped(BaseException):
    """Raised inside an agent's code that goes on after its attempt."""


class Job:
    """One attempt's use of a thread or of the agents' loop."""

    def __init__(self) -> None:
        self.outcome: Future[tuple[object, BaseException | None]] = Future()
        self.outcome.set_running_or_notify_cancel()  # so that only its code can end it
        self.thread: threading.Thread | None = None
        self.task: asyncio.Task[Any] | None = None
        self.is_over = False

    def settle(self, value: object = None, error: BaseException | None = None) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result((value, error))

    async def ended(self) -> tuple[object, BaseException | None]:
        return await asyncio.wrap_future(self.outcome)

    async def ends_soon(self) -> bool:
        with suppress(TimeoutError):
            if not self.outcome.done():
                await asyncio.wait_for(self.ended(), SECONDS_TO_YIELD)
        return self.outcome.done()


def start_thread(function: Callable[[], object]) -> Job:
    job = Job()

    def run() -> None:
        with suppress(Stopped):
            try:
                job.settle(function())
            except BaseException as error:
                job.settle(error=error)

    job.thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="agent", daemon=True)
    job.thread.start()
    return job


def interrupt(thread: threading.Thread) -> None:
    if thread.ident is not None and thread.is_alive():
        raise_in_thread(thread.ident, Stopped)


def stack_of(thread: threading.Thread) -> traceback.StackSummary:
    frame = sys._current_frames().get(thread.ident or 0)
    return traceback.extract_stack(frame) if frame else traceback.StackSummary()


class _DaemonThreads(ThreadPoolExecutor):
    """For `asyncio.to_thread`: attempts never queue behind each other, and one that hangs does not hold up the exit."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def pass_on(outcome: Future[tuple[object, BaseException | None]]) -> None:
            value, error = outcome.result()
            result.set_exception(error) if error else result.set_result(value)

        start_thread(partial(fn, *args, **kwargs)).outcome.add_done_callback(pass_on)
        return result


_current_job = contextvars.ContextVar[Job | None]("job", default=None)


class AgentLoop:
    """An event loop in a thread of its own. Attempts share it, as they share the clients that a module makes."""

    def __init__(self) -> None:
        self.is_stuck = False
        self._closing = False
        self._blocked_since: float | None = None
        self._owners: WeakKeyDictionary[asyncio.Task[Any], Job | None] = WeakKeyDictionary()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self._loop.set_default_executor(_DaemonThreads())
        self._life = start_thread(self._run)

    def start(self, function: Callable[[], Awaitable[object]]) -> Job:
        job = Job()
        job.thread = self._life.thread

        async def run() -> None:
            _current_job.set(job)
            job.task = asyncio.current_task()
            assert job.task is not None
            self._owners[job.task] = job
            try:
                job.settle(None if job.is_over else await function())
            except BaseException as error:
                job.settle(error=error)

        self._loop.call_soon_threadsafe(lambda: self._loop.create_task(run()))
        return job

    def holder(self) -> Job | None:
        """Whose code is running at this instant."""
        task = asyncio.current_task(self._loop)
        return None if task is None else self._owners.get(task)

    def keeps_waiting(self, job: Job) -> bool:
        """Whether another attempt has the loop. One that still has it long after its end makes the loop stuck."""
        holder = self.holder()
        if holder is None or not holder.is_over:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = time.monotonic()
        elif time.monotonic() - self._blocked_since > 5 * SECONDS_TO_YIELD:
            self.is_stuck = True
        return holder not in (None, job)

    async def stop(self, job: Job) -> None:
        job.is_over = True
        if job.outcome.done():
            return
        self._loop.call_soon_threadsafe(lambda: job.task and job.task.cancel())
        if not self.is_stuck and not await job.ends_soon() and self.holder() is job and job.thread:
            interrupt(job.thread)
            if not await job.ends_soon() and self.holder() is job:
                self.is_stuck = True

    async def close(self) -> None:
        self._closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        if not self.is_stuck:
            await self._life.ends_soon()

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = _current_job.get()
        return task

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # which cancels what the agent left running
            asyncio.set_event_loop(runner.get_loop())
            while True:
                with suppress(SystemExit, Stopped):  # from a task that an agent started
                    self._loop.run_forever()
                    if self._closing:
                        return
