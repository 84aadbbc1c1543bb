"""Offer each attempt's tools over MCP. One server handles the whole run, and each attempt gets a secret URL."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from stategrade.agents.external.address import Address, format_authority
from stategrade.agents.external.toolbox import Toolbox
from stategrade.core.errors import InfrastructureError


class Gateway:
    """The gateway starts its server, and imports the MCP libraries, only when an agent first asks for a URL."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._toolboxes: dict[str, Toolbox] = {}
        self._listener: socket.socket | None = None
        self._server: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()

    @contextmanager
    def offer(self, toolbox: Toolbox) -> Iterator[None]:
        """Serve the toolbox at its URL until the block ends."""
        self._toolboxes[toolbox.secret] = toolbox
        try:
            yield
        finally:
            del self._toolboxes[toolbox.secret]

    def listen(self) -> socket.socket:
        self._listener = self._listener or self.address.listen()
        return self._listener

    def get_url(self, toolbox: Toolbox) -> str:
        """Return the toolbox's URL, and start the server if necessary."""
        if self._server is not None and self._server.done():
            raise InfrastructureError(
                "sandbox", f"the server that offers the tools has stopped: {self._server.exception()!r}"
            )
        listener = self.listen()
        if self._server is None:
            from stategrade.agents.external.mcp_server import serve  # slow to import

            names = (self.address.name, self.address.host)
            # The socket already listens, so an early request waits in its backlog.
            self._server = asyncio.create_task(serve(listener, names, self._toolboxes, self._closing))
        return f"http://{format_authority(self.address.name, listener.getsockname()[1])}/{toolbox.secret}/mcp"

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._server is not None:
                await asyncio.gather(self._server, return_exceptions=True)
        finally:
            if self._listener is not None:
                self._listener.close()
