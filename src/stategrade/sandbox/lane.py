"""Keeps blocking work off the event loop, and in the order in which it was asked for."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import Any, TypeVar

from stategrade.core.processes.children import thread_initializer

T = TypeVar("T")


class Lane:
    """A thread of its own, so that it never waits for a shared pool; or no thread, for work that is quick."""

    def __init__(self, threaded: bool) -> None:
        self._thread = ThreadPoolExecutor(1, "stategrade", thread_initializer()) if threaded else None

    async def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._thread is None:
            return function(*arguments)
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))

    async def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """For a suite's own functions, which may be async and still block on the database."""
        if self._thread is None:
            return await work()
        return await self.call(lambda: asyncio.run(work()))

    @asynccontextmanager
    async def holding(self, context: AbstractContextManager[T]) -> AsyncIterator[T]:
        """Enter `context` in the lane. Leaving it ends the lane."""
        stack, entered = ExitStack(), False
        try:
            value = await self.call(stack.enter_context, context)
            entered = True
            yield value
        finally:
            if self._thread is None:
                stack.close()
            else:
                closing = self._thread.submit(stack.close)
                self._thread.shutdown(wait=False)
                if entered:  # else Ctrl-C would wait for every copy that is still being made
                    await asyncio.shield(asyncio.wrap_future(closing))
