"""Read the addresses that `allow` and a service's `url` name."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"
SOCKET_PARAMETERS = ("unix_socket", "socket", "socketPath")  # in a URL, as drivers spell it

_HOST = re.compile(r"(\*\.)?[\w.-]+|[\da-f:.]+", re.ASCII)
_USUAL_PORTS = {
    "": (80, 443),
    "http": (80,),
    "https": (443,),
    "smtp": (25, 587),
    "smtps": (465,),
    "redis": (6379,),
    "amqp": (5672,),
    "postgres": (5432,),
    "postgresql": (5432,),
    "mysql": (3306,),
}


@dataclass(frozen=True)
class Endpoint:
    """This is a host and a TCP port, or the path of a Unix socket with the port 0."""

    host: str  # normalized; it may start with `*.`
    port: int = 0

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else self.host

    def has_host(self, host: str) -> bool:
        return fnmatchcase(host, self.host) if self.host.startswith("*.") else host == self.host

    def covers(self, other: "Endpoint") -> bool:
        return self.port == other.port and self.has_host(other.host)


def parse_endpoints(text: str) -> list[Endpoint]:
    """Return what a host, a host with a port, a URL or a socket's path names. Raises ValueError."""
    if text.startswith("/"):
        return [Endpoint(text)]
    with suppress(ValueError, KeyError):
        url = urlsplit(text if "://" in text else f"//{text}")
        host = (url.hostname or "").encode("idna").decode()
        if _HOST.fullmatch(host) and not host.isdigit() and url.port != 0 and (url.scheme or not url.path):
            return [Endpoint(normalize_host(host), p) for p in ([url.port] if url.port else _USUAL_PORTS[url.scheme])]
    raise ValueError("expected an address such as 127.0.0.1:6379, api.example.com:443 or /run/redis.sock")


def to_endpoint(address: Any) -> Endpoint:
    """Return the endpoint for an address of the `socket` module."""
    if isinstance(address, tuple):
        return Endpoint(normalize_host(os.fsdecode(address[0])), address[1])
    path = os.fsdecode(address).replace("\0", "@")
    return Endpoint(path if path.startswith("@") else os.path.realpath(path))


def normalize_host(host: str) -> str:
    """Return one spelling for each host. The usual names of this machine all become 127.0.0.1."""
    host = host.lower().rstrip(".").removeprefix("::ffff:")
    with suppress(ValueError):
        host = str(ipaddress.ip_address(host))
    return LOOPBACK if host in ("", "localhost", "::1", "::", "0.0.0.0") else host


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


class MadeUpAddresses:
    """This gives each name an address of its own, so that a connection shows which name it was meant for."""

    _FIRST = ipaddress.ip_address("198.18.1.1")  # reserved for tests of networks, by RFC 2544

    def __init__(self) -> None:
        self._by_name: dict[str, str] = {}

    def assign(self, name: str) -> str:
        return self._by_name.setdefault(name, str(self._FIRST + len(self._by_name)))

    def find_name(self, address: str) -> str:
        """Return the name that has this address, or else the address."""
        return next((name for name, given in self._by_name.copy().items() if given == address), address)
