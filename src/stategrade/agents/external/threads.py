"""Run a Python agent outside the run's own event loop, so that blocking code cannot stop the run."""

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

SECONDS_TO_STOP = 1.0  # for code that has been told to stop


class Stopped(BaseException):
    """This is raised inside an agent's code that is still running after its attempt has ended."""


class Job:
    """A job is one attempt's code, running in a thread or on the agents' event loop."""

    def __init__(self) -> None:
        self.outcome: Future[tuple[object, BaseException | None]] = Future()
        self.outcome.set_running_or_notify_cancel()  # so that it cannot be cancelled from outside
        self.thread: threading.Thread | None = None
        self.task: asyncio.Task[Any] | None = None
        self.is_over = False

    def set_outcome(self, value: object = None, error: BaseException | None = None) -> None:
        with suppress(InvalidStateError):
            self.outcome.set_result((value, error))

    async def wait(self) -> tuple[object, BaseException | None]:
        return await asyncio.wrap_future(self.outcome)

    async def wait_briefly(self) -> bool:
        """Wait a short time for the job to end, and return whether it has."""
        with suppress(TimeoutError):
            if not self.outcome.done():
                await asyncio.wait_for(self.wait(), SECONDS_TO_STOP)
        return self.outcome.done()


def start_thread(function: Callable[[], object]) -> Job:
    job = Job()

    def run() -> None:
        with suppress(Stopped):
            try:
                job.set_outcome(function())
            except BaseException as error:
                job.set_outcome(error=error)

    job.thread = threading.Thread(target=contextvars.copy_context().run, args=[run], name="agent", daemon=True)
    job.thread.start()
    return job


def interrupt(thread: threading.Thread) -> None:
    if thread.ident is not None and thread.is_alive():
        raise_in_thread(thread.ident, Stopped)


def get_stack(thread: threading.Thread) -> traceback.StackSummary:
    frame = sys._current_frames().get(thread.ident or 0)
    return traceback.extract_stack(frame) if frame else traceback.StackSummary()


class _DaemonThreads(ThreadPoolExecutor):
    """This executor gives each `asyncio.to_thread` call a daemon thread, so none queues or delays the exit."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def forward(outcome: Future[tuple[object, BaseException | None]]) -> None:
            value, error = outcome.result()
            if error:
                result.set_exception(error)
            else:
                result.set_result(value)

        start_thread(partial(fn, *args, **kwargs)).outcome.add_done_callback(forward)
        return result


_current_job = contextvars.ContextVar[Job | None]("job", default=None)


class AgentLoop:
    """This event loop runs in its own thread. Attempts share it, because they share the clients that a module makes."""

    def __init__(self) -> None:
        self.is_stuck = False
        self._closing = False
        self._blocked_since: float | None = None
        self._owners: WeakKeyDictionary[asyncio.Task[Any], Job | None] = WeakKeyDictionary()
        self._loop = asyncio.new_event_loop()
        self._loop.set_task_factory(self._new_task)
        self._loop.set_default_executor(_DaemonThreads())
        self._loop_job = start_thread(self._run)

    def start(self, function: Callable[[], Awaitable[object]]) -> Job:
        job = Job()
        job.thread = self._loop_job.thread

        async def run() -> None:
            _current_job.set(job)
            job.task = asyncio.current_task()
            assert job.task is not None
            self._owners[job.task] = job
            try:
                job.set_outcome(None if job.is_over else await function())
            except BaseException as error:
                job.set_outcome(error=error)

        self._loop.call_soon_threadsafe(lambda: self._loop.create_task(run()))
        return job

    def running_job(self) -> Job | None:
        """Return the job whose code is running on the loop at this moment."""
        task = asyncio.current_task(self._loop)
        return None if task is None else self._owners.get(task)

    def is_busy_with_other(self, job: Job) -> bool:
        """Return whether another job occupies the loop. Mark the loop as stuck if that job's attempt ended long ago."""
        holder = self.running_job()
        if holder is None or not holder.is_over:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = time.monotonic()
        elif time.monotonic() - self._blocked_since > 5 * SECONDS_TO_STOP:
            self.is_stuck = True
        return holder not in (None, job)

    async def stop(self, job: Job) -> None:
        """Cancel the job, and interrupt it if it blocks the loop. Mark the loop as stuck if neither works."""
        job.is_over = True
        if job.outcome.done():
            return
        self._loop.call_soon_threadsafe(lambda: job.task and job.task.cancel())
        if not self.is_stuck and not await job.wait_briefly() and self.running_job() is job and job.thread:
            interrupt(job.thread)
            if not await job.wait_briefly() and self.running_job() is job:
                self.is_stuck = True

    async def close(self) -> None:
        self._closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        if not self.is_stuck:
            await self._loop_job.wait_briefly()

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = _current_job.get()
        return task

    def _run(self) -> None:
        # On exit, it cancels the agent's leftover tasks.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while True:
                with suppress(SystemExit, Stopped):  # from a task that an agent started
                    self._loop.run_forever()
                    if self._closing:
                        return
