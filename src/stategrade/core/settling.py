"""Waiting for another process's late writes, without keeping other work from its turn."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

# Each keeps its copy of the database, its processes and their connections.
MOST_SETTLING = 64

_step_aside: ContextVar[Callable[[], None]] = ContextVar("step_aside", default=lambda: None)


async def settle(seconds: float) -> None:
    """Wait, and give up the turn that the caller has, if any."""
    if seconds > 0:
        _step_aside.get()()
        await asyncio.sleep(seconds)


@contextmanager
def when_settling(step_aside: Callable[[], None]) -> Iterator[None]:
    """Call `step_aside` whenever the work in this block starts to settle."""
    token = _step_aside.set(step_aside)
    try:
        yield
    finally:
        _step_aside.reset(token)


class Turns:
    """Lets `working` jobs work at once, in the order in which they ask, while up to `settling` more only wait."""

    def __init__(self, working: int, settling: int = MOST_SETTLING) -> None:
        self._working, self._open = asyncio.Semaphore(working), asyncio.Semaphore(working + settling)

    @asynccontextmanager
    async def taking(self) -> AsyncIterator[None]:
        is_working = True

        def step_aside() -> None:
            nonlocal is_working
            if is_working:
                is_working = False
                self._working.release()

        async with self._open:
            await self._working.acquire()
            try:
                with when_settling(step_aside):
                    yield
            finally:
                step_aside()
