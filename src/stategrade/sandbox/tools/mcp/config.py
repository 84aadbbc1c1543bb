"""Turn an MCP server's entry in suite.yaml into the command and the environment for one attempt."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from stategrade.core.file_hooks.variables import make_server_log_variables
from stategrade.core.processes.environment import get_environment_without_secrets
from stategrade.core.protocols import DatabaseAddress
from stategrade.core.secrets import find_url_passwords
from stategrade.sandbox.clock.receipts import ClockStatus
from stategrade.sandbox.clock.server_clock import choose_clock, format_tz_variable
from stategrade.sandbox.source.environment import get_source_variables, make_guard_variables, replace_source_with_copy

PLACEHOLDERS = ("database_url", "database_path", "port", "python", "now")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(PLACEHOLDERS)})\}}")
_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "OPENROUTER_")


@dataclass
class Era:
    """This says how to open a session with a server. It changes if the server shows that it wants no handshake."""

    has_handshake: bool = True  # as in every version of the protocol before 2026-07-28


@dataclass(frozen=True)
class ServerConfig:
    """This is one server's entry in suite.yaml."""

    name: str
    place: str  # in suite.yaml, for messages
    folder: Path
    command: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    url: str | None  # None for a server on stdio
    timeout: float  # seconds for a call
    now: datetime  # the suite's
    starts_at_now: bool  # true if the suite sets `now`
    clock_status: ClockStatus = field(default_factory=ClockStatus, compare=False)
    withheld: frozenset[str] = frozenset()  # the variables that `database:` uses, which the server does not inherit
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    era: Era = field(default_factory=Era, compare=False)

    def mentions(self, text: str) -> bool:
        """Return whether the command or the environment contains `text`."""
        return any(text in part for part in (*self.command, *self.env.values()))

    def build_launch(
        self, address: DatabaseAddress | None, port: int | None, receipts: Path | None
    ) -> tuple[list[str], dict[str, str], str | None]:
        """Return the command, the environment and the URL, with their placeholders filled in.

        Each process whose clock is set writes a file to the folder `receipts`.
        """
        clock = choose_clock(self.now if self.starts_at_now else None)
        fill = partial(self._fill, address, port, clock.start if clock else self.now)
        inherited = get_environment_without_secrets()
        env = {k: v for k, v in inherited.items() if not k.startswith(_PROVIDERS) and k not in self.withheld}
        if address:
            # A URL with the password of another role stays a secret.
            own = set(find_url_passwords(address.url))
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
        return command, env, self.url and fill(self.url)

    def build_headers(self, address: DatabaseAddress | None, port: int) -> dict[str, str]:
        return {name: self._fill(address, port, self.now, value) for name, value in self.headers.items()}

    def _fill(self, address: DatabaseAddress | None, port: int | None, now: datetime, text: str) -> str:
        values = {
            "database_url": address.url if address else "",
            "database_path": (address and address.path) or "",
            "port": str(port),
            "python": sys.executable,
            "now": now.isoformat(),
        }
        return _PLACEHOLDER.sub(lambda match: values[match[1]], text)
