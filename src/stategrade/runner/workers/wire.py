"""Messages between a worker and the process that started it. They are pickles, on a socket pair that no other has."""

import asyncio
import pickle
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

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
