"""Serve an HTTP proxy, which contains the clients that follow the proxy variables where there is no namespace."""

import asyncio
import socket
from functools import partial
from urllib.parse import urlsplit

from stategrade.sandbox.containment.addresses import LOOPBACK, parse_endpoints
from stategrade.sandbox.containment.router import Router

PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_MAX_HEAD_SIZE = 2**16


def start_proxy(router: Router) -> dict[str, str]:
    """Start a proxy that follows the routes, and return the variables that name it."""
    url = f"http://{LOOPBACK}:{router.relays.serve_on_loopback(partial(handle_request, router))}"
    return dict.fromkeys(PROXY_VARIABLES, url) | {"no_proxy": "", "NO_PROXY": "", "NODE_USE_ENV_PROXY": "1"}


async def handle_request(router: Router, client: socket.socket) -> None:
    loop, received = asyncio.get_running_loop(), b""
    while b"\r\n\r\n" not in received:
        if len(received) > _MAX_HEAD_SIZE or not (data := await loop.sock_recv(client, _MAX_HEAD_SIZE)):
            return None
        received += data
    head, _, rest = received.partition(b"\r\n\r\n")
    line, *headers = head.decode("latin-1").split("\r\n")
    try:
        method, target, version = line.split(" ")
        endpoint = parse_endpoints(target)[0]
    except ValueError:
        return await _answer(client, "400 Bad Request")
    if not endpoint.port or (route := router.find_route(endpoint)) is None:
        return await _answer(client, "403 Forbidden", router.refuse(endpoint))
    if method == "CONNECT":
        await loop.sock_sendall(client, b"HTTP/1.1 200 OK\r\n\r\n")
        return await router.carry(endpoint, client, rest)
    if route.tls and route.target:  # some clients send an https URL to a proxy in the clear
        endpoint = route.target
    path = urlsplit(target)._replace(scheme="", netloc="").geturl() or "/"
    # The next request on this connection could be for another host.
    kept = [header for header in headers if not header.lower().startswith(("connection:", "proxy-"))]
    request = "\r\n".join([f"{method} {path} {version}", *kept, "Connection: close", "", ""])
    return await router.carry(endpoint, client, request.encode("latin-1") + rest)


async def _answer(client: socket.socket, status: str, text: str = "") -> None:
    head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(text.encode())}\r\n\r\n"
    await asyncio.get_running_loop().sock_sendall(client, (head + text).encode())
