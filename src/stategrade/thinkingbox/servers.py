"""A process of a dataset's server for each attempt: forked from a warm parent, or else started cold."""

import asyncio
import itertools
import json
import logging
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from stategrade.core.errors import BadInput, Fault
from stategrade.core.protocols import ToolSpec
from stategrade.sandbox.mcp_client import LONGEST_MESSAGE, McpConnection, connect
from stategrade.thinkingbox.launcher import main as launcher

logger = logging.getLogger(__name__)

PYTHON = "{python}"
COLD_START_VARIABLE = "STATEGRADE_COLD_START"
TIMEOUT = 120.0  # seconds for a start or a call, as in ThinkingBox
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|CUSTOM_HEADERS", re.IGNORECASE)


@dataclass(frozen=True)
class ServerConfig:
    name: str
    command: Sequence[str]
    env: Mapping[str, str]
    cwd: str | None


@dataclass(frozen=True)
class Process:
    """One attempt's process of a server."""

    mcp: McpConnection
    _answers: asyncio.StreamReader
    _questions: asyncio.StreamWriter

    async def changed_tables(self) -> list[Any] | None:
        """As they were at the last asking, as they are, and a place that has read the clock in between.

        None if the launcher cannot see this server's records.
        """
        with suppress(OSError, ValueError):
            async with asyncio.timeout(TIMEOUT):
                self._questions.write(b"?")
                return list(json.loads(await self._answers.readline()))
        self._questions.transport.abort()  # a late answer would be taken for the next one
        return None


class Server:
    """One of a dataset's servers, with its clock held at one time."""

    def __init__(self, config: ServerConfig, python: str, now: datetime | None, search: tuple[str, int], root: Path):
        self._config, self._python = config, python
        self._options = {"now": now and now.timestamp(), "search": search}
        self._environment = _environment(root) | dict(config.env)
        self._control: socket.socket | None = None
        self._parent: subprocess.Popen[bytes] | None = None
        self._numbers = itertools.count()
        self._cleanup = ExitStack()
        self.tools: list[ToolSpec] = []
        self.ungraded: dict[str, list[str]] = {}

    async def start(self) -> None:
        """Raises `BadInput` if the server cannot run at all."""
        if self._is_launchable:
            await self._start_parent()
        else:
            logger.warning("the server %s is not a %s command, so its clock is not held", self._config.name, PYTHON)
        try:
            try:
                self.tools = await self._list_tools()
            except Fault:
                if self._control is None:
                    raise
                self._fall_back("a forked copy of it did not answer")
                self.tools = await self._list_tools()
        except Fault as fault:
            raise BadInput(
                f"{fault}\n\nThe server was started with {self._python}. Name an interpreter that can import it with "
                "--server-python. ThinkingBox's servers need an environment of their own, with 'fastmcp<4' and 'mcp<2'."
            ) from None

    def stop(self) -> None:
        self._cleanup.close()

    @asynccontextmanager
    async def process(self) -> AsyncIterator[Process]:
        with ExitStack() as stack:
            try:
                errors = stack.enter_context(tempfile.TemporaryFile())
                ours, theirs = map(stack.enter_context, socket.socketpair())
                watcher, watched = map(stack.enter_context, socket.socketpair())
                if not self._fork([theirs.fileno(), errors.fileno(), watched.fileno()], stack):
                    streams = {"stdin": theirs, "stdout": theirs, "stderr": errors}
                    passed = [watched.fileno()] if self._is_launchable else []
                    stack.enter_context(self._spawn(self._command(watch=watched.fileno()), pass_fds=passed, **streams))
                theirs.close()
                watched.close()
            except OSError as error:
                raise Fault("sandbox", f"the server {self._config.name} could not be started: {error}") from None
            answers, questions = await asyncio.open_unix_connection(sock=watcher, limit=LONGEST_MESSAGE)
            stack.callback(questions.transport.abort)
            async with connect(self._config.name, ours, timeout=TIMEOUT, read_errors=lambda: _tail(errors)) as mcp:
                yield Process(mcp, answers, questions)

    @property
    def _is_launchable(self) -> bool:
        first, *rest = self._config.command
        return first == PYTHON and bool(rest) and (rest[0] == "-m" or not rest[0].startswith("-"))

    def _command(self, **options: int) -> list[str]:
        command = [part.replace(PYTHON, self._python) for part in self._config.command]
        if self._is_launchable:
            command[1:1] = [launcher.__file__, json.dumps(self._options | options)]
        return command

    async def _list_tools(self) -> list[ToolSpec]:
        async with self.process() as process:
            return await process.mcp.list_tools()

    async def _start_parent(self) -> None:
        control, theirs = socket.socketpair()
        self._cleanup.enter_context(control)
        # Its standard input is a pipe, so that Python does not take a copy's socket for a file that can seek.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with theirs, suppress(OSError):
            spawning = self._spawn(self._command(control=theirs.fileno()), pass_fds=[theirs.fileno()], **streams)
            self._parent = self._cleanup.enter_context(spawning)
        if self._parent is None or self._parent.stdin is None:
            return
        self._parent.stdin.close()  # a server that never reaches the fork finds no input, and exits
        self._cleanup.callback(self._dismiss_parent, control, self._parent)
        control.setblocking(False)
        line = b""
        with suppress(TimeoutError, OSError):
            async with asyncio.timeout(TIMEOUT):
                while not line.endswith(b"\n") and (more := await asyncio.get_running_loop().sock_recv(control, 65536)):
                    line += more
        control.setblocking(True)
        if not line.endswith(b"\n"):
            return
        description = json.loads(line)
        self.ungraded = description["ungraded"]
        if description["shared"]:
            self._fall_back(f"its copies would share {' and '.join(description['shared'])}")
        elif not os.environ.get(COLD_START_VARIABLE):
            self._control = control

    @staticmethod
    def _dismiss_parent(control: socket.socket, parent: subprocess.Popen[bytes]) -> None:
        control.close()  # at which it ends its copies
        with suppress(subprocess.TimeoutExpired):
            parent.wait(timeout=5)

    def _fall_back(self, reason: str) -> None:
        logger.warning("the server %s is started cold for each attempt, because %s", self._config.name, reason)
        self._control = None

    def _fork(self, descriptors: Sequence[int], stack: ExitStack) -> bool:
        if (control := self._control) is None:
            return False
        number = next(self._numbers)
        try:
            socket.send_fds(control, [launcher.ORDER.pack(b"S", number)], descriptors)
        except OSError:
            self._fall_back("its warm parent has ended")
            return False

        def end_copy() -> None:
            with suppress(OSError):
                control.sendall(launcher.ORDER.pack(b"K", number))

        stack.callback(end_copy)
        return True

    @contextmanager
    def _spawn(self, command: list[str], **streams: Any) -> Iterator[subprocess.Popen[bytes]]:
        # In a session of its own, Ctrl-C does not reach it and turn an attempt into an error.
        with subprocess.Popen(
            command, env=self._environment, cwd=self._config.cwd, start_new_session=True, **streams
        ) as process:
            try:
                yield process
            finally:
                if process.returncode is None:  # once it has been waited for, its id may be another's
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)


def _environment(root: Path) -> dict[str, str]:
    """Ours without its keys. The version check is off, and loopback never goes through a proxy."""
    inherited = {name: value for name, value in os.environ.items() if not _SECRET_NAME.search(name)}
    direct = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
    defaults = {"FASTMCP_LOG_LEVEL": "WARNING", "PYTHONHASHSEED": "0", "THINKINGBOX_DATA": str(root)}
    return (
        defaults | inherited | {"TZ": "UTC", "FASTMCP_CHECK_FOR_UPDATES": "off", "no_proxy": direct, "NO_PROXY": direct}
    )


def _tail(errors: IO[bytes]) -> str:
    size = os.fstat(errors.fileno()).st_size
    lines = os.pread(errors.fileno(), 4000, max(size - 4000, 0)).decode(errors="replace").strip().splitlines()
    # Of a traceback, the cause is all that helps.
    return "\n".join([line for line in lines if line.strip() and not line.startswith((" ", "Traceback ("))][-5:])
