"""Recognize the address of a MySQL source, and lead it to an attempt's copy inside a namespace."""

import os
import re
import socket
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment.addresses import LOOPBACK, SOCKET_PARAMETERS, Endpoint
from stategrade.sandbox.containment.redirects import Redirect, RedirectRequest, resolve_host
from stategrade.sandbox.source.names import ServerNames
from stategrade.sandbox.stores.mysql.relay import MysqlRelay, describe_refusal
from stategrade.sandbox.stores.mysql.source import Source
from stategrade.sandbox.stores.mysql.statements import Renamer


@dataclass(frozen=True)
class MysqlNames(ServerNames):
    system = re.compile(r"mysql|maria|trilogy", re.IGNORECASE)

    source: Source = field(repr=False)
    list_others: Callable[[], Mapping[str, Collection[str]]]  # the server's other databases, during a run

    def redirect(self, copy: DatabaseAddress, request: RedirectRequest) -> Redirect:
        source = self.source
        copies = {
            names.name: address
            for names, address in request.copies
            if isinstance(names, MysqlNames) and names.source.server_id == source.server_id
        }
        renamer = Renamer(
            {name: urlsplit(address.url).path[1:] for name, address in copies.items()},
            {} if request.allows(source.server) else self.list_others(),
            source.ignores_case,
            lambda database: request.report(
                f"{describe_refusal(database)}. To let attempts write to it for real, name the server under `allow`"
            ),
        )
        hosts = {LOOPBACK} if source.socket else resolve_host(source.host)
        own_socket = os.path.realpath(source.socket or source.own_socket or "/")
        is_local = LOOPBACK in hosts and own_socket in request.sockets
        # The copy's own relay does not know `allow`, so it is covered too.
        url = urlsplit(copy.url)
        relays = {os.path.realpath(value) for name, value in parse_qsl(url.query) if name in SOCKET_PARAMETERS}
        endpoints = [Endpoint(host, source.port) for host in hosts] + [Endpoint(LOOPBACK, p) for p in [url.port] if p]
        tls = request.certify(source.host) if source.tls else None

        async def handle(client: socket.socket) -> None:
            # An account and its way to log in may depend on the kind of connection.
            server = Endpoint(own_socket) if is_local and client.family == socket.AF_UNIX else source.server
            await MysqlRelay(source, server, renamer, request.report, tls if server.port else None).handle(client)

        return Redirect(endpoints, relays | ({own_socket} if is_local else set()), handle)
