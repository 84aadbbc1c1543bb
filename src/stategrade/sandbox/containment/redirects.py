"""Define how a store leads its source's own address to an attempt's copy, inside a namespace."""

import socket
import ssl
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Protocol, runtime_checkable

from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment.addresses import Endpoint, normalize_host
from stategrade.sandbox.containment.relays import Handler
from stategrade.sandbox.source.names import SourceNames

Command = tuple[list[str], dict[str, str]]  # with its environment


@dataclass(frozen=True)
class RedirectRequest:
    """This describes the process that is about to start."""

    copies: Sequence[tuple[SourceNames, DatabaseAddress]]  # of all the suite's sources, since some may share a server
    sockets: Collection[str]  # the machine's Unix sockets
    allowed: Sequence[Endpoint]
    report: Callable[[str], str]  # makes the attempt an error, and returns the message
    certify: Callable[[str], ssl.SSLContext]  # returns a server's context for a host, which the process will trust

    def allows(self, server: Endpoint) -> bool:
        """Return whether the suite lets the process reach the server's other databases."""
        return any(allowed.covers(server) for allowed in self.allowed)


@dataclass(frozen=True)
class Redirect:
    """This takes the connections to a source's server."""

    endpoints: Collection[Endpoint]
    sockets: Collection[str]
    handler: Handler
    adjust: Callable[[list[str], dict[str, str]], Command] = lambda command, env: (command, env)


@runtime_checkable
class Redirected(Protocol):
    """A source's names implement this if the store can relay its server's protocol."""

    def redirect(self, copy: DatabaseAddress, request: RedirectRequest) -> Redirect: ...


@cache
def resolve_host(host: str) -> frozenset[str]:
    """Return the host and its addresses, at any of which a program may look for it."""
    found = [host]
    with suppress(OSError):
        found += [str(entry[4][0]) for entry in socket.getaddrinfo(host, None)]
    return frozenset(map(normalize_host, found))
