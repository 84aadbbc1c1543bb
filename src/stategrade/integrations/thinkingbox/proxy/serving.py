"""The proxy's life: from listening, to the end of every process that it started."""

import asyncio
import logging
import signal
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from stategrade.agents.external.gateway import EmbeddedServer
from stategrade.agents.external.serving import Address, authority
from stategrade.core.errors import BadInput
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.integrations.thinkingbox.proxy.access import Access
from stategrade.integrations.thinkingbox.proxy.mcp_endpoint import mcp_endpoint
from stategrade.integrations.thinkingbox.proxy.pool import Pool, PoolOptions, open_pool
from stategrade.integrations.thinkingbox.proxy.routes import router
from stategrade.integrations.thinkingbox.proxy.sessions import Sessions

logger = logging.getLogger(__name__)

_SECONDS_TO_TEAR_DOWN = 3
_KEEP_ALIVE_SECONDS = 600  # closing a connection just as a client uses it again would fail its attempt


def serve(
    address: Address,
    access: Access,
    servers: PoolOptions,
    *,
    idle_seconds: float,
    certificate: Path | None,
    announce: Callable[[str], None],
) -> None:
    """Until SIGINT or SIGTERM. `announce` is given the URL once it listens."""
    if certificate is not None:
        _check_certificate(certificate)
    access.hide_key_from_servers()
    allow_many_open_files()

    async def until_stopped(pool: Pool) -> None:
        closing, sessions = asyncio.Event(), Sessions(pool)
        for stop in (signal.SIGINT, signal.SIGTERM):  # also in a script's background job, which ignores SIGINT
            asyncio.get_running_loop().add_signal_handler(stop, closing.set)
        with address.listen() as listener:
            async with mcp_endpoint(sessions) as mcp:
                config = _config(access.guard(router(sessions, mcp)), certificate)
                expiring = asyncio.create_task(sessions.keep_expiring(idle_seconds))
                logger.info("Servers: %s.", ", ".join(pool.names) or "none listed")
                logger.info("Each is imported once, so start again after editing one. Ctrl-C stops.")
                announce(f"{'https' if certificate else 'http'}://{authority(address.host, listener.getsockname()[1])}")
                await EmbeddedServer(config, closing).serve([listener])
                expiring.cancel()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_TEAR_DOWN):
                        await sessions.destroy_all()

    with open_pool(servers) as pool:
        asyncio.run(until_stopped(pool))


def _config(app: ASGIApp, certificate: Path | None) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        ssl_certfile=certificate,
    )


def _check_certificate(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(path, password="")  # or it would ask for one
    except ssl.SSLError:
        raise BadInput(f"{path}: --ssl-pem takes one PEM file with a certificate and its unencrypted key") from None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
