"""Start servers, agents and workers under a reaper, so that they and their children never outlive this process."""

import asyncio
import marshal
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stategrade.core.io.temporary import temporary_folder
from stategrade.core.processes import reaper

GRACE = 1.0  # seconds between SIGTERM and SIGKILL
_SECONDS_TO_REPORT = 5.0
# A script would be compiled at each start, and an import is not.
_RUN_REAPER = "import sys; sys.path.append(sys.argv[1]); import reaper; sys.path.pop(); reaper.main(int(sys.argv[2]))"
_FORKER = str(Path(__file__).with_name("forker.py"))
_NO_STREAMS: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)


def make_mark() -> int:
    """Return a random number that lets a reaper tell its processes from all others."""
    return 2**61 + secrets.randbits(61)


@dataclass(frozen=True)
class ReaperConfig:
    """This tells a reaper what to start and what to clean up."""

    command: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    descriptors: list[int] = field(default_factory=list)  # passed on to the command
    mark: int | None = None  # end the processes that carry this mark; with None, end the reaper's descendants
    folder: str = ""
    grace: float = GRACE


class _ReaperPopen(subprocess.Popen[bytes]):
    __init__ = subprocess.Popen.__init__  # the original, which `children` later wraps to mark users' processes


def _start_python(
    arguments: Sequence[str], channel: socket.socket, *passed: int, **options: Any
) -> subprocess.Popen[bytes]:
    """Start a bare Python, whose last argument is the number of `channel`."""
    started: subprocess.Popen[bytes] = _ReaperPopen(
        [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", *arguments, str(channel.fileno())],
        env={name: value for name, value in os.environ.items() if not name.startswith(reaper.MARK_PREFIX)},
        pass_fds=[channel.fileno(), *passed],
        start_new_session=True,  # neither Ctrl-C nor a signal to the run's group reaches it
        **options,
    )
    return started


class Forker:
    """This is the run's handle on a process that forks reapers, whose commands the file `starter` executes."""

    def __init__(self, starter: str) -> None:
        self._starter = starter
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def fork(self, lifeline: socket.socket, *passed: int, cwd: Path, stdin: Any, stdout: Any, stderr: Any) -> int:
        """Ask for a reaper, and return the id of its parent. The streams are files or sockets. Raises OSError."""
        if not self._running or self._running[0].poll() is not None:
            self.close()
            channel, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with far_end:
                self._running = _start_python([_FORKER, self._starter], far_end, cwd="/", **_NO_STREAMS), channel
        process, channel = self._running
        folder = os.open(cwd, os.O_PATH | os.O_DIRECTORY)
        try:
            streams = [stream.fileno() for stream in (stdin, stdout, stderr)]
            socket.send_fds(channel, [b"\0"], [lifeline.fileno(), folder, *streams, *passed])
        finally:
            os.close(folder)
        return process.pid

    def close(self) -> None:
        """End the process. Any of its reapers that are left then end theirs."""
        if self._running:
            (process, channel), self._running = self._running, None
            with channel:
                channel.shutdown(socket.SHUT_WR)
            process.wait()


class Reaper:
    """This is the run's handle on a reaper process. Its `stdin`, `stdout` and `stderr` are the command's."""

    def __init__(self, config: ReaperConfig, forker: Forker | None = None, **options: Any) -> None:
        """Start the reaper. Raises OSError."""
        self._lifeline, far_end = socket.socketpair()
        self._reports = b""
        self._is_gone = False
        self._process: subprocess.Popen[bytes] | None = None
        try:
            with far_end:
                if forker:
                    parent = forker.fork(far_end, *config.descriptors, **options)
                else:
                    parent, arguments = os.getpid(), ["-c", _RUN_REAPER, os.path.dirname(reaper.__file__)]
                    self._process = started = _start_python(arguments, far_end, *config.descriptors, **options)
                    self.stdin, self.stdout, self.stderr = started.stdin, started.stdout, started.stderr
            import_path = [os.path.abspath(entry) for entry in sys.path if entry]
            self._lifeline.sendall(marshal.dumps(vars(config) | {"run": parent, "import_path": import_path}))
        except BaseException:
            self._lifeline.close()
            raise
        self._lifeline.setblocking(False)

    async def stop(self) -> None:
        """Tell the reaper to end its processes, and wait without blocking the event loop."""
        self._close_lifeline()
        await self._await_reports(sys.maxsize)

    def close(self) -> None:
        """Tell the reaper to end its processes, and block until it has."""
        self._close_lifeline()
        with self._lifeline, self._process or nullcontext():
            if self._process:
                self._process.wait()
            elif not self._is_gone:
                self._lifeline.setblocking(True)
            self._read_reports()

    def _close_lifeline(self) -> None:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def _read_reports(self) -> list[int]:
        while not self._is_gone:
            try:
                received = self._lifeline.recv(256)
            except BlockingIOError:
                break
            except OSError:
                received = b""
            self._reports += received
            self._is_gone = not received
        return [int(line) for line in self._reports.split(b"\n")[:-1]]

    async def _await_reports(self, count: int) -> list[int]:
        """Wait until there are `count` reports, or the reaper is gone. Only one caller may wait at a time."""
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        while len(reports := self._read_reports()) < count and not self._is_gone:
            is_readable.clear()
            loop.add_reader(self._lifeline.fileno(), is_readable.set)
            try:
                await is_readable.wait()
            finally:
                loop.remove_reader(self._lifeline.fileno())
        return reports


class Process(Reaper):
    """This is a command that runs under a reaper."""

    pid: int

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        folder: Path | None = None,
        grace: float = GRACE,
        **options: Any,
    ) -> None:
        """Start the reaper. `folder` is removed at the end; `options` are the streams, `cwd` and any `forker`."""
        self._program = command[0]
        environment = dict(os.environ if env is None else env)
        if any("\0" in text for text in (*command, *environment, *environment.values())):
            raise ValueError("embedded null byte")
        mark = None if reaper.TRACKS_DESCENDANTS else make_mark()
        if mark:
            environment[reaper.mark_variable(mark)] = "1"
        config = ReaperConfig(list(map(str, command)), environment, list(pass_fds), mark, str(folder or ""), grace)
        super().__init__(config, **options)

    async def started(self) -> None:
        """Wait until the command is running. Raises OSError if it cannot start."""
        if not (reports := await self._await_reports(1)):
            raise OSError("its supervising process ended")
        if reports[0] < 0:
            raise OSError(-reports[0], os.strerror(-reports[0]), self._program)
        self.pid = reports[0]

    async def wait(self) -> int | None:
        """Return the exit status, which is negative for a signal, or None if the reaper was killed first."""
        reports = await self._await_reports(2)
        return reports[1] if len(reports) > 1 else None

    def poll(self) -> int | None:
        """Return the exit status, or None while the command runs. If its reaper was killed, return the reaper's."""
        if len(reports := self._read_reports()) < 2 and not self._is_gone and not _is_running(self.pid):
            with suppress(OSError):  # the report is on its way
                self._lifeline.settimeout(_SECONDS_TO_REPORT)
                self._lifeline.recv(1, socket.MSG_PEEK)
            self._lifeline.setblocking(False)
            reports = self._read_reports()
        if len(reports) > 1:
            return reports[1]
        if not self._is_gone:
            return None
        return self._process.wait() if self._process else -signal.SIGKILL

    async def has_ended(self, within: float) -> bool:
        """Wait up to `within` seconds for the command to end, and return whether it has."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), within)
        return self.poll() is not None


def _is_running(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


@asynccontextmanager
async def run_supervised(command: Sequence[str], **options: Any) -> AsyncIterator[Process]:
    """Run a command, and end it and all its descendants after the block. Raises OSError if it cannot start."""
    process = Process(command, **options)
    try:
        try:
            await process.started()
            yield process
        finally:
            await process.stop()
    finally:
        process.close()


def start_reaper(config: ReaperConfig) -> Reaper:
    """Start a reaper that runs no command."""
    return Reaper(config, cwd="/", **_NO_STREAMS)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a temporary folder that is removed after the block, or at once if this process is killed."""
    watcher = None
    try:
        with temporary_folder(parent) as folder:
            watcher = start_reaper(ReaperConfig(folder=str(folder)))
            yield folder
    finally:
        if watcher:
            watcher.close()
