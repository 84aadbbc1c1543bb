"""An async function for callers that are not."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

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
