"""What suite.yaml says about an MCP server, and the command and environment that one attempt makes of it."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.core.file_hooks.variables import variables_for_server
from stategrade.core.processes.environment import environment_without_secrets
from stategrade.core.protocols import DatabaseAddress
from stategrade.core.secrets import url_passwords
from stategrade.sandbox.clock.server_clock import ClockReach, clock_for, zone_variable
from stategrade.sandbox.source.environment import guarding_variables, variables_naming_a_source, with_attempts_copy

PLACEHOLDERS = ("database_url", "database_path", "port", "python", "now")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OPENROUTER_")


@dataclass(frozen=True)
class ServerConfig:
    name: str
    place: str
    folder: Path
    command: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    url: str | None  # None for a server on stdio
    timeout: float  # seconds for a call
    now: datetime  # the suite's
    starts_at_now: bool  # because the suite states it
    clock_reach: ClockReach = field(default_factory=ClockReach, compare=False)
    withheld: frozenset[str] = frozenset()  # the variables that `database:` is made of

    def mentions(self, text: str) -> bool:
        return any(text in part for part in (*self.command, *self.env.values()))

    def filled(
        self, address: DatabaseAddress | None, port: int | None, receipts: Path | None
    ) -> tuple[list[str], dict[str, str], str | None]:
        """Return the command, the environment and the URL. Each process whose clock is set confirms in `receipts`."""
        clock = clock_for(self.now if self.starts_at_now else None)
        values = {
            "database_url": address.url if address else "",
            "database_path": (address and address.path) or "",
            "port": str(port),
            "python": sys.executable,
            "now": (clock.start if clock else self.now).isoformat(),
        }

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: values[match[1]], text)

        inherited = environment_without_secrets()
        env = {k: v for k, v in inherited.items() if not k.startswith(_PROVIDERS) and k not in self.withheld}
        if address:
            # A URL with the password of another role stays a secret.
            own = set(url_passwords(address.url))
            copies = {name: os.environ[name] for name in variables_naming_a_source() if name in os.environ}
            env |= {name: value for name, value in copies.items() if own.issuperset(url_passwords(value))}
            env |= usual_variables(address.url)
        if self.starts_at_now:
            env["TZ"] = zone_variable(self.now)  # or its date would depend on where the suite is run
        env |= with_attempts_copy({name: fill(value) for name, value in self.env.items()})
        env |= guarding_variables(env)
        env |= variables_for_server(env)
        flags = (part.lstrip("-") for part in ("", *self.command))  # as in `--dbname shop`
        command = [
            with_attempts_copy({flag: fill(part)})[flag] for flag, part in zip(flags, self.command, strict=False)
        ]
        if clock:
            command, env = clock.applied(command, env, self.folder, receipts)
        return command, env, self.url and fill(self.url)


def usual_variables(url: str) -> dict[str, str]:
    """Without them, a program that prefers a usual name or reads a .env file would reach the user's real database."""
    return {"DATABASE_URL": url} | _libpq_variables(url)


def _libpq_variables(url: str) -> dict[str, str]:
    if not url.startswith("postgresql://"):
        return {}
    parts = urlsplit(url)
    named = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}
    given = {name: unquote(str(value)) for name, value in (named | {"database": parts.path[1:]}).items() if value}
    given |= {name: value for name, value in parse_qsl(parts.query) if name in named}
    return {f"PG{name.upper()}": value for name, value in given.items()}
