"""What suite.yaml says about an MCP server, and the command and environment that one attempt makes of it."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.processes import environment_without_secrets

PLACEHOLDERS = ("database_url", "database_path", "port", "python")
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
    withheld: frozenset[str] = frozenset()  # variables of ours that lead to the source database
    redirected: frozenset[str] = frozenset()  # those that hold its URL, and are given the attempt's

    def filled(self, address: DatabaseAddress | None, port: int | None) -> tuple[list[str], dict[str, str], str | None]:
        """The command, the environment and the URL."""
        values = {
            "database_url": address.url if address else "",
            "database_path": (address and address.path) or "",
            "port": str(port),
            "python": sys.executable,
        }

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: values[match[1]], text)

        inherited = environment_without_secrets()
        env = {k: v for k, v in inherited.items() if not k.startswith(_PROVIDERS) and k not in self.withheld}
        if address:
            env |= dict.fromkeys(self.redirected, address.url) | usual_variables(address.url)
        env |= {name: fill(value) for name, value in self.env.items()}
        return [fill(part) for part in self.command], env, self.url and fill(self.url)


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
