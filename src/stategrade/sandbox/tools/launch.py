"""Turn a server's or an application's entry in suite.yaml into the command and the environment for one attempt."""

import getpass
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.core.file_hooks.variables import make_server_log_variables
from stategrade.core.processes.environment import get_environment_without_secrets
from stategrade.core.protocols import ONLY_DATABASE, DatabaseAddress
from stategrade.core.secrets import find_url_passwords
from stategrade.sandbox.clock.receipts import ClockStatus
from stategrade.sandbox.clock.server_clock import choose_clock, format_tz_variable
from stategrade.sandbox.containment.addresses import SOCKET_PARAMETERS, Endpoint, normalize_host, parse_endpoints
from stategrade.sandbox.containment.enclosure import Enclosure
from stategrade.sandbox.source.environment import get_source_variables, make_guard_variables, replace_source_with_copy
from stategrade.sandbox.tools.start_limit import StartLimit

# What follows a database's name in its placeholders.
CONNECTION_PARTS = ("host", "port", "user", "password")
ADDRESS_PARTS = ("url", "path", "name", *CONNECTION_PARTS)
_DEFAULT_PORTS = {"postgresql": 5432, "mysql": 3306, "mongodb": 27017}
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OPENROUTER_")


@dataclass(frozen=True, kw_only=True)
class ProcessConfig:
    """This describes a process that is started for each attempt."""

    name: str
    place: str  # in suite.yaml, for messages
    folder: Path
    command: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    timeout: float  # seconds for a call
    now: datetime  # the suite's
    starts_at_now: bool  # true if the suite sets `now`
    reuse: bool = False  # one process serves attempt after attempt
    start_limit: StartLimit = field(default_factory=StartLimit, compare=False, repr=False)
    clock_status: ClockStatus = field(default_factory=ClockStatus, compare=False)
    databases: Sequence[str] = (ONLY_DATABASE,)  # their names
    withheld: frozenset[str] = frozenset()  # the variables that `database:` uses, which the server does not inherit
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    enclosure: Enclosure | None = field(default=None, compare=False, repr=False)  # the attempt's, if it is contained

    @property
    def title(self) -> str:
        """Return what messages call the process."""
        return f"the server {self.name}"

    def mentions(self, text: str) -> bool:
        """Return whether the command or the environment contains `text`."""
        return any(text in part for part in (*self.command, *self.env.values()))

    def build_launch(
        self, address: DatabaseAddress | None, port: int | None, receipts: Path | None
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment, with their placeholders filled in.

        Each process whose clock is set writes a file to the folder `receipts`.
        """
        clock = choose_clock(self.now if self.starts_at_now else None)
        fill = partial(self._fill, address, port, clock.start if clock else self.now)
        inherited = get_environment_without_secrets()
        env = {k: v for k, v in inherited.items() if not k.startswith(_PROVIDERS) and k not in self.withheld}
        if address:
            # A URL with the password of another role stays a secret.
            own = {password for copy in address.by_name.values() for password in find_url_passwords(copy.url)}
            copies = {name: os.environ[name] for name in get_source_variables() if name in os.environ}
            env |= {name: value for name, value in copies.items() if own.issuperset(find_url_passwords(value))}
            env |= address.variables
        if self.starts_at_now:
            env["TZ"] = format_tz_variable(
                self.now
            )  # otherwise the server's date would depend on the machine's time zone
        env |= replace_source_with_copy({name: fill(value) for name, value in self.env.items()})
        env |= make_guard_variables(env)
        env |= make_server_log_variables(env)
        flags = (part.lstrip("-") for part in ("", *self.command))  # as in `--dbname shop`
        command = [
            replace_source_with_copy({flag: fill(part)})[flag] for flag, part in zip(flags, self.command, strict=False)
        ]
        if clock:
            command, env = clock.apply_to(command, env, self.folder, receipts)
        return command, env

    def build_headers(self, address: DatabaseAddress | None, port: int) -> dict[str, str]:
        return {name: self._fill(address, port, self.now, value) for name, value in self.headers.items()}

    def _fill(self, address: DatabaseAddress | None, port: int | None, now: datetime, text: str) -> str:
        values = dict.fromkeys(list_placeholders(self.databases), "")
        values |= {"port": str(port), "python": sys.executable, "now": now.isoformat()}
        for name, copy in address.by_name.items() if address else ():
            values |= {f"{name}_{part}": value for part, value in _split_address(copy).items()}
        return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def list_placeholders(databases: Iterable[str]) -> list[str]:
    """Return the placeholders of a suite whose databases have these names."""
    return [*(f"{name}_{part}" for name in databases for part in ADDRESS_PARTS), "port", "python", "now"]


def list_database_servers(address: DatabaseAddress | None) -> list[Endpoint]:
    """Return where the copies' servers listen. A file has none."""
    servers = []
    for copy in address.by_name.values() if address else ():
        with suppress(ValueError):  # a `.py` backend may return any text
            parts = _split_address(copy)
            query = dict(parse_qsl(urlsplit(copy.url).query))
            if path := next((query[name] for name in SOCKET_PARAMETERS if name in query), None):
                servers.append(Endpoint(path))
            elif (host := parts.get("host", "")).startswith("/"):
                servers.append(Endpoint(f"{host}/.s.PGSQL.{parts['port']}"))
            elif parts.get("port"):
                servers.append(Endpoint(normalize_host(host), int(parts["port"])))
            elif host and "://" in copy.url:
                servers += parse_endpoints(copy.url)
    return servers


def _split_address(address: DatabaseAddress) -> dict[str, str]:
    """Return the values of the database's placeholders. A part that the URL leaves out has its driver's default."""
    if address.path:  # frameworks such as Django call a file's path the database's name
        return {"url": address.url, "path": address.path, "name": address.path}
    url = urlsplit(address.url)
    parts = {"host": url.hostname, "port": url.port, "user": url.username, "password": url.password}
    inherited = {name: os.environ.get(f"PG{name.upper()}") for name in parts} if url.scheme == "postgresql" else {}
    stated = {name: unquote(str(value)) for name, value in parts.items() if value} | dict(parse_qsl(url.query))
    found = {name: stated.get(name) or inherited.get(name) for name in parts}
    return {
        "url": address.url,
        "name": address.name or unquote(url.path[1:]),
        "host": found["host"] or "localhost",
        "port": found["port"] or str(_DEFAULT_PORTS.get(url.scheme, "")),
        "user": found["user"] or _get_login_name(),
        "password": found["password"] or "",
    }


def _get_login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return ""
