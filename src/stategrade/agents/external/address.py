"""Parse the address on which a server listens, and the host names by which clients reach it."""

import ipaddress
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from stategrade.core.errors import BadInput

LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = ("0.0.0.0", "::")


@dataclass(frozen=True, slots=True)
class Address:
    """An address says where a server listens, and by which name clients reach it."""

    host: str = LOOPBACK
    port: int = 0  # 0 picks a free port
    name: str = LOOPBACK  # the host name in the URLs that clients are given

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Parse `[NAME@]ADDRESS[:PORT]`."""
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
            raise BadInput(f"the tools cannot be served at {format_authority(self.host, self.port)}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an ACK
        return listener


def format_authority(host: str, port: int) -> str:
    """Return `host:port` as it appears in a URL."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_host(authority: str) -> str | None:
    """Return the host of `host[:port]`, or None if the text has another form."""
    try:
        parts = urlsplit(f"//{authority}")
        parts.port  # noqa: B018  # raises if what follows the host is no port
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


def is_loopback(host: str) -> bool:
    return host == "localhost" or ((address := parse_ip(host)) is not None and address.is_loopback)


def parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
