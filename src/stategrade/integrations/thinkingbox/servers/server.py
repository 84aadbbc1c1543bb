"""Start a process of a server for each attempt, by forking a warm parent or else from cold.

A "parent" is a paused server process that forks a copy of itself on request. This module is the run's side of that
protocol, and the `launcher` package is the server's side.
"""

import asyncio
import itertools
import json
import logging
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.processes import supervisor
from stategrade.core.processes.environment import get_environment_without_secrets
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.launcher import main as launcher
from stategrade.integrations.thinkingbox.launcher.forking import END, ORDER, START, START_OWNER
from stategrade.integrations.thinkingbox.launcher.watch import ASK_FOR_CHANGES, BECOME_PARENT
from stategrade.sandbox.tools.mcp.client import Handshake, McpConnection, connect

logger = logging.getLogger(__name__)

PYTHON = "{python}"
DATA_VARIABLE = "THINKINGBOX_DATA"
COLD_START_VARIABLE = "STATEGRADE_COLD_START"
TIMEOUT = 120.0  # seconds for a start or a call, as in ThinkingBox
_PROBE_SECONDS = 20


@dataclass(frozen=True)
class ServerConfig:
    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None


class ControlChannel:
    """This class talks to the launcher in a server process, over a socket separate from MCP.

    Closing it ends that process.
    """

    def __init__(self, end: socket.socket, timeout: float) -> None:
        self.socket, self._timeout, self._is_in_sync = end, timeout, True
        end.setblocking(False)

    async def ask(self, request: bytes) -> Any:
        """Send a request, and return the JSON answer.

        Return None if no answer comes, and for every later request too, since a late answer would be taken for the next
        one.
        """
        if not self._is_in_sync:
            return None
        self._is_in_sync = False
        answer, loop = bytearray(), asyncio.get_running_loop()
        with suppress(OSError, ValueError):
            async with asyncio.timeout(self._timeout):
                self.socket.send(request)
                while not answer.endswith(b"\n") and (more := await loop.sock_recv(self.socket, 65536)):
                    answer += more
            self._is_in_sync = answer.endswith(b"\n")
            return json.loads(answer)
        return None

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # this works even if a fork of the run holds the socket too
        self.socket.close()


class Parent:
    """This class controls a paused server process that forks copies of itself."""

    def __init__(self, channel: ControlChannel, handshake: Handshake | None, cleanup: ExitStack) -> None:
        self._control, self.handshake, self._cleanup = channel.socket, handshake, cleanup
        self._control.setblocking(True)
        self._numbers = itertools.count()

    @property
    def is_alive(self) -> bool:
        try:
            return bool(self._control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    @contextmanager
    def fork(self, descriptors: Sequence[int], *, owns_collection: bool) -> Iterator[None]:
        """Fork a copy that uses these descriptors, and end it after the block. Raise OSError if the parent is gone."""
        number = next(self._numbers)
        socket.send_fds(self._control, [ORDER.pack(START_OWNER if owns_collection else START, number)], descriptors)
        try:
            yield
        finally:
            with suppress(OSError):
                self._control.sendall(ORDER.pack(END, number))

    def close(self) -> None:
        self._cleanup.close()


@dataclass(frozen=True)
class ServerProcess:
    """This class holds the connections to one process of a server."""

    mcp: McpConnection
    _channel: ControlChannel
    _cleanup: ExitStack

    async def changed_tables(self) -> list[Any] | None:
        """Return what changed since the last request, or None if the launcher cannot see the records.

        The result has three items: the changed tables before, the same tables now, and the place in the server's code
        that read the clock in between, if any.
        """
        tables: list[Any] | None = await self._channel.ask(ASK_FOR_CHANGES)
        return tables

    async def become_parent(self) -> Parent | list[str] | None:
        """Try to turn this process into a parent, which the caller must then close.

        If its copies would share resources, return descriptions of those instead. Return None if the process has ended.
        """
        handshake = await self.mcp.initialize()
        if (answer := await self._channel.ask(BECOME_PARENT)) is None:
            return None
        return list(answer["shared"]) or Parent(self._channel, handshake, self._cleanup.pop_all())


class Server:
    """This class starts processes of one of a dataset's servers, all with their clock frozen at the same time."""

    def __init__(self, config: ServerConfig, python: str, now: datetime | None, search: tuple[str, int], data: Path):
        self._config, self._python = config, python
        self._options = {"now": now and now.timestamp(), "search": search}
        self._build_environment = _build_environment(data) | dict(config.env)
        self._imported_parent: Parent | None = None  # paused after its imports, before it starts to serve
        self._serving_parent: Parent | None = None  # a copy of that, paused after the handshake and the tool list
        self._restarting = asyncio.Lock()
        self._cleanup = ExitStack()
        self._is_launchable = is_launchable(config.command)
        self.name = config.name
        self.tools: list[ToolSpec] = []
        self.ungraded: dict[str, list[str]] = {}

    @property
    def forks_while_serving(self) -> bool:
        return self._serving_parent is not None

    @property
    def holds_clock(self) -> bool:
        return self._options["now"] is not None and self._is_launchable

    async def start(self) -> None:
        """Warm up the server and list its tools. Raise `BadInput` if it cannot run at all."""
        if self._is_launchable:
            await self._start_imported_parent()
        else:
            logger.warning("the server %s is not a %s command, so its clock is not held", self.name, PYTHON)
        try:
            try:
                await self._start_serving_parent()
            except InfrastructureError:
                if self._imported_parent is None:
                    raise
                self._use_cold_starts("a forked copy of it did not answer")
                await self._start_serving_parent()
        except InfrastructureError as fault:
            raise BadInput(
                f"{fault}\n\nThe server was started with {self._python}. Name an interpreter that can import it with "
                "--server-python. ThinkingBox's servers need an environment of their own, with 'fastmcp<4' and 'mcp<2'."
            ) from None

    def stop(self) -> None:
        self._cleanup.close()

    @asynccontextmanager
    async def process(self) -> AsyncIterator[ServerProcess]:
        """Yield a new process that has not been initialised for any task."""
        async with self._restarting:
            if (parent := self._serving_parent or self._imported_parent) and not parent.is_alive:
                logger.warning("the warm parent of the server %s has ended, and is started again", self.name)
                if self._imported_parent and not self._imported_parent.is_alive:
                    await self._start_imported_parent()
                await self._start_serving_parent()
        async with self.open_process_from(self._serving_parent or self._imported_parent) as process:
            yield process

    @asynccontextmanager
    async def open_process_from(
        self, parent: Parent | None, *, owns_collection: bool = False
    ) -> AsyncIterator[ServerProcess]:
        """Yield a fork of `parent`, or a cold start if it is None.

        A fork may modify its parent's search collection only with `owns_collection`.
        """
        with ExitStack() as cleanup, ExitStack() as files:
            try:
                errors = files.enter_context(tempfile.TemporaryFile())
                ours, theirs = map(files.enter_context, socket.socketpair())
                watcher, watched = map(files.enter_context, socket.socketpair())
                if parent:
                    cleanup.enter_context(
                        parent.fork(
                            [theirs.fileno(), errors.fileno(), watched.fileno()], owns_collection=owns_collection
                        )
                    )
                else:
                    streams = {"stdin": theirs, "stdout": theirs, "stderr": errors}
                    passed = [watched.fileno()] if self._is_launchable else []
                    await self._spawn(cleanup, self._build_command(watch=watched.fileno()), pass_fds=passed, **streams)
                channel = cleanup.enter_context(
                    closing(ControlChannel(socket.socket(fileno=watcher.detach()), TIMEOUT))
                )
                theirs.close()
                watched.close()
            except OSError as error:
                raise InfrastructureError("sandbox", f"the server {self.name} could not be started: {error}") from None
            async with connect(
                self.name,
                ours,
                timeout=TIMEOUT,
                read_errors=lambda: _read_tail(errors),
                handshake=parent.handshake if parent else None,
                has_user=False,
            ) as mcp:
                yield ServerProcess(mcp, channel, cleanup)

    def _build_command(self, **options: int) -> list[str]:
        command = [part.replace(PYTHON, self._python) for part in self._config.command]
        if self._is_launchable:
            command[1:1] = [launcher.__file__, json.dumps(self._options | options)]
        return command

    async def _start_serving_parent(self) -> None:
        """List the tools in a new process. Make that process the parent if a fork of it lists the same tools."""
        async with self.open_process_from(self._imported_parent) as process:
            self.tools = await process.mcp.list_tools()
            serving = await process.become_parent() if self._imported_parent else None
        self._serving_parent = None
        if isinstance(serving, Parent):
            self._cleanup.callback(serving.close)
            with suppress(InfrastructureError, TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS), self.open_process_from(serving) as process:
                    self._serving_parent = serving if await process.mcp.list_tools() == self.tools else None

    async def _start_imported_parent(self) -> None:
        """Start the first parent. If the server cannot be forked safely, leave `_imported_parent` as None."""
        self._imported_parent = None
        control, theirs = socket.socketpair()
        channel = self._cleanup.enter_context(closing(ControlChannel(control, TIMEOUT)))
        process = None
        # With a pipe as standard input, Python does not treat a fork's socket as a seekable file.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with theirs, suppress(OSError):
            command = self._build_command(control=theirs.fileno())
            process = await self._spawn(self._cleanup, command, pass_fds=[theirs.fileno()], **streams)
        if process is None or process.stdin is None:
            return
        process.stdin.close()  # a server that never reaches the fork point reads end-of-file, and exits
        if (description := await channel.ask(b"")) is None:
            return
        self.ungraded = description["ungraded"]
        if description["shared"]:
            self._use_cold_starts(f"its copies would share {' and '.join(description['shared'])}")
        elif not os.environ.get(COLD_START_VARIABLE):
            self._imported_parent = Parent(channel, None, ExitStack())

    def _use_cold_starts(self, reason: str) -> None:
        logger.warning("the server %s is started cold for each attempt, because %s", self.name, reason)
        self._imported_parent = None

    async def _spawn(self, cleanup: ExitStack, command: list[str], **streams: Any) -> supervisor.Process:
        """Start a process that is killed, with its descendants, when `cleanup` closes. May raise OSError."""
        process = supervisor.Process(command, env=self._build_environment, cwd=self._config.cwd, grace=0, **streams)
        cleanup.callback(process.close)
        await process.started()
        return process


def is_launchable(command: Sequence[str]) -> bool:
    """Tell whether the launcher can run this command, which it must do to fork it or freeze its clock."""
    return len(command) > 1 and command[0] == PYTHON and (command[1] == "-m" or not command[1].startswith("-"))


def _build_environment(data: Path) -> dict[str, str]:
    """Return a server's environment: ours without its secrets, and with FastMCP's update check off."""
    defaults = {"FASTMCP_LOG_LEVEL": "WARNING", "PYTHONHASHSEED": "0"}
    fixed = {"TZ": "UTC", "FASTMCP_CHECK_FOR_UPDATES": "off", DATA_VARIABLE: str(data)}
    return defaults | get_environment_without_secrets() | fixed


def _read_tail(errors: IO[bytes]) -> str:
    """Return the last few lines of a process's standard error."""
    if errors.closed:  # its process was ended during the call
        return ""
    size = os.fstat(errors.fileno()).st_size
    lines = os.pread(errors.fileno(), 4000, max(size - 4000, 0)).decode(errors="replace").strip().splitlines()
    # Drop the frames of a traceback, and keep the exception.
    return "\n".join([line for line in lines if line.strip() and not line.startswith((" ", "Traceback ("))][-5:])
