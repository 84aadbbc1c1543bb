"""A worker process, as its parent sees it."""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any, Protocol

from stategrade.core.concurrency import give_up_turn
from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import supervised
from stategrade.runner.executor import Executor, Finished, WorkerLost
from stategrade.runner.workers.config import WorkerConfig
from stategrade.sandbox.source.environment import callers_environment

# MERGED: Messages between a worker and the process that started it. They are pickles, on a socket pair that no other has.
SETTLING = "settling"  # said of an attempt that has given up its turn
_LENGTH = 8  # bytes


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._writer.write(len(data).to_bytes(_LENGTH) + data)

    async def receive(self) -> Any:
        """None when the other end has gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, OSError):
            return None


@asynccontextmanager
async def wire_over(end: socket.socket) -> AsyncIterator[Wire]:
    reader, writer = await asyncio.open_unix_connection(sock=end)
    with closing(writer):
        yield Wire(reader, writer)


_SECONDS_TO_TIDY_UP = 10
_STANDARD_ERROR = 2  # where a suite's own prints go


class Worker(Executor, Protocol):
    async def lost(self) -> None:
        """Returns when the worker has gone."""


class _WorkerProcess:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._awaited: dict[tuple[str, int], asyncio.Queue[Finished | BadInput | str | None]] = {}
        self.listening = asyncio.create_task(self._listen())

    async def make(self, task: str, number: int) -> Finished:
        if self.listening.done():
            raise WorkerLost
        answers = self._awaited[task, number] = asyncio.Queue[Finished | BadInput | str | None]()
        self._wire.send((task, number))
        try:
            while (outcome := await answers.get()) == SETTLING:
                give_up_turn()
        finally:
            del self._awaited[task, number]
        if isinstance(outcome, Finished):
            return outcome
        raise outcome if isinstance(outcome, BadInput) else WorkerLost

    async def lost(self) -> None:
        await asyncio.wait([self.listening])

    async def _listen(self) -> None:
        try:
            while isinstance(message := await self._wire.receive(), tuple):
                if answers := self._awaited.get(message[:2]):
                    answers.put_nowait(message[2])
        finally:
            for answers in self._awaited.values():
                answers.put_nowait(None)


@asynccontextmanager
async def worker_process(orders: WorkerConfig) -> AsyncIterator[Worker]:
    """Raises `BadInput` if it cannot carry the orders out, and `WorkerLost` if it dies as it starts."""
    ours, theirs = socket.socketpair()
    command = [sys.executable, "-P", "-m", "stategrade.runner.workers", str(theirs.fileno())]
    streams = {"stdin": subprocess.DEVNULL, "stdout": _STANDARD_ERROR, "pass_fds": [theirs.fileno()]}
    async with AsyncExitStack() as stack:
        stack.enter_context(ours)
        try:
            with theirs:
                process = await stack.enter_async_context(
                    supervised(command, cwd=orders.folder, env=callers_environment(), **streams)
                )
        except OSError as error:
            raise BadInput(f"its process cannot be started: {error.strerror or error}") from None
        tidying = await stack.enter_async_context(AsyncExitStack())
        wire = await stack.enter_async_context(wire_over(ours))
        wire.send(orders)
        if (answer := await wire.receive()) != "ready":
            raise answer or WorkerLost
        tidying.push_async_callback(process.has_ended, _SECONDS_TO_TIDY_UP)
        worker = _WorkerProcess(wire)
        stack.callback(worker.listening.cancel)
        yield worker
