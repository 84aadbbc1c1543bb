"""Run the proxy: check who may use it, listen, and end every process that it started."""

import asyncio
import logging
import os
import signal
import ssl
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Scope

from stategrade.agents.external.address import Address, format_authority
from stategrade.agents.external.serving import (
    ALLOW_HOST_HINT,
    MIN_TOKEN_LENGTH,
    EmbeddedServer,
    guard_app,
    has_token,
    list_public_names,
    make_http_config,
)
from stategrade.core.errors import BadInput
from stategrade.core.limits import MAX_PROXY_REQUEST_SIZE
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.core.secrets import remember_key
from stategrade.integrations.thinkingbox.proxy.pool import Pool, PoolOptions, open_pool
from stategrade.integrations.thinkingbox.proxy.routes import HEALTH, build_router, open_mcp_endpoint
from stategrade.integrations.thinkingbox.proxy.sessions import Sessions

logger = logging.getLogger(__name__)

KEY_VARIABLE = "THINKINGBOX_SESSION_PROXY_KEY"
_SECONDS_TO_TEAR_DOWN = 3
_KEEP_ALIVE_SECONDS = 600  # closing a connection just as a client uses it again would fail its attempt


@dataclass(frozen=True, slots=True)
class Access:
    """This class decides who may use the proxy."""

    key: str | None = field(repr=False)
    names: frozenset[str]  # the host names by which remote clients reach this machine

    @classmethod
    def from_flags(cls, host: str, other_names: Sequence[str], *, required: bool, key: str | None) -> "Access":
        """Build the rules from the flags. Raise `BadInput` if other machines could connect without a strong key."""
        if key is not None and not required:
            raise BadInput("--api-key has no effect without --require-auth")
        if required and key is None:
            key = os.environ.get(KEY_VARIABLE, "").strip()
        if required and not key:
            raise BadInput(f"--require-auth needs a key: set {KEY_VARIABLE}, or give --api-key")
        names = list_public_names(host, other_names)
        if names and len(key or "") < MIN_TOKEN_LENGTH:
            raise BadInput(
                "a proxy that other machines can reach needs --require-auth, and in "
                f"{KEY_VARIABLE} a key of {MIN_TOKEN_LENGTH} characters or more"
            )
        return cls(key, names)

    def hide_key_from_servers(self) -> None:
        """Remove every environment variable that holds the key, because the servers inherit the environment."""
        if self.key is not None:
            remember_key(self.key)
        for name, value in list(os.environ.items()):
            if name == KEY_VARIABLE or value.strip() == self.key:
                del os.environ[name]

    def guard(self, app: ASGIApp) -> ASGIApp:
        return guard_app(
            app, longest=MAX_PROXY_REQUEST_SIZE, names=self.names, hint=ALLOW_HOST_HINT, refusal=self._refusal
        )

    def _refusal(self, scope: Scope) -> ASGIApp | None:
        if self.key is None or scope["path"] == HEALTH or has_token(scope, self.key):
            return None
        return JSONResponse({"success": False, "error": "Unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})


def serve(
    address: Address,
    access: Access,
    servers: PoolOptions,
    *,
    idle_seconds: float,
    certificate: Path | None,
    announce: Callable[[str], None],
) -> None:
    """Serve until SIGINT or SIGTERM. `announce` receives the URL once the proxy listens."""
    if certificate is not None:
        _check_certificate(certificate)
    access.hide_key_from_servers()
    allow_many_open_files()

    async def until_stopped(pool: Pool) -> None:
        closing, sessions = asyncio.Event(), Sessions(pool)
        for stop in (signal.SIGINT, signal.SIGTERM):  # also in a script's background job, which ignores SIGINT
            asyncio.get_running_loop().add_signal_handler(stop, closing.set)
        with address.listen() as listener:
            async with open_mcp_endpoint(sessions) as mcp:
                config = make_http_config(
                    access.guard(build_router(sessions, mcp)),
                    timeout_keep_alive=_KEEP_ALIVE_SECONDS,
                    ssl_certfile=certificate,
                )
                expiring = asyncio.create_task(sessions.expire_forever(idle_seconds))
                logger.info("Servers: %s.", ", ".join(pool.names) or "none listed")
                logger.info("Each is imported once, so start again after editing one. Ctrl-C stops.")
                announce(
                    f"{'https' if certificate else 'http'}://"
                    f"{format_authority(address.host, listener.getsockname()[1])}"
                )
                await EmbeddedServer(config, closing).serve([listener])
                expiring.cancel()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_TEAR_DOWN):
                        await sessions.destroy_all()

    with open_pool(servers) as pool:
        asyncio.run(until_stopped(pool))


def _check_certificate(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            path, password=""
        )  # without a password, it would prompt for one
    except ssl.SSLError:
        raise BadInput(f"{path}: --ssl-pem takes one PEM file with a certificate and its unencrypted key") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
