"""Start a worker process and talk to it.

Messages are pickles, sent over a socket pair that no other process has. The driver sends a `WorkerConfig`, and the
worker answers "ready" or a `BadInput`. Then the driver sends `(task, number)` for each attempt, and the worker answers
`(task, number, reply)`.
"""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from typing import Any, Protocol

from stategrade.core.concurrency import release_slot
from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import run_supervised
from stategrade.runner.executor import Executor, FinishedAttempt, WorkerLost
from stategrade.runner.workers.config import WorkerConfig
from stategrade.sandbox.source.environment import get_original_environment
from stategrade.sandbox.stores import disk

SETTLING = "settling"  # an early reply: the attempt now only waits for late writes
_HEADER_BYTES = 8


_SHUTDOWN_SECONDS = 10
_STANDARD_ERROR = 2  # What a suite prints goes here.

_Reply = FinishedAttempt | BadInput | str | None  # The string is `SETTLING`. None means that the worker is lost.


class Channel:
    """A channel sends and receives pickled messages, each prefixed with its length."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
            self._writer.write(len(data).to_bytes(_HEADER_BYTES) + data)

    async def receive(self) -> Any:
        """Return the next message, or None if the other end has closed."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_HEADER_BYTES))
            return pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, OSError):
            return None


@asynccontextmanager
async def open_channel(connection: socket.socket) -> AsyncIterator[Channel]:
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    with closing(writer):
        yield Channel(reader, writer)


class Worker(Executor, Protocol):
    """A worker is an executor in another process, which may die at any time."""

    async def wait_until_lost(self) -> None:
        """Return when the worker has died or disconnected."""


class _WorkerProcess:
    """This is the driver's proxy for a worker process."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._replies: dict[tuple[str, int], asyncio.Queue[_Reply]] = {}
        self.listener = asyncio.create_task(self._listen())

    async def make(self, task: str, number: int) -> FinishedAttempt:
        if self.listener.done():
            raise WorkerLost
        replies = self._replies[task, number] = asyncio.Queue[_Reply]()
        self._channel.send((task, number))
        try:
            while (reply := await replies.get()) == SETTLING:
                release_slot()
        finally:
            del self._replies[task, number]
        if isinstance(reply, FinishedAttempt):
            return reply
        raise reply if isinstance(reply, BadInput) else WorkerLost

    async def wait_until_lost(self) -> None:
        await asyncio.wait([self.listener])

    async def _listen(self) -> None:
        try:
            while isinstance(message := await self._channel.receive(), tuple):
                if replies := self._replies.get(message[:2]):
                    replies.put_nowait(message[2])
        finally:
            for replies in self._replies.values():
                replies.put_nowait(None)


@asynccontextmanager
async def start_worker_process(config: WorkerConfig) -> AsyncIterator[Worker]:
    """Start a worker. Raise `BadInput` if it cannot set up the run, and `WorkerLost` if it dies while starting."""
    driver_socket, worker_socket = socket.socketpair()
    command = [sys.executable, "-P", "-m", "stategrade.runner.workers", str(worker_socket.fileno())]
    streams = {"stdin": subprocess.DEVNULL, "stdout": _STANDARD_ERROR, "pass_fds": [worker_socket.fileno()]}
    async with AsyncExitStack() as stack:
        stack.enter_context(driver_socket)
        try:
            with worker_socket:
                process = await stack.enter_async_context(
                    run_supervised(command, cwd=config.folder, env=get_original_environment(), **streams)
                )
        except OSError as error:
            raise BadInput(f"its process cannot be started: {error.strerror or error}") from None
        # This stack unwinds after the channel has closed, which tells the worker to exit, and before it is killed.
        after_disconnect = await stack.enter_async_context(AsyncExitStack())
        channel = await stack.enter_async_context(open_channel(driver_socket))
        channel.send(config)
        channel.send(disk.prepared_files)
        if (reply := await channel.receive()) != "ready":
            raise reply or WorkerLost
        after_disconnect.push_async_callback(process.has_ended, _SHUTDOWN_SECONDS)
        worker = _WorkerProcess(channel)
        stack.callback(worker.listener.cancel)
        yield worker
