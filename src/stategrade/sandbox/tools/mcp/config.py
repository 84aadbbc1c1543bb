"""Hold an MCP server's entry in suite.yaml."""

from dataclasses import dataclass, field

from stategrade.sandbox.tools.launch import ProcessConfig


@dataclass
class Era:
    """This says how to open a session with a server. It changes if the server shows that it wants no handshake."""

    has_handshake: bool = True  # as in every version of the protocol before 2026-07-28


@dataclass(frozen=True, kw_only=True)
class ServerConfig(ProcessConfig):
    """This is one server's entry in suite.yaml."""

    url: str | None  # with {port} in it; None for a server on stdio
    era: Era = field(default_factory=Era, compare=False)
