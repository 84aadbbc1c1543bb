"""A shell command under a warden, with its three pipes."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from stategrade.core.errors import Fault
from stategrade.core.limits import LONGEST_REPLY

_WARDEN = Path(__file__).with_name("warden.py")
_LARGEST_PIPE = 2**20  # bytes
_TAIL = 2**17  # bytes; far more than is kept, so that a secret is never cut in two before it is hidden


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


class _Report(Tail):
    """The command's exit status. Its output ends with it, although a child that lives on may hold the pipe."""

    def __init__(self, pipe: asyncio.ReadTransport, stdout: asyncio.StreamReader) -> None:
        super().__init__()
        self._pipe, self._stdout = pipe, stdout

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if not self._pipe.is_closing():
            with suppress(BlockingIOError):
                self._stdout.feed_data(os.read(self._pipe.get_extra_info("pipe").fileno(), _LARGEST_PIPE))
            self._stdout.feed_eof()
            self._pipe.set_protocol(asyncio.Protocol())  # a child that prints must neither block nor die of it
            self._pipe.resume_reading()
        self.closed.set()


class Process:
    def __init__(self, stdin: asyncio.WriteTransport, stdout: asyncio.StreamReader, report: Tail) -> None:
        self.stdin, self.stdout, self._report = stdin, stdout, report

    async def wait(self) -> int:
        """Return the exit status, which is negative for a signal. The command's children may still be running."""
        await self._report.closed.wait()
        if not self._report.data:
            raise Fault("sandbox", "the process that watches over the agent was killed")
        return int(self._report.data)


@asynccontextmanager
async def started(command: str, environment: Mapping[str, str], folder: str, errors: Tail) -> AsyncIterator[Process]:
    """Start the command. Its processes and `folder` go when the block ends, or when this process is killed."""
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader(LONGEST_REPLY)
    with ExitStack() as stack:
        try:
            lifeline, far_end = socket.socketpair()
            stack.enter_context(lifeline)
            with far_end:
                warden = subprocess.Popen(
                    [sys.executable, "-I", "-S", _WARDEN, str(far_end.fileno()), folder, command],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env=environment,
                    pass_fds=[far_end.fileno()],
                    start_new_session=True,  # what kills the run's group leaves the warden to clear up
                )
        except OSError as error:
            raise Fault("sandbox", f"no process can be started for the agent: {error}") from None
        try:
            stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, warden.stdin)
            stack.callback(lambda: stdin.abort() if stdin.get_write_buffer_size() else stdin.close())
            output, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), warden.stdout)
            stack.callback(output.close)
            stack.callback((await loop.connect_read_pipe(lambda: errors, warden.stderr))[0].close)
            connection, report = await loop.create_connection(lambda: _Report(output, stdout), sock=lifeline.dup())
            stack.callback(connection.close)
            yield Process(stdin, stdout, report)
        finally:
            with suppress(OSError):
                lifeline.shutdown(socket.SHUT_WR)
            await asyncio.to_thread(warden.wait)
            with suppress(TimeoutError):  # where there is no Linux, a process that got away may hold the pipe
                await asyncio.wait_for(errors.closed.wait(), 1)
