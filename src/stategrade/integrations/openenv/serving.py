"""Serve a suite: check who may connect, start everything that the suite needs, and stop it again."""

import asyncio
import logging
import math
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from stategrade import api
from stategrade.agents.external.address import LOOPBACK, Address, format_authority
from stategrade.agents.external.serving import (
    ALLOW_HOST_HINT,
    MIN_TOKEN_LENGTH,
    EmbeddedServer,
    guard_app,
    has_token,
    is_beyond_loopback,
    list_public_names,
)
from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.core.limits import MAX_SERVE_MESSAGE_SIZE
from stategrade.core.processes.environment import allow_many_open_files
from stategrade.core.protocols import Suite
from stategrade.integrations.openenv.catalogue import Catalogue
from stategrade.integrations.openenv.rollout import RemoteAgent
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import open_participants
from stategrade.runner.plan import plan_attempts

logger = logging.getLogger(__name__)

TOKEN_VARIABLE = "STATEGRADE_SERVE_TOKEN"
_NO_TELEMETRY = {
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class ServeOptions:
    """This class holds the options of `stategrade serve` as plain values, so that a packaged folder can store them."""

    suite: str
    connections: int
    idle: float
    tasks: Sequence[str] = ()
    user: str | None = None
    persona: str | None = None
    judge: str | None = None
    seed: int = 0
    base_url: str | None = None
    state_only: bool = False
    settings: Mapping[str, str] = field(default_factory=dict)
    now: str | None = None
    format_options: Mapping[str, str] = field(default_factory=dict)
    allowed_hosts: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.connections < 1:
            raise BadInput(f"--connections must be 1 or more, not {self.connections}")
        if not 0 < self.idle < math.inf:
            raise BadInput(f"--idle must be a number of seconds above 0, not {self.idle:g}")
        if setting := next((name for name in self.settings if name.startswith("agent.")), None):
            raise BadInput(f"--set {setting}: the client is the agent, so only the user and the judge have settings")

    @property
    def options(self) -> RunOptions:
        return RunOptions(
            k=1,
            tasks=self.tasks,
            user=self.user,
            persona=self.persona,
            judge=self.judge,
            seed=self.seed,
            base_url=self.base_url,
            state_only=self.state_only,
            settings=self.settings,
        )

    def load(self) -> Suite:
        suite = api.load(self.suite, now=self.now, **self.format_options)
        if suite.capabilities.gives_database_access:
            raise BadInput(f"{suite.name} has neither `tools` nor a `server`, so it has no tools to serve")
        return suite


@dataclass(frozen=True, slots=True)
class Access:
    """This class decides who may reach the server, and limits how much they may send."""

    token: str | None = field(default=None, repr=False)
    names: frozenset[str] = frozenset()  # the host names by which remote clients reach this machine

    @classmethod
    def from_environment(cls, host: str, other_names: Sequence[str]) -> "Access":
        """Read the token from the environment. Raise `BadInput` if other machines could connect without one."""
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        names = list_public_names(host, other_names)
        if names and token is None:
            raise BadInput(
                f"a server that other machines can reach needs a token: set {TOKEN_VARIABLE} to a secret of "
                f"{MIN_TOKEN_LENGTH} characters or more"
            )
        if token is not None and len(token) < MIN_TOKEN_LENGTH:
            raise BadInput(f"{TOKEN_VARIABLE} must have {MIN_TOKEN_LENGTH} characters or more")
        return cls(token, names)

    def guard(self, app: ASGIApp) -> ASGIApp:
        return guard_app(
            app,
            longest=MAX_SERVE_MESSAGE_SIZE,
            names=self.names,
            hint=ALLOW_HOST_HINT,
            refusal=self._refuse_without_token,
        )

    def _refuse_without_token(self, scope: Scope) -> PlainTextResponse | None:
        if scope["path"] == "/health" or (self.token is None and not is_beyond_loopback(scope)):
            return None
        # OpenEnv's clients cannot set a header, but they send the password in their URL.
        if self.token is not None and has_token(scope, self.token, or_as_password=True):
            return None
        challenge = {"WWW-Authenticate": "Bearer"}
        return PlainTextResponse(f"Send the server's {TOKEN_VARIABLE} as a bearer token or a password.", 401, challenge)


def require_openenv() -> None:
    if find_spec("openenv") is None:
        raise BadInput("serving a suite needs an extra; in stategrade's folder, run: pip install '.[openenv]'")


def load_openenv() -> None:
    """Import OpenEnv with its telemetry off, and without Gradio, which is optional and takes seconds to import."""
    require_openenv()
    os.environ.update(_NO_TELEMETRY)
    if is_hidden := "gradio" not in sys.modules:
        sys.modules["gradio"] = None  # type: ignore[assignment]
    try:
        import_module("openenv.core")
    finally:
        if is_hidden:
            del sys.modules["gradio"]


@asynccontextmanager
async def open_catalogue(suite: Suite, offer: ServeOptions) -> AsyncIterator[Catalogue]:
    """Start the suite's backend and the simulated user, and yield the tasks to serve."""
    capacity = offer.connections
    if suite.capabilities.one_sandbox_at_a_time and capacity > 1:
        logger.warning("%s has one backend for all attempts, so it takes one connection at a time", suite.name)
        capacity = 1
    allow_many_open_files()
    async with open_participants(suite, RemoteAgent(), offer.options) as participants:
        plan = plan_attempts(suite, participants, offer.options)
        tasks = [task for task in suite.tasks if plan.get(task.id)]
        participants.recorded_settings()  # reads the prompts, so that a missing one fails now, not in each episode
        async with suite.runtime.open_for_run(tasks):
            catalogue = Catalogue(suite, tasks, participants, offer.seed, capacity)
            try:
                yield catalogue
            finally:
                await catalogue.close()


@asynccontextmanager
async def _open_application(
    suite: Suite, offer: ServeOptions, access: Access
) -> AsyncIterator[tuple[ASGIApp, Catalogue]]:
    async with open_catalogue(suite, offer) as catalogue:
        load_openenv()
        from stategrade.integrations.openenv.app import openenv_app

        async with openenv_app(catalogue, offer.idle) as app:
            yield access.guard(app), catalogue


def serve(offer: ServeOptions, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Serve until Ctrl-C. `announce` receives the URL once the server answers."""
    access = Access.from_environment(host, offer.allowed_hosts)
    if not 0 <= port < 2**16:
        raise BadInput(f"--port must be from 0 to 65535, not {port}")
    require_openenv()
    suite = offer.load()

    async def until_stopped() -> None:
        async with _open_application(suite, offer, access) as (app, catalogue):
            with Address(host, port).listen() as listener:
                closing = asyncio.Event()
                serving = asyncio.create_task(
                    EmbeddedServer(_uvicorn_config(app, catalogue), closing).serve([listener])
                )
                logger.info(
                    "Serving %s as %s. Ctrl-C stops.", format_count(len(catalogue.tasks), "task"), catalogue.name
                )
                announce(f"http://{format_authority(host, listener.getsockname()[1])}")
                try:
                    await asyncio.shield(serving)
                finally:
                    closing.set()
                    await catalogue.close()
                    await serving

    asyncio.run(until_stopped())


def _uvicorn_config(app: ASGIApp, catalogue: Catalogue) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        interface="asgi3",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        limit_concurrency=2 * catalogue.capacity + 64,  # each client may hold a WebSocket and an HTTP connection
        ws_max_size=MAX_SERVE_MESSAGE_SIZE,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # a trainer that is busy generating answers no pings; --idle handles a lost one
    )


class Application:
    """Is the ASGI application of a packaged folder, which OpenEnv's tools start with `uvicorn server.app:app`."""

    _app: ASGIApp

    def __init__(self, offer: ServeOptions) -> None:
        self._offer = offer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            await self._app(scope, receive, send)
            return
        await receive()
        async with AsyncExitStack() as stack:
            try:
                access = Access.from_environment(LOOPBACK, self._offer.allowed_hosts)
                self._app, _ = await stack.enter_async_context(
                    _open_application(self._offer.load(), self._offer, access)
                )
            except Exception as problem:  # if it were raised, uvicorn would start serving anyway
                await send({"type": "lifespan.startup.failed", "message": str(problem)})
                return
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
