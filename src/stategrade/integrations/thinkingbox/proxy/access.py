"""Who may use the proxy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Scope

from stategrade.agents.external.serving import NAMES_HINT, SHORTEST_TOKEN, guarded, names_elsewhere, sends_token
from stategrade.core.errors import BadInput
from stategrade.core.limits import LONGEST_PROXY_REQUEST
from stategrade.core.secrets import remember_key
from stategrade.integrations.thinkingbox.proxy.routes import HEALTH

KEY_VARIABLE = "THINKINGBOX_SESSION_PROXY_KEY"


@dataclass(frozen=True, slots=True)
class Access:
    key: str | None = field(repr=False)
    names: frozenset[str]  # by which clients elsewhere know this machine

    @classmethod
    def of(cls, host: str, other_names: Sequence[str], *, required: bool, key: str | None) -> "Access":
        if key is not None and not required:
            raise BadInput("--api-key has no effect without --require-auth")
        if required and not (key := os.environ.get(KEY_VARIABLE, "").strip() if key is None else key):
            raise BadInput(f"--require-auth needs a key: set {KEY_VARIABLE}, or give --api-key")
        names = names_elsewhere(host, other_names)
        if names and len(key or "") < SHORTEST_TOKEN:
            raise BadInput(
                "a proxy that other machines can reach needs --require-auth, and in "
                f"{KEY_VARIABLE} a key of {SHORTEST_TOKEN} characters or more"
            )
        return cls(key, names)

    def hide_key_from_servers(self) -> None:
        """They inherit the environment, where a script may keep the key under any name."""
        if self.key is not None:
            remember_key(self.key)
        for name, value in list(os.environ.items()):
            if name == KEY_VARIABLE or value.strip() == self.key:
                del os.environ[name]

    def guard(self, app: ASGIApp) -> ASGIApp:
        return guarded(app, longest=LONGEST_PROXY_REQUEST, names=self.names, hint=NAMES_HINT, refusal=self._refusal)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        if self.key is None or scope["path"] == HEALTH or sends_token(scope, self.key):
            return None
        return JSONResponse({"success": False, "error": "Unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
