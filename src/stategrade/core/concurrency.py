"""An async function for callers that are not."""

import asyncio
import ctypes
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

# MERGED: Sets a context variable for the length of a block.
T = TypeVar("T")


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


# MERGED: Raising an exception in another thread.
def raise_in_thread(ident: int, exception: type[BaseException]) -> None:
    """Takes effect at the thread's next line of Python, so it ends a busy loop and not a sleep."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(exception))


# MERGED: Lets work that only waits for another process's late writes give its turn to other work.
# The sandboxes that may wait at once. Each keeps its copy of the database, and any processes that work on it.
MOST_SETTLING, MOST_SETTLING_WITH_PROCESSES = 256, 64

_give_up: ContextVar[Callable[[], None]] = ContextVar("give_up", default=lambda: None)


def give_up_turn() -> None:
    """Let other work start in the caller's place, if the caller has a turn."""
    _give_up.get()()


def when_turn_is_given_up(callback: Callable[[], None]) -> AbstractContextManager[None]:
    """Call `callback` each time that the work in this block gives up its turn."""
    return setting(_give_up, callback)


@contextmanager
def holding_turn(release: Callable[[], None]) -> Iterator[None]:
    """Call `release` once: when the work in this block gives up its turn, or else when it ends."""
    is_held = True

    def give_up() -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            release()

    try:
        with when_turn_is_given_up(give_up):
            yield
    finally:
        give_up()


class Turns:
    """Lets `working` jobs work at once, in the order in which they ask, while up to `settling` more only wait."""

    def __init__(self, working: int, settling: int) -> None:
        self._working, self._open = asyncio.Semaphore(working), asyncio.Semaphore(working + settling)

    @asynccontextmanager
    async def taking(self) -> AsyncIterator[ExitStack]:
        """Wait for a turn. What the job enters on the stack is left when it gives the turn up."""
        async with self._open:
            await self._working.acquire()
            turn = ExitStack()
            turn.callback(self._working.release)
            with holding_turn(turn.close):
                yield turn


P = ParamSpec("P")
R = TypeVar("R")


def blocking(function: Callable[P, Coroutine[Any, Any, R]], name: str) -> Callable[P, R]:
    @wraps(function)
    def wait(*args: P.args, **kwargs: P.kwargs) -> R:
        work = function(*args, **kwargs)
        return _in_a_thread(work) if _loop_is_running() else asyncio.run(work)

    wait.__name__ = wait.__qualname__ = name
    return wait


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _in_a_thread(work: Coroutine[Any, Any, R]) -> R:
    """A notebook already has a loop in this thread. Its stop button interrupts the wait, and that ends the work."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def finish() -> R:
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
