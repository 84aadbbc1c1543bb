"""Decide where the connections of one process or tool lead, and report those that lead nowhere."""

import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.containment.relays import (
    Relays,
    Route,
    connect,
    join_streams,
    open_accepted,
    wait_until_readable,
)


@dataclass(frozen=True)
class Router:
    title: str  # what messages call the process or the tool
    routes: Sequence[Route]  # the first that covers an endpoint counts
    relays: Relays
    problems: list[str]  # the attempt's
    iter_own: Callable[[], Iterable[Endpoint]] = tuple  # where the contained code itself listens now

    def find_route(self, endpoint: Endpoint) -> Route | None:
        route = next((route for route in self.routes if route.endpoint.covers(endpoint)), None)
        return route or (Route(endpoint) if endpoint in self.iter_own() else None)

    def report(self, problem: str) -> str:
        """Make the attempt an error of the suite, and return the message."""
        message = f"{self.title} {problem}"
        if not self.problems:
            self.problems.append(message)
        return message

    def refuse(self, endpoint: Endpoint) -> str:
        return self.report(
            f"was refused a connection to {endpoint}. Give that address a stand-in, as a `url` under `services`. "
            f'Or, to let every attempt reach it for real, add this to suite.yaml: `allow: ["{endpoint}"]`'
        )

    async def carry(self, endpoint: Endpoint, client: socket.socket, first: bytes = b"") -> None:
        """Relay a connection to an endpoint that has a route. `first` is sent ahead of the client's data."""
        if (route := self.find_route(endpoint)) is None:  # its listener has closed
            return
        if route.handler:
            await route.handler(client)
            return
        if route.tls:
            await wait_until_readable(client)
            if not client.recv(1, socket.MSG_PEEK):  # the client has only tried the port
                return
        try:
            accepted = await open_accepted(client, route.tls)
        except OSError:
            if route.tls:
                self.report(
                    f"gave up its TLS handshake with the stand-in at {endpoint}. Have its client trust the file in "
                    f"SSL_CERT_FILE, or give it the address {{{route.service}_url}}"
                )
            return
        with closing(accepted[1]):
            try:
                server = await connect(route.target or endpoint)
            except OSError as error:
                self.report(f"may reach {endpoint}, but got no connection there: {error}")
                return
            server[1].write(first)
            await join_streams(accepted, server)
