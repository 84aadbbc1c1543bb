"""The MCP libraries read and write their channel in worker threads, which a fork would lose. Here the loop does it."""

import asyncio
import os
import selectors
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .shortcut import Shortcut

_BUSY_TURNS_BETWEEN_LOOKS = 32


class ThriftySelector(selectors.SelectSelector):
    """A request takes dozens of turns of the loop, and on a turn with work at hand there is seldom anything to read."""

    _busy_turns = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._busy_turns = (self._busy_turns + 1) % _BUSY_TURNS_BETWEEN_LOOKS if timeout == 0 else 0
        return [] if self._busy_turns else super().select(timeout)


def serve_without_threads(anyio: Any, channel: Callable[[], os.stat_result]) -> None:
    wrap_file, shortcut = anyio.wrap_file, Shortcut()
    ends: dict[str, _Channel] = {}

    async def send(text: str) -> None:
        await ends["out"].write(text)
        await ends["out"].flush()

    def wrap_channel(file: Any) -> Any:
        with suppress(OSError, ValueError, AttributeError):
            if file.encoding == "utf-8" and os.path.samestat(os.fstat(file.fileno()), channel()):
                end = _Channel(file, lambda line: "out" in ends and shortcut.takes(line, send))
                ends["out" if file.writable() else "in"] = end
                return end
        return wrap_file(file)

    anyio.wrap_file = wrap_channel


class _Channel:
    def __init__(self, file: Any, is_taken: Callable[[str], bool]) -> None:
        self._file, self._is_taken, self._received = file, is_taken, bytearray()

    def __aiter__(self) -> "_Channel":
        return self

    async def __anext__(self) -> str:
        while self._is_taken(line := await self._next_line()):
            pass
        return line

    async def _next_line(self) -> str:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            await self._readable()
            if not (more := os.read(self._file.fileno(), 65536)):
                raise StopAsyncIteration
            self._received += more
        line = self._received[: end + 1].decode(errors="replace")
        del self._received[: end + 1]
        return line

    async def write(self, text: str) -> None:
        self._file.write(text)

    async def flush(self) -> None:
        self._file.flush()

    async def _readable(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._file.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(self._file.fileno())
