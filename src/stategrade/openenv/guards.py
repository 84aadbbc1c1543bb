"""Who may reach the server, and how much they may send."""

import base64
import hmac
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Scope

from stategrade.core.errors import BadInput
from stategrade.core.limits import LONGEST_MESSAGE
from stategrade.gateway.guard import guarded, host_in, is_loopback, listens_outside

TOKEN_VARIABLE = "STATEGRADE_SERVE_TOKEN"
SHORTEST_TOKEN = 16


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()  # by which clients elsewhere know this machine

    @classmethod
    def of(cls, host: str, other_names: Sequence[str]) -> "Access":
        """Raises `BadInput` if a server that others can reach would have no token."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        names = [host_in(name) for name in other_names]
        if None in names:
            raise BadInput("--allow-host takes a host's name, as in envs.example.com")
        if not is_loopback(host):
            names += [host.lower(), socket.gethostname().lower()]
        if names and token is None:
            raise BadInput(
                f"a server that other machines can reach needs a token: set {TOKEN_VARIABLE} to a secret of "
                f"{SHORTEST_TOKEN} characters or more"
            )
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise BadInput(f"{TOKEN_VARIABLE} must have {SHORTEST_TOKEN} characters or more")
        return cls(token, frozenset(filter(None, names)))

    def guard(self, app: ASGIApp) -> ASGIApp:
        hint = "--allow-host adds one."
        return guarded(app, longest=LONGEST_MESSAGE, names=self.names, hint=hint, refusal=self._without_token)

    def _without_token(self, scope: Scope) -> PlainTextResponse | None:
        if scope["path"] == "/health" or (self.token is None and not listens_outside(scope)):
            return None
        if self.token is not None and hmac.compare_digest(
            _offered_token(Headers(scope=scope)), os.fsencode(self.token)
        ):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        return PlainTextResponse(f"Send the server's {TOKEN_VARIABLE} as a bearer token or a password.", 401, challenge)


def _offered_token(headers: Headers) -> bytes:
    """OpenEnv's clients cannot set a header, but they send the password in their URL."""
    scheme, _, value = headers.get("authorization", "").partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
