"""Lets work that only waits for another process's late writes give its turn to other work."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar

from stategrade.core.context_variables import setting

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
