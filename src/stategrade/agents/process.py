"""An agent's shell command, with its three pipes."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from stategrade.core.errors import Fault
from stategrade.core.limits import LONGEST_REPLY
from stategrade.core.processes import supervisor

_LARGEST_PIPE = 2**20  # bytes
_TAIL = 2**17  # bytes; far more than is kept, so that a secret is never cut in two before it is hidden
_PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


class Tail(asyncio.Protocol):
    """The end of what came through a pipe."""

    def __init__(self) -> None:
        self.data, self.closed = bytearray(), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data += data
        del self.data[:-_TAIL]

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Process:
    def __init__(
        self, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader, status: asyncio.Future[int | None]
    ) -> None:
        self.stdin, self.stdout, self._status = stdin, stdout, status

    async def wait(self) -> int:
        """Return the exit status, which is negative for a signal. The command's children may still be running."""
        if (status := await asyncio.shield(self._status)) is None:
            raise Fault("sandbox", "the process that watches over the agent was killed")
        return status


@asynccontextmanager
async def started(command: str, environment: Mapping[str, str], folder: Path, errors: Tail) -> AsyncIterator[Process]:
    """Start the command. Its processes and `folder` go when the block ends, or when this process is killed."""
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader(LONGEST_REPLY)
    async with AsyncExitStack() as stack:
        try:
            shell = ["/bin/sh", "-c", command]
            process = await stack.enter_async_context(
                supervisor.supervised(shell, env=environment, folder=folder, **_PIPES)
            )
        except OSError as error:
            raise Fault("sandbox", f"no process can be started for the agent: {error}") from None
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        stack.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
        output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), process.stdout)
        stack.callback(output.close)
        stack.callback((await loop.connect_read_pipe(lambda: errors, process.stderr))[0].close)
        status = asyncio.create_task(_exit_status(process, output, stdout))
        try:
            yield Process(stdin, stdout, status)
        finally:
            status.cancel()
            await asyncio.wait([status])
            await process.stop()  # while the pipes are open, so that its last words are kept
            with suppress(TimeoutError):  # a process that could not be ended may hold the pipe
                await asyncio.wait_for(errors.closed.wait(), 1)


async def _exit_status(
    process: supervisor.Process, pipe: asyncio.ReadTransport, stdout: asyncio.StreamReader
) -> int | None:
    """Wait for the command to exit, and end its output then, although a child that lives on may hold the pipe."""
    status = await process.wait()
    if not pipe.is_closing():
        with suppress(BlockingIOError):
            stdout.feed_data(os.read(pipe.get_extra_info("pipe").fileno(), _LARGEST_PIPE))
        stdout.feed_eof()
        pipe.set_protocol(asyncio.Protocol())  # a child that prints must neither block nor die of it
        pipe.resume_reading()
    return status
