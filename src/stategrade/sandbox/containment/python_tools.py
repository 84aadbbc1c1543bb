"""Make the sockets of a Python tool follow the attempt's routes.

Tools share stategrade's process with agents and models, so the rule is kept in the context. It follows a tool into
the tasks, threads and pools that it uses. The programs that it starts get the proxy variables.
The suite's other Python code is only observed, to learn which addresses are the suite's own.
"""

import errno
import os
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stategrade.sandbox.containment.addresses import (
    LOOPBACK,
    Endpoint,
    MadeUpAddresses,
    is_ip_address,
    normalize_host,
    parse_endpoints,
    to_endpoint,
)
from stategrade.sandbox.containment.own_listeners import add_program, add_socket, iter_own_listeners
from stategrade.sandbox.containment.proxy import PROXY_VARIABLES, handle_request, start_proxy
from stategrade.sandbox.containment.relays import Route
from stategrade.sandbox.containment.router import Router

if TYPE_CHECKING:
    from stategrade.sandbox.containment.certificates import Authority

_ARGUMENTS_BEFORE_ENV = 10  # of Popen
_MAX_REACHED = 256  # a backend may have a new port for each attempt
_addresses = MadeUpAddresses()  # for all attempts, because a library may remember what it looked up


class Rules:
    """This lets every connection through. While `reached` is set, it adds each one's endpoint to that."""

    def __init__(self, reached: dict[Endpoint, None] | None = None) -> None:
        self.reached = reached

    def look_up(self, original: Callable[..., Any], host: Any, port: Any, *rest: Any, **options: Any) -> Any:
        if host and str(port).isdecimal() and int(port):
            self._note((host, int(port)))
        return original(host, port, *rest, **options)

    def redirect(self, client: socket.socket, address: Any) -> Any:
        self._note(address)
        return address

    def trust_stand_in(self, context: ssl.SSLContext, host: str | bytes | None) -> None:
        pass

    @property
    def child_variables(self) -> dict[str, str]:
        return {}

    def _note(self, address: Any) -> None:
        if (reached := self.reached) is not None:
            reached.pop(endpoint := to_endpoint(address), None)  # so that the latest come last
            reached[endpoint] = None
            for oldest in list(reached)[:-_MAX_REACHED]:
                reached.pop(oldest, None)


@contextmanager
def observe_sockets(reached: dict[Endpoint, None] | None = None) -> Iterator[None]:
    """Note where the block's code listens, now or in its threads. Add what it connects to meanwhile to `reached`."""
    _install_patches()
    rules = Rules(reached)
    try:
        with _using(_current.get() or rules):
            yield
    finally:
        rules.reached = None  # a thread that lives on may be a server, which does the tools' work


class ToolRules(Rules):
    """This decides the connections of one attempt's Python tools."""

    def __init__(self, router: Router, authority: "Authority | None") -> None:
        # The machine's own proxy would carry a request past its stand-in, so ours answers at that address.
        proxies = [Route(each, service="proxy", handler=partial(handle_request, router)) for each in _list_proxies()]
        self._router = replace(router, routes=[*proxies, *router.routes], iter_own=iter_own_listeners)
        self._authority = authority
        self._ports: dict[Endpoint, int] = {}  # where each service's `url` is served
        self._looked_up: dict[str, set[str]] = {}  # the names of each real address

    @contextmanager
    def apply(self) -> Iterator[None]:
        _install_patches()
        with _using(self):
            yield

    def look_up(self, original: Callable[..., Any], host: Any, port: Any, *rest: Any, **options: Any) -> Any:
        """Look a name up for real only if it may be reached for real. Any other is decided at the connection."""
        name = normalize_host(os.fsdecode(host or ""))
        if is_ip_address(name):
            return original(host, port, *rest, **options)
        routes = [route for route in self._router.routes if route.endpoint.has_host(name)]
        on_port = [route for route in routes if str(route.endpoint.port) == str(port)] or routes
        if not on_port or on_port[0].service:
            return original(_addresses.assign(name), port, *rest, **options)
        found = original(host, port, *rest, **options)
        for *_, address in found:
            self._looked_up.setdefault(normalize_host(address[0]), set()).add(name)
        return found

    def redirect(self, client: socket.socket, address: Any) -> Any:
        """Return the address to connect to. Raise `ConnectionRefusedError` if there is none."""
        if client.family == socket.AF_UNIX:
            path = to_endpoint(address)
            allowed = (to_endpoint(r.endpoint.host) for r in self._router.routes if not r.endpoint.port)
            if path in allowed or self._router.find_route(path):
                return address
            raise ConnectionRefusedError(errno.ECONNREFUSED, self._router.refuse(path))
        host = _addresses.find_name(normalize_host(os.fsdecode(address[0])))
        endpoints = [Endpoint(name, address[1]) for name in (*self._looked_up.get(host, ()), host)]
        for endpoint in endpoints:
            if route := self._router.find_route(endpoint):
                if not route.service:
                    return address if host == normalize_host(os.fsdecode(address[0])) else (host, address[1])
                if endpoint not in self._ports:
                    self._ports[endpoint] = self._router.relays.serve_on_loopback(partial(self._router.carry, endpoint))
                return LOOPBACK if client.family == socket.AF_INET else f"::ffff:{LOOPBACK}", self._ports[endpoint]
        raise ConnectionRefusedError(errno.ECONNREFUSED, self._router.refuse(endpoints[0]))

    def trust_stand_in(self, context: ssl.SSLContext, host: str | bytes | None) -> None:
        name = normalize_host(os.fsdecode(host or ""))
        if self._authority and host and any(r.service and r.endpoint.has_host(name) for r in self._router.routes):
            context.load_verify_locations(cadata=self._authority.certificate)

    @cached_property
    def child_variables(self) -> dict[str, str]:
        trust = self._authority.make_variables(os.environ, Path.cwd()) if self._authority else {}
        return start_proxy(self._router) | trust


_current = ContextVar[Rules | None]("rules of a tool's sockets", default=None)


def _list_proxies() -> list[Endpoint]:
    endpoints = []
    for url in filter(None, map(os.environ.get, PROXY_VARIABLES)):
        with suppress(ValueError):
            endpoints += parse_endpoints(url)
    return endpoints


@contextmanager
def _using(rules: Rules | None) -> Iterator[None]:
    token = _current.set(rules)
    try:
        yield
    finally:
        _current.reset(token)


def _patch(owner: Any, name: str, confined: Callable[..., Any]) -> None:
    """Under a tool's rules, call `confined` with them, the original function and the arguments."""
    original = getattr(owner, name)

    @wraps(original)
    def patched(*arguments: Any, **options: Any) -> Any:
        if (rules := _current.get()) is None:
            return original(*arguments, **options)
        return confined(rules, original, *arguments, **options)

    setattr(owner, name, patched)


@cache
def _install_patches() -> None:
    _patch(socket, "getaddrinfo", lambda rules, *arguments, **options: rules.look_up(*arguments, **options))
    _patch(socket.socket, "listen", _listen)
    _patch(socket.socket, "connect", _connect)
    _patch(socket.socket, "connect_ex", _connect_ex)
    _patch(ssl.SSLContext, "wrap_socket", _wrap_in_tls)
    _patch(ssl.SSLContext, "wrap_bio", _wrap_in_tls)
    _patch(threading.Thread, "start", _start_thread)
    _patch(ThreadPoolExecutor, "submit", _submit)
    _patch(subprocess.Popen, "__init__", _start_program)


def _listen(rules: Rules, original: Callable[..., Any], listener: socket.socket, *backlog: int) -> None:
    original(listener, *backlog)
    add_socket(listener)


def _connect(rules: Rules, original: Callable[..., Any], client: socket.socket, address: Any) -> Any:
    is_routed = client.type == socket.SOCK_STREAM and client.family in (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)
    return original(client, rules.redirect(client, address) if is_routed else address)


def _connect_ex(rules: Rules, original: Callable[..., Any], client: socket.socket, address: Any) -> Any:
    try:
        return _connect(rules, original, client, address)
    except ConnectionRefusedError:
        return errno.ECONNREFUSED


def _wrap_in_tls(
    rules: Rules, original: Callable[..., Any], context: ssl.SSLContext, *arguments: Any, **options: Any
) -> Any:
    last = arguments[-1] if arguments and isinstance(arguments[-1], str | bytes) else None
    rules.trust_stand_in(context, options.get("server_hostname", last))
    return original(context, *arguments, **options)


def _start_thread(rules: Rules, original: Callable[..., Any], thread: threading.Thread) -> None:
    thread.run = _using(rules)(thread.run)  # type: ignore[method-assign]
    original(thread)


def _submit(rules: Rules, original: Callable[..., Any], pool: Any, job: Any, /, *arguments: Any, **options: Any) -> Any:
    with _using(None):  # the pool's threads may later work for a model or an agent
        return original(pool, _using(rules)(job), *arguments, **options)


def _start_program(rules: Rules, original: Callable[..., Any], popen: Any, *arguments: Any, **options: Any) -> None:
    if len(arguments) <= _ARGUMENTS_BEFORE_ENV and rules.child_variables:
        options["env"] = {**(os.environ if options.get("env") is None else options["env"]), **rules.child_variables}
    original(popen, *arguments, **options)
    add_program(popen)
