"""Who may reach the server, and how much they may send."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Scope

from stategrade.agents.external.serving import (
    NAMES_HINT,
    SHORTEST_TOKEN,
    guarded,
    listens_outside,
    names_elsewhere,
    sends_token,
)
from stategrade.core.errors import BadInput
from stategrade.core.limits import LONGEST_MESSAGE

TOKEN_VARIABLE = "STATEGRADE_SERVE_TOKEN"


@dataclass(frozen=True, slots=True)
class Access:
    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()  # by which clients elsewhere know this machine

    @classmethod
    def of(cls, host: str, other_names: Sequence[str]) -> "Access":
        """Raises `BadInput` if a server that others can reach would have no token."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        names = names_elsewhere(host, other_names)
        if names and token is None:
            raise BadInput(
                f"a server that other machines can reach needs a token: set {TOKEN_VARIABLE} to a secret of "
                f"{SHORTEST_TOKEN} characters or more"
            )
        if token is not None and len(token) < SHORTEST_TOKEN:
            raise BadInput(f"{TOKEN_VARIABLE} must have {SHORTEST_TOKEN} characters or more")
        return cls(token, names)

    def guard(self, app: ASGIApp) -> ASGIApp:
        return guarded(app, longest=LONGEST_MESSAGE, names=self.names, hint=NAMES_HINT, refusal=self._without_token)

    def _without_token(self, scope: Scope) -> PlainTextResponse | None:
        if scope["path"] == "/health" or (self.token is None and not listens_outside(scope)):
            return None
        # OpenEnv's clients cannot set a header, but they send the password in their URL.
        if self.token is not None and sends_token(scope, self.token, or_as_password=True):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        return PlainTextResponse(f"Send the server's {TOKEN_VARIABLE} as a bearer token or a password.", 401, challenge)
