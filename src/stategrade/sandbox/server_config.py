"""What suite.yaml says about an MCP server, and the command and environment that one attempt makes of it."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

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
        if address:  # else a server that prefers this usual name would reach the user's real database
            env["DATABASE_URL"] = address.url
        env |= {name: fill(value) for name, value in self.env.items()}
        return [fill(part) for part in self.command], env, self.url and fill(self.url)
