"""For a server that other machines may reach: the names by which they know it, and the token that they send."""

import base64
import hmac
import os
import socket
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import Scope

from stategrade.core.errors import BadInput
from stategrade.gateway.guard import host_in, is_loopback

SHORTEST_TOKEN = 16
NAMES_HINT = "--allow-host adds one."


def names_elsewhere(host: str, allowed: Sequence[str]) -> frozenset[str]:
    """Empty for a server that only this machine reaches."""
    names = [host_in(name) or "" for name in allowed]
    if not all(names):
        raise BadInput("--allow-host takes a host's name, as in tools.example.com")
    return frozenset(names if is_loopback(host) else [*names, host.lower(), socket.gethostname().lower()])


def sends_token(scope: Scope, token: str, *, or_as_password: bool = False) -> bool:
    scheme, _, value = Headers(scope=scope).get("authorization", "").partition(" ")
    offered = value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    if or_as_password and scheme.lower() == "basic":
        try:
            offered = base64.b64decode(value).partition(b":")[2]
        except ValueError:
            return False
    return hmac.compare_digest(offered, os.fsencode(token))
