"""Redirect a server's Typesense connections to the run's own search service.

The servers have Typesense's default address hard-coded.
"""

import os
import re
import socket
import weakref
from typing import Any, ClassVar

TYPESENSE_PORT = 8108
WROTE_TO_SHARED_SEARCH = "it wrote to the search service, where attempts at one task share a collection"
_WRITE = re.compile(rb"(POST|PUT|PATCH|DELETE) /(?!multi_search\b)")


class _Connection(socket.socket):
    """Is a socket to the search service that reconnects after a fork, and blocks writes to a shared collection."""

    __slots__ = ()
    all: ClassVar["weakref.WeakSet[socket.socket]"] = weakref.WeakSet()
    inherited: ClassVar["weakref.WeakSet[socket.socket]"] = weakref.WeakSet()
    address: ClassVar[tuple[str, int]]
    was_used: ClassVar[bool] = False
    may_write: ClassVar[bool] = True

    def send(self, data: Any, *flags: Any) -> int:
        self._before_sending(data)
        return super().send(data, *flags)

    def sendall(self, data: Any, *flags: Any) -> None:
        self._before_sending(data)
        super().sendall(data, *flags)

    def sendmsg(self, buffers: Any, *rest: Any) -> int:
        buffers = list(buffers)
        self._before_sending(buffers[0] if buffers else b"")
        return super().sendmsg(buffers, *rest)

    def _before_sending(self, data: Any) -> None:
        if not self.may_write and _WRITE.match(data):
            os.write(2, f"{WROTE_TO_SHARED_SEARCH}\n".encode())
            os._exit(1)  # an exception would reach the agent as the tool's answer
        if self in self.inherited:
            with socket.create_connection(self.address) as own:
                own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                own.settimeout(self.gettimeout())
                os.dup2(own.fileno(), self.fileno(), inheritable=False)
            self.inherited.discard(self)


def redirect(host: str, port: int) -> None:
    """Patch `socket.connect`, so that connections to the default Typesense address go to this one."""
    connect, _Connection.address = socket.socket.connect, (host, port)

    def redirected(self: socket.socket, address: Any) -> None:
        if isinstance(address, tuple) and address[:2] == ("127.0.0.1", TYPESENSE_PORT):
            address, _Connection.was_used = (host, port), True
            if type(self) is socket.socket:
                self.__class__ = _Connection
                _Connection.all.add(self)
        connect(self, address)

    socket.socket.connect = redirected  # type: ignore[assignment, method-assign]


def descriptors() -> list[int]:
    """Return the descriptors of the open connections to the search service."""
    return [connection.fileno() for connection in _Connection.all]


def reset_after_fork(*, may_write: bool) -> None:
    """Prepare a new copy, so that it opens each connection again on first use.

    If its parent has used the search service, the copy may only read, unless `may_write` is set.
    """
    _Connection.inherited.update(_Connection.all)
    _Connection.may_write = may_write or not _Connection.was_used
