"""Contain a suite: choose the means for a run, and give each attempt's processes and tools their routes."""

import logging
import os
import socket
import ssl
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import Forker, Process, run_supervised, scratch_folder
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment import namespace
from stategrade.sandbox.containment.addresses import LOOPBACK, Endpoint, normalize_host, parse_endpoints
from stategrade.sandbox.containment.own_listeners import iter_listeners_of, iter_own_listeners
from stategrade.sandbox.containment.proxy import PROXY_VARIABLES, start_proxy
from stategrade.sandbox.containment.python_tools import ToolRules
from stategrade.sandbox.containment.redirects import Redirected, RedirectRequest
from stategrade.sandbox.containment.relays import Relays, Route
from stategrade.sandbox.containment.router import Router
from stategrade.sandbox.services.base import StandIn
from stategrade.sandbox.services.config import ServiceConfig
from stategrade.sandbox.source.environment import find_report_folders, list_attempts_copies
from stategrade.sandbox.source.names import FileNames, SourceNames
from stategrade.sandbox.source.shim.hooks import NO_TARGET, TARGET

if TYPE_CHECKING:
    from stategrade.sandbox.containment.certificates import Authority

logger = logging.getLogger(__name__)

_JOURNALS = ("-journal", "-wal", "-shm")
_ANY_SOCKET = Endpoint("/PATH/OF/THE/SOCKET")
_MAX_NAMED_SOCKETS = 8  # to name a refused one takes a listener of its own
# Launchers and frameworks call home for updates or statistics, and each refused call would be an error.
_STAY_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",
    "npm_config_fetch_retries": "0",  # else npx waits over a minute after a refusal
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "CHECKPOINT_DISABLE": "1",  # Prisma
    "NEXT_TELEMETRY_DISABLED": "1",
}


@dataclass
class Containment:
    """This holds what all attempts of a contained suite share."""

    allowed: Sequence[Endpoint]
    services: Sequence[ServiceConfig]
    has_processes: bool
    backends: Sequence[Collection[Endpoint]] = ()  # what the functions of each `.py` backend have connected to
    is_declared: bool = False  # the suite has `app`, `services` or `allow`, so its author relies on redirection
    folder: Path = field(init=False)
    forker: Forker = field(init=False)
    authority: "Authority | None" = None

    @property
    def uses_namespaces(self) -> bool:
        return self.has_processes and namespace.find_obstacle() is None

    @property
    def is_sealed(self) -> bool:
        """Return whether the suite's tools can reach only their attempt's own things."""
        return not (self.allowed or self.backends) and (self.uses_namespaces or not self.has_processes)

    def redirects(self, source: SourceNames) -> bool:
        """Return whether the source's own address leads the suite's processes to the attempt's copy."""
        return isinstance(source, FileNames | Redirected) and self.uses_namespaces

    @contextmanager
    def running(self) -> Iterator[dict[str, str]]:
        """Prepare for attempts, and yield the conditions to record."""
        built_in = [service for service in self.services if service.url]
        means = "namespaces" if self.uses_namespaces else "proxy variables"
        conditions = {"containment": means} if self.has_processes else {}
        if self.has_processes and (obstacle := namespace.find_obstacle()):
            if mail := next((service for service in built_in if service.protocol == "smtp"), None):
                raise BadInput(
                    f"{mail.place}: a mail server's address can be redirected only with namespaces ({obstacle}). "
                    f"Remove `url`, and pass {{{mail.name}_host}} and {{{mail.name}_port}}"
                )
            _warn_of_fallback(obstacle)
        if not (self.uses_namespaces or built_in):
            yield conditions
            return
        with scratch_folder() as self.folder, closing(namespace.make_forker()) as self.forker:
            self.authority = None
            if built_in:
                self.ensure_authority()
            yield conditions

    def ensure_authority(self) -> "Authority":
        from stategrade.sandbox.containment.certificates import Authority  # its library is slow to import

        self.authority = self.authority or Authority(self.folder)
        return self.authority

    @contextmanager
    def enclose(self, stand_ins: Mapping[str, StandIn], problems: list[str]) -> Iterator["Enclosure"]:
        """Contain one attempt during the block. What is refused is added to `problems`."""
        routes = [route for stand_in in stand_ins.values() for route in self._iter_routes(stand_in)]
        routes += map(Route, chain(self.allowed, *map(list, self.backends)))
        router = Router("a Python tool", routes, Relays(), problems)
        try:
            yield Enclosure(self, router)
        finally:
            router.relays.close()

    def _iter_routes(self, stand_in: StandIn) -> Iterator[Route]:
        own, service = Endpoint(stand_in.host, stand_in.port), stand_in.config
        yield Route(own)
        for endpoint in parse_endpoints(service.url) if service.url else ():
            assert service.url
            assert self.authority
            context = self.authority.get_context(endpoint.host)
            starts_with_tls = service.url.lower().startswith(("https", "smtps")) or endpoint.port == 465
            if not starts_with_tls:
                stand_in.starttls = context
            yield Route(endpoint, own, service.name, context if starts_with_tls else None)


class Enclosure:
    """This contains one attempt's processes and Python tools."""

    def __init__(self, containment: Containment, router: Router) -> None:
        self._containment, self._router = containment, router
        self._namespaces: list[namespace.Namespace] = []
        self._tool_rules: ToolRules | None = None

    @property
    def is_sealed(self) -> bool:
        return self._containment.is_sealed

    def report_refusals(self) -> None:
        """Add the connections that have been refused by now to the attempt's problems."""
        for each in self._namespaces:
            each.network.report_refusals()

    def confine_tool(self, databases: Sequence[Endpoint]) -> AbstractContextManager[None]:
        """Apply the routes to the Python code of the block. `databases` are the servers of the attempt's copies."""
        if self._tool_rules is None:
            router = replace(self._router, routes=[*self._router.routes, *map(Route, databases)])
            self._tool_rules = ToolRules(router, self._containment.authority)
        return self._tool_rules.apply()

    async def start_process(
        self, launch: "Launch", stack: AsyncExitStack, cwd: Path, streams: Mapping[str, Any]
    ) -> Process:
        """Start a contained process, which runs until `stack` closes. Raises OSError."""
        routes = [*self._router.routes, *map(Route, chain(launch.databases, iter_own_listeners()))]
        pids: list[int] = []  # in a namespace, a process reaches its own ports without us
        router = replace(self._router, title=launch.title, routes=routes, relays=Relays())
        router = replace(router, iter_own=lambda: chain(*map(iter_listeners_of, pids)))
        stack.callback(router.relays.close)
        command, env = launch.command, _STAY_OFFLINE | launch.env
        if authority := self._containment.authority:
            env = env | authority.make_variables(env, cwd)
        if not self._containment.uses_namespaces:
            routes += [Route(Endpoint(LOOPBACK, launch.port))] if launch.port else []
            running = run_supervised(command, env=env | start_proxy(router), cwd=cwd, **streams)
            pids.append((process := await stack.enter_async_context(running)).pid)
            return process
        inside = namespace.Namespace(self._containment.folder, router, launch.port, stack)
        sockets, covered = namespace.list_unix_sockets(), set[str]()

        def certify(host: str) -> ssl.SSLContext:
            authority = self._containment.ensure_authority()
            env.update(authority.make_variables(launch.env, cwd))
            return authority.get_context(normalize_host(host))

        copies = list_attempts_copies()
        request = RedirectRequest(copies, sockets, self._containment.allowed, router.report, certify)
        for source, copy in copies:
            if isinstance(source, FileNames) and copy.path:
                # SQLite follows a link, so the journals are the copy's too. Attempts would share a mounted file's.
                for suffix in ("", *_JOURNALS):
                    inside.cover_with_link(f"{source.path}{suffix}", copy.path + suffix, is_required=not suffix)
                _lift_hooks(source, inside)
            elif isinstance(source, Redirected):
                redirect = source.redirect(copy, request)
                routes[:0] = [Route(endpoint, handler=redirect.handler) for endpoint in redirect.endpoints]
                inside.cover_sockets(set(redirect.sockets) - covered, redirect.handler)
                covered.update(redirect.sockets)
                command, env = redirect.adjust(command, env)
                _lift_hooks(source, inside)
        sockets -= covered

        async def refuse(endpoint: Endpoint, _: socket.socket) -> None:
            router.refuse(endpoint)

        hidden = sorted(sockets - {os.path.realpath(r.endpoint.host) for r in routes if not r.endpoint.port}, key=len)
        for path in hidden[:_MAX_NAMED_SOCKETS]:
            inside.cover_sockets([path], partial(refuse, Endpoint(path)))
        inside.cover_sockets(hidden[_MAX_NAMED_SOCKETS:], partial(refuse, _ANY_SOCKET))
        self._namespaces.append(inside)
        # A proxy would carry a request for a service's `url` past its stand-in.
        env = {name: value for name, value in env.items() if name not in PROXY_VARIABLES}
        return await inside.start(command, self._containment.forker, env=env, cwd=cwd, **streams)


@dataclass(frozen=True)
class Launch:
    """This describes a process to contain."""

    title: str
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    port: int | None  # where it is to listen
    copy: DatabaseAddress | None
    databases: Sequence[Endpoint]  # the copy's server, if it has one


def _lift_hooks(source: SourceNames, inside: namespace.Namespace) -> None:
    """Hide the source from the hooks that guard it. In the namespace they would take the copy for it."""
    for folder in find_report_folders(source):
        inside.cover_with_text(str(folder / TARGET), NO_TARGET)


@cache
def _warn_of_fallback(obstacle: str) -> None:
    logger.warning(
        "this machine gives no namespaces (%s), so the suite's processes are contained only by proxy variables and the "
        "watch on the source. A client that ignores those variables can reach the outside",
        obstacle,
    )
