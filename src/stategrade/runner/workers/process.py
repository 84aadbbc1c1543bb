"""A worker process, as its parent sees it."""

import asyncio
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from stategrade.core.errors import BadInput
from stategrade.runner.station import Finished, Station, StationLost
from stategrade.runner.workers.orders import Orders
from stategrade.runner.workers.wire import Wire, wire_over
from stategrade.sandbox.processes import has_ended, supervised

_SECONDS_TO_TIDY_UP = 10
_STANDARD_ERROR = 2  # where a suite's own prints go


class Worker(Station, Protocol):
    async def lost(self) -> None:
        """Returns when the worker has gone."""


class _WorkerProcess:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._awaited: dict[tuple[str, int], asyncio.Future[Finished | BadInput | None]] = {}
        self.listening = asyncio.create_task(self._listen())

    async def make(self, task: str, number: int) -> Finished:
        if self.listening.done():
            raise StationLost
        self._awaited[task, number] = answer = asyncio.get_running_loop().create_future()
        self._wire.send((task, number))
        if isinstance(outcome := await answer, Finished):
            return outcome
        raise outcome or StationLost

    async def lost(self) -> None:
        await asyncio.wait([self.listening])

    async def _listen(self) -> None:
        try:
            while isinstance(message := await self._wire.receive(), tuple):
                if not (answer := self._awaited.pop(message[:2])).done():
                    answer.set_result(message[2])
        finally:
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_result(None)


@asynccontextmanager
async def worker_process(orders: Orders) -> AsyncIterator[Worker]:
    """Raises `BadInput` if it cannot carry the orders out, and `StationLost` if it dies as it starts."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-m", "stategrade.runner.workers", str(theirs.fileno())]
    streams = {"stdin": subprocess.DEVNULL, "stdout": _STANDARD_ERROR, "pass_fds": [theirs.fileno()]}
    async with AsyncExitStack() as stack:
        stack.enter_context(ours)
        try:
            with theirs:
                process = await stack.enter_async_context(supervised(command, cwd=orders.folder, **streams))
        except OSError as error:
            raise BadInput(f"its process cannot be started: {error.strerror}") from None
        tidying = await stack.enter_async_context(AsyncExitStack())
        wire = await stack.enter_async_context(wire_over(ours))
        wire.send(orders)
        if (answer := await wire.receive()) != "ready":
            raise answer or StationLost
        tidying.push_async_callback(has_ended, process, _SECONDS_TO_TIDY_UP)
        worker = _WorkerProcess(wire)
        stack.callback(worker.listening.cancel)
        yield worker
