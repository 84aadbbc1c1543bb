"""The run's end of the launcher: the socket beside a process's MCP channel, and a process that has become a parent."""

import asyncio
import itertools
import json
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from stategrade.integrations.thinkingbox.launcher.forking import END, ORDER, START, START_HEIR
from stategrade.integrations.thinkingbox.launcher.watch import ASK_FOR_CHANGES, BECOME_PARENT
from stategrade.sandbox.tools.mcp.client import Handshake, McpConnection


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
