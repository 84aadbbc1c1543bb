"""Limit how many jobs work at once, and call async functions from synchronous code.

A job holds a slot while it works. A job that only waits for another process's late writes releases its slot early, so
that other work can start.
"""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# How many sandboxes may wait for late writes at once. Each keeps its database, and any processes that use it.
MAX_SETTLING = 256
MAX_SETTLING_WITH_PROCESSES = 64

_release_callback: ContextVar[Callable[[], None]] = ContextVar("release_callback", default=lambda: None)


class JobSlots:
    """Lets `working` jobs work at once, in the order of arrival, while up to `settling` more wait for late writes."""

    def __init__(self, working: int, settling: int) -> None:
        self._working = asyncio.Semaphore(working)
        self._admitted = asyncio.Semaphore(working + settling)

    @asynccontextmanager
    async def acquire(self) -> AsyncIterator[ExitStack]:
        """Wait for a slot. Yield a stack that is closed when the job releases the slot or ends."""
        async with self._admitted:
            await self._working.acquire()
            slot = ExitStack()
            slot.callback(self._working.release)
            with hold_slot(slot.close):
                yield slot


def release_slot() -> None:
    """Release the caller's slot, if it has one, so that other work can start."""
    _release_callback.get()()


def on_slot_release(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `callback` each time that the code in this block calls `release_slot`."""
    return set_context_var(_release_callback, callback)


@contextmanager
def hold_slot(release: Callable[[], None]) -> Iterator[None]:
    """Call `release` exactly once: when the code in this block releases its slot, or else when the block ends."""
    is_held = True

    def release_once() -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            release()

    try:
        with on_slot_release(release_once):
            yield
    finally:
        release_once()


def make_sync(function: Callable[P, Coroutine[Any, Any, T]], name: str) -> Callable[P, T]:
    """Return a synchronous version of an async function, under the given name."""

    @wraps(function)
    def wait(*args: P.args, **kwargs: P.kwargs) -> T:
        coroutine = function(*args, **kwargs)
        return _run_in_thread(coroutine) if _is_loop_running() else asyncio.run(coroutine)

    wait.__name__ = wait.__qualname__ = name
    return wait


def _is_loop_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _run_in_thread(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine in a new thread, for a caller such as a notebook whose thread already has an event loop.

    A notebook's stop button interrupts the wait, which cancels the coroutine.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def finish() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(finish)
        try:
            return outcome.result()
        except KeyboardInterrupt:
            if not outcome.done():
                loop.call_soon_threadsafe(task.cancel)
            raise


@contextmanager
def set_context_var(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Set a context variable until the block ends."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def raise_in_thread(ident: int, exception: type[BaseException]) -> None:
    """Raise an exception in another thread, at its next line of Python. This ends a busy loop, but not a sleep."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(exception))
