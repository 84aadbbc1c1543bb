"""One server for a whole run, with a secret address for each attempt."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.errors import Fault
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.gateway.address import Address, authority


@dataclass(frozen=True, slots=True)
class Toolbox:
    """All that an address leads to."""

    tools: Sequence[ToolSpec]
    call: Callable[[str, Any], Awaitable[ToolResult]]
    secret: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)


class Gateway:
    """Nothing listens, and MCP's libraries are not imported, until an address is asked for."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._open: dict[str, Toolbox] = {}
        self._listener: socket.socket | None = None
        self._server: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    @contextmanager
    def offering(self, toolbox: Toolbox) -> Iterator[None]:
        self._open[toolbox.secret] = toolbox
        try:
            yield
        finally:
            del self._open[toolbox.secret]

    def listen(self) -> socket.socket:
        self._listener = self._listener or self._address.listen()
        return self._listener

    def url_of(self, toolbox: Toolbox) -> str:
        if self._server is not None and self._server.done():
            raise Fault("sandbox", f"the server that offers the tools has stopped: {self._server.exception()!r}")
        listener = self.listen()
        if self._server is None:
            from stategrade.gateway.server import serve

            names = (self._address.name, self._address.host)
            # The socket already listens, so an early request waits in its backlog.
            self._server = asyncio.create_task(serve(listener, names, self._open, self._closing))
        return f"http://{authority(self._address.name, listener.getsockname()[1])}/{toolbox.secret}/mcp"

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._server is not None:
                await asyncio.gather(self._server, return_exceptions=True)
        finally:
            if self._listener is not None:
                self._listener.close()
