"""Who may use the proxy."""

import hmac
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Scope

from stategrade.core.errors import BadInput
from stategrade.core.keys import remember_key
from stategrade.core.limits import LONGEST_PROXY_REQUEST
from stategrade.gateway.guard import guarded, host_in, is_loopback
from stategrade.tb.proxy.routes import HEALTH

KEY_VARIABLE = "THINKINGBOX_SESSION_PROXY_KEY"
_SHORTEST_KEY = 16  # for a proxy that other machines can reach


@dataclass(frozen=True, slots=True)
class Access:
    key: str | None = field(repr=False)
    names: Sequence[str]  # by which clients elsewhere know this machine

    @classmethod
    def of(cls, host: str, other_names: Sequence[str], *, required: bool, key: str | None) -> "Access":
        if key is not None and not required:
            raise BadInput("--api-key has no effect without --require-auth")
        if required and not (key := os.environ.get(KEY_VARIABLE, "").strip() if key is None else key):
            raise BadInput(f"--require-auth needs a key: set {KEY_VARIABLE}, or give --api-key")
        names = [host_in(name) or "" for name in other_names]
        if not all(names):
            raise BadInput("--allow-host takes a host's name, as in tools.example.com")
        if not is_loopback(host):
            names += [host, socket.gethostname()]
        if names and len(key or "") < _SHORTEST_KEY:
            raise BadInput(
                "a proxy that other machines can reach needs --require-auth, and in "
                f"{KEY_VARIABLE} a key of {_SHORTEST_KEY} characters or more"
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
        hint = "--allow-host adds one."
        return guarded(app, longest=LONGEST_PROXY_REQUEST, names=self.names, hint=hint, refusal=self._refusal)

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        if self.key is None or scope["path"] == HEALTH:
            return None
        scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(offered.encode("latin-1"), os.fsencode(self.key)):
            return None
        return JSONResponse({"success": False, "error": "Unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
