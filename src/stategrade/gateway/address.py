"""Where the gateway listens, and the name by which agents reach it."""

import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from stategrade.core.errors import BadInput

LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("0.0.0.0", "::")


@dataclass(frozen=True, slots=True)
class Address:
    host: str = LOOPBACK
    port: int = 0  # any that is free
    name: str = LOOPBACK  # in the URLs that agents are given

    @classmethod
    def parse(cls, text: str) -> "Address":
        """From `[NAME@]ADDRESS[:PORT]`."""
        try:
            parts = urlsplit(f"//{text.strip()}")
            host, port = parts.hostname, parts.port or 0
            if host and not (parts.path or parts.query or parts.fragment or parts.password is not None):
                return cls(host, port, parts.username or (socket.gethostname() if host in _EVERY_INTERFACE else host))
        except ValueError:
            pass
        raise BadInput(
            "the setting agent.listen: give [NAME@]ADDRESS[:PORT], as in 10.0.0.5:8700 or host.docker.internal@0.0.0.0"
        )

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family)
        except (OSError, TypeError) as error:
            raise BadInput(f"the tools cannot be served at {authority(self.host, self.port)}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
        return listener


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
