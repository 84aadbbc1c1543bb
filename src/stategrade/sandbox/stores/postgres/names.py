"""Recognize the address of a PostgreSQL source, and lead it to an attempt's copy inside a namespace."""

import configparser
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment.addresses import LOOPBACK, Endpoint, normalize_host
from stategrade.sandbox.containment.redirects import Redirect, RedirectRequest, resolve_host
from stategrade.sandbox.source.names import ServerNames
from stategrade.sandbox.stores.postgres.relay import PostgresRelay


class PostgresNames(ServerNames):
    system = re.compile(r"postg|pg|psql|ecto", re.IGNORECASE)

    def replace_variable(self, name: str, variables: Mapping[str, str], copy: DatabaseAddress | None) -> str:
        if name == "PGSERVICE":
            return "" if self._is_service(variables[name], variables) else variables[name]
        return super().replace_variable(name, variables, copy)

    def redirect(self, copy: DatabaseAddress, request: RedirectRequest) -> Redirect:
        name, is_socket = f".s.PGSQL.{self.port}", self.host.startswith("/")
        server = Endpoint(f"{self.host}/{name}") if is_socket else Endpoint(normalize_host(self.host), int(self.port))
        hosts = self._list_hosts()
        relay = PostgresRelay(server, self.name, copy.url, request.allows(server), request.report)
        siblings = [
            replace(relay, source_name=other.name, copy_url=address.url)
            for other, address in request.copies
            if isinstance(other, PostgresNames) and other.port == self.port and other._list_hosts() & hosts
        ]
        tls = request.certify(self.host) if relay.needs_tls and not is_socket else None
        relay = replace(relay, siblings=siblings, tls=tls)
        paths = {path for path in request.sockets if os.path.basename(path) == name and LOOPBACK in hosts}
        paths |= {os.path.realpath(server.host)} if is_socket else set()
        return Redirect([Endpoint(host, int(self.port)) for host in hosts], paths, relay.handle, relay.relax_tls)

    def _list_hosts(self) -> frozenset[str]:
        return resolve_host(LOOPBACK if self.host.startswith("/") else self.host)

    def _is_service(self, service: str, variables: Mapping[str, str]) -> bool:
        services = configparser.ConfigParser(interpolation=None, strict=False)
        with suppress(configparser.Error, UnicodeError):
            services.read(variables.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf"))
        is_named = services.get(service, "dbname", fallback=None) == self.name
        return is_named and self._is_server(services.items(service))
