"""verl makes an agent loop for each rollout and never closes it, so what rollouts share is kept for the process."""

import asyncio
from collections.abc import Callable, Hashable, Sequence

from stategrade.core.task import Task
from stategrade.integrations.training.rollouts import Rollouts

_stations: dict[Hashable, tuple[asyncio.Future[Rollouts], asyncio.Task[None]]] = {}


async def running_rollouts(key: Hashable, make: Callable[[], Rollouts], tasks: Sequence[Task]) -> Rollouts:
    """Started at the first call with `key`. It stops with the event loop, and a start that failed is tried again."""
    loop = asyncio.get_running_loop()

    async def hold(ready: asyncio.Future[Rollouts]) -> None:
        # In a task of its own, because a server's connection has to be closed by the task that opened it.
        try:
            rollouts = make()
            async with rollouts.running(tasks):
                ready.set_result(rollouts)
                await asyncio.Event().wait()
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)
        finally:
            ready.cancel()
            del _stations[loop, key]

    if (loop, key) not in _stations:
        ready: asyncio.Future[Rollouts] = loop.create_future()
        _stations[loop, key] = ready, loop.create_task(hold(ready))
    return await asyncio.shield(_stations[loop, key][0])
