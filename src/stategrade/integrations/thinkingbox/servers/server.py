"""A process of a dataset's server for each attempt: forked from a warm parent, or else started cold."""

import asyncio
import itertools
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.processes import supervisor
from stategrade.core.processes.environment import environment_without_secrets
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.launcher import main as launcher
from stategrade.integrations.thinkingbox.launcher.forking import END, ORDER, START, START_HEIR
from stategrade.integrations.thinkingbox.launcher.watch import ASK_FOR_CHANGES, BECOME_PARENT
from stategrade.sandbox.tools.mcp.client import Handshake, McpConnection, connect


# MERGED: The run's end of the launcher: the socket beside a process's MCP channel, and a process that has become a parent.
class Line:
    """Closing it ends the process at its other end."""

    def __init__(self, end: socket.socket, timeout: float) -> None:
        self.socket, self._timeout, self._is_in_step = end, timeout, True
        end.setblocking(False)

    async def ask(self, question: bytes) -> Any:
        """None if there is no answer, and from then on: a late one would be taken for the next."""
        if not self._is_in_step:
            return None
        self._is_in_step, answer, loop = False, bytearray(), asyncio.get_running_loop()
        with suppress(OSError, ValueError):
            async with asyncio.timeout(self._timeout):
                self.socket.send(question)
                while not answer.endswith(b"\n") and (more := await loop.sock_recv(self.socket, 65536)):
                    answer += more
            self._is_in_step = answer.endswith(b"\n")
            return json.loads(answer)
        return None

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # which holds even if a fork of the run has this socket too
        self.socket.close()


class Parent:
    def __init__(self, line: Line, handshake: Handshake | None, life: ExitStack) -> None:
        self._control, self.handshake, self._life = line.socket, handshake, life
        self._control.setblocking(True)
        self._numbers = itertools.count()

    @property
    def is_alive(self) -> bool:
        try:
            return bool(self._control.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    @contextmanager
    def copy(self, descriptors: Sequence[int], *, heir: bool) -> Iterator[None]:
        """Raises OSError if this parent has ended."""
        number = next(self._numbers)
        socket.send_fds(self._control, [ORDER.pack(START_HEIR if heir else START, number)], descriptors)
        try:
            yield
        finally:
            with suppress(OSError):
                self._control.sendall(ORDER.pack(END, number))

    def close(self) -> None:
        self._life.close()


@dataclass(frozen=True)
class Process:
    """One process of a server."""

    mcp: McpConnection
    _line: Line
    _life: ExitStack

    async def changed_tables(self) -> list[Any] | None:
        """As they were at the last asking, as they are, and a place that has read the clock in between.

        None if the launcher cannot see this server's records.
        """
        tables: list[Any] | None = await self._line.ask(ASK_FOR_CHANGES)
        return tables

    async def into_parent(self) -> Parent | list[str] | None:
        """A parent, which the caller closes; or what its copies would share; or None if it has ended."""
        handshake = await self.mcp.initialize()
        if (answer := await self._line.ask(BECOME_PARENT)) is None:
            return None
        return list(answer["shared"]) or Parent(self._line, handshake, self._life.pop_all())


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


class Server:
    """One of a dataset's servers, with its clock held at one time."""

    def __init__(self, config: ServerConfig, python: str, now: datetime | None, search: tuple[str, int], data: Path):
        self._config, self._python = config, python
        self._options = {"now": now and now.timestamp(), "search": search}
        self._environment = _environment(data) | dict(config.env)
        self._imported: Parent | None = None  # stopped where it would begin to serve
        self._serving: Parent | None = None  # a copy of that, stopped after the handshake and the list of tools
        self._restarting = asyncio.Lock()
        self._cleanup = ExitStack()
        self.name = config.name
        self.tools: list[ToolSpec] = []
        self.ungraded: dict[str, list[str]] = {}

    @property
    def forks_while_serving(self) -> bool:
        return self._serving is not None

    @property
    def holds_clock(self) -> bool:
        return self._options["now"] is not None and self._is_launchable

    async def start(self) -> None:
        """Raises `BadInput` if the server cannot run at all."""
        if self._is_launchable:
            await self._import()
        else:
            logger.warning("the server %s is not a %s command, so its clock is not held", self.name, PYTHON)
        try:
            try:
                await self._serve()
            except InfrastructureError:
                if self._imported is None:
                    raise
                self._fall_back("a forked copy of it did not answer")
                await self._serve()
        except InfrastructureError as fault:
            raise BadInput(
                f"{fault}\n\nThe server was started with {self._python}. Name an interpreter that can import it with "
                "--server-python. ThinkingBox's servers need an environment of their own, with 'fastmcp<4' and 'mcp<2'."
            ) from None

    def stop(self) -> None:
        self._cleanup.close()

    @asynccontextmanager
    async def process(self) -> AsyncIterator[Process]:
        """One that has not been given a task."""
        async with self._restarting:
            if (parent := self._serving or self._imported) and not parent.is_alive:
                logger.warning("the warm parent of the server %s has ended, and is started again", self.name)
                if self._imported and not self._imported.is_alive:
                    await self._import()
                await self._serve()
        async with self.process_of(self._serving or self._imported) as process:
            yield process

    @asynccontextmanager
    async def process_of(self, parent: Parent | None, *, heir: bool = False) -> AsyncIterator[Process]:
        """A copy of `parent`, or with none a cold start. Only an heir may change its parent's search collection."""
        with ExitStack() as life, ExitStack() as files:
            try:
                errors = files.enter_context(tempfile.TemporaryFile())
                ours, theirs = map(files.enter_context, socket.socketpair())
                watcher, watched = map(files.enter_context, socket.socketpair())
                if parent:
                    life.enter_context(parent.copy([theirs.fileno(), errors.fileno(), watched.fileno()], heir=heir))
                else:
                    streams = {"stdin": theirs, "stdout": theirs, "stderr": errors}
                    passed = [watched.fileno()] if self._is_launchable else []
                    await self._spawn(life, self._command(watch=watched.fileno()), pass_fds=passed, **streams)
                line = life.enter_context(closing(Line(socket.socket(fileno=watcher.detach()), TIMEOUT)))
                theirs.close()
                watched.close()
            except OSError as error:
                raise InfrastructureError("sandbox", f"the server {self.name} could not be started: {error}") from None
            async with connect(
                self.name,
                ours,
                timeout=TIMEOUT,
                read_errors=lambda: _tail(errors),
                handshake=parent.handshake if parent else None,
            ) as mcp:
                yield Process(mcp, line, life)

    @property
    def _is_launchable(self) -> bool:
        return is_launchable(self._config.command)

    def _command(self, **options: int) -> list[str]:
        command = [part.replace(PYTHON, self._python) for part in self._config.command]
        if self._is_launchable:
            command[1:1] = [launcher.__file__, json.dumps(self._options | options)]
        return command

    async def _serve(self) -> None:
        """Lists the tools. The process that did so becomes the parent, if a copy of it lists the same."""
        async with self.process_of(self._imported) as process:
            self.tools = await process.mcp.list_tools()
            serving = await process.into_parent() if self._imported else None
        self._serving = None
        if isinstance(serving, Parent):
            self._cleanup.callback(serving.close)
            with suppress(InfrastructureError, TimeoutError):
                async with asyncio.timeout(_PROBE_SECONDS), self.process_of(serving) as process:
                    self._serving = serving if await process.mcp.list_tools() == self.tools else None

    async def _import(self) -> None:
        self._imported = None
        control, theirs = socket.socketpair()
        line, process = self._cleanup.enter_context(closing(Line(control, TIMEOUT))), None
        # Its standard input is a pipe, so that Python does not take a copy's socket for a file that can seek.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with theirs, suppress(OSError):
            command = self._command(control=theirs.fileno())
            process = await self._spawn(self._cleanup, command, pass_fds=[theirs.fileno()], **streams)
        if process is None or process.stdin is None:
            return
        process.stdin.close()  # a server that never reaches the fork finds no input, and exits
        if (description := await line.ask(b"")) is None:
            return
        self.ungraded = description["ungraded"]
        if description["shared"]:
            self._fall_back(f"its copies would share {' and '.join(description['shared'])}")
        elif not os.environ.get(COLD_START_VARIABLE):
            self._imported = Parent(line, None, ExitStack())

    def _fall_back(self, reason: str) -> None:
        logger.warning("the server %s is started cold for each attempt, because %s", self.name, reason)
        self._imported = None

    async def _spawn(self, life: ExitStack, command: list[str], **streams: Any) -> supervisor.Process:
        """Start a process that is killed, with all that it started, when `life` closes. Raises OSError."""
        process = supervisor.Process(command, env=self._environment, cwd=self._config.cwd, grace=0, **streams)
        life.callback(process.close)
        await process.started()
        return process


def is_launchable(command: Sequence[str]) -> bool:
    """Tell whether the launcher can start it, and so hold its clock."""
    return len(command) > 1 and command[0] == PYTHON and (command[1] == "-m" or not command[1].startswith("-"))


def interpreter(given: str | None) -> str:
    if (python := shutil.which(os.path.expanduser(given or sys.executable))) is None:
        inside = os.path.join(given or "", "bin", "python")
        hint = f"; did you mean {inside}?" if shutil.which(os.path.expanduser(inside)) else ""
        raise BadInput(f"--server-python: {given} is not a program that can be run{hint}")
    return os.path.abspath(python)  # links are not followed: a virtual environment's interpreter is one


def _environment(data: Path) -> dict[str, str]:
    """Ours without its keys. The version check is off."""
    defaults = {"FASTMCP_LOG_LEVEL": "WARNING", "PYTHONHASHSEED": "0"}
    fixed = {"TZ": "UTC", "FASTMCP_CHECK_FOR_UPDATES": "off", DATA_VARIABLE: str(data)}
    return defaults | environment_without_secrets() | fixed


def _tail(errors: IO[bytes]) -> str:
    if errors.closed:  # its process was ended during the call
        return ""
    size = os.fstat(errors.fileno()).st_size
    lines = os.pread(errors.fileno(), 4000, max(size - 4000, 0)).decode(errors="replace").strip().splitlines()
    # Of a traceback, the cause is all that helps.
    return "\n".join([line for line in lines if line.strip() and not line.startswith((" ", "Traceback ("))][-5:])
