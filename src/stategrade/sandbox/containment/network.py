"""Serve a namespace's network from outside: its names, its routes, its one open port, and its refusals."""

import asyncio
import ctypes
import errno
import os
import socket
import struct
import threading
from contextlib import closing, suppress
from functools import partial

from stategrade.sandbox.containment.addresses import LOOPBACK, Endpoint, MadeUpAddresses, is_ip_address, normalize_host
from stategrade.sandbox.containment.enter import REQUEST
from stategrade.sandbox.containment.relays import Stream, join_streams, open_accepted, wait_until_readable
from stategrade.sandbox.containment.router import Router

_FAMILIES = {LOOPBACK: socket.AF_INET, "::1": socket.AF_INET6}
_IP_FREEBIND, _SO_ATTACH_FILTER = 15, 26
_POLL_INTERVAL = 0.02  # seconds
_SECONDS_TO_ANSWER = 30
_TYPE_A = b"\0\1"


class Network:
    """This is the network of one namespace, in which every address is local and only routes have a listener."""

    def __init__(self, channel: socket.socket, router: Router, own_port: int | None) -> None:
        channel.settimeout(_SECONDS_TO_ANSWER)
        self._channel, self._router, self._own_port = channel, router, own_port
        self._lock = threading.RLock()
        self._addresses = MadeUpAddresses()
        self._served: set[Endpoint] = set()
        self._resets: list[socket.socket] = []
        self._refused: dict[Endpoint, None] = {}

    def start(self) -> dict[str, str]:
        """Listen on all routes, and return the address of each name among them."""
        hosts = {route.endpoint.host for route in self._router.routes if route.endpoint.port}
        addresses = {host: self._open_host(host) for host in sorted(hosts) if not host.startswith("*")}
        resolver = self.make_socket(socket.AF_INET, socket.SOCK_DGRAM, 0)
        resolver.bind((LOOPBACK, 53))
        self._router.relays.start(partial(self._answer_lookups, resolver), resolver)
        self._watch_resets(socket.AF_INET)
        with suppress(OSError):  # a machine may have no IPv6
            self._watch_resets(socket.AF_INET6)
        return {host: address for host, address in addresses.items() if host != address}

    def make_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, proto: int = socket.IPPROTO_TCP
    ) -> socket.socket:
        """Return a new socket of the namespace."""
        with self._lock:
            self._channel.send(REQUEST.pack(family, kind, proto))
            answer, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            code = (answer[0] or errno.EMFILE) if answer else errno.EPIPE
            raise OSError(code, os.strerror(code))
        os.set_inheritable(descriptors[0], False)
        return socket.socket(family, kind, proto, descriptors[0])

    def publish(self, door: socket.socket) -> None:
        """Lead a bound socket of the machine to the process's port. It listens only once the process does."""

        async def let_in(accepted: socket.socket) -> None:
            client = await open_accepted(accepted)
            with closing(client[1]):
                if server := await self._connect_to_process():
                    await join_streams(client, server)

        async def serve() -> None:
            while (probe := await self._connect_to_process()) is None:
                await asyncio.sleep(_POLL_INTERVAL)
            probe[1].close()
            door.listen(socket.SOMAXCONN)
            await self._router.relays.accept(door, let_in)

        self._router.relays.start(serve, door)

    def report_refusals(self) -> None:
        """Report the connections that were refused, except those by which the process waited for a part of itself."""
        with self._lock:
            for resets in self._resets:
                self._read_resets(resets)
            refused, self._refused = self._refused, {}
        for endpoint in refused:
            if not (endpoint.host == LOOPBACK and self._is_taken(endpoint.port)):
                self._router.refuse(endpoint)

    def close(self) -> None:
        with self._lock:
            self._resets = []
            self._channel.close()

    async def _connect_to_process(self) -> Stream | None:
        for host, family in _FAMILIES.items():
            with suppress(OSError), self.make_socket(family) as inner:
                inner.setblocking(False)
                await asyncio.get_running_loop().sock_connect(inner, (host, self._own_port))
                if inner.getsockname() != inner.getpeername():  # a socket can reach itself
                    return await open_accepted(inner)
        return None

    def _open_host(self, host: str) -> str:
        """Listen on each port of the host that has a route, and return the host's address."""
        address = host if is_ip_address(host) else self._addresses.assign(host)
        for route in self._router.routes:
            if route.endpoint.has_host(host) and (endpoint := Endpoint(host, route.endpoint.port)) not in self._served:
                self._served.add(endpoint)
                self._listen(address, endpoint)
                if host == LOOPBACK:
                    with suppress(OSError):
                        self._listen("::1", endpoint)
        return address

    def _listen(self, address: str, endpoint: Endpoint) -> None:
        listener = self.make_socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        try:
            listener.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
            listener.bind((address, endpoint.port))
        except OSError:
            listener.close()
            raise
        self._router.relays.serve(listener, partial(self._router.carry, endpoint))

    def _is_taken(self, port: int) -> bool:
        for host, family in _FAMILIES.items():
            try:
                with self.make_socket(family) as probe:
                    probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    probe.bind((host, port))
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return True
        return False

    async def _answer_lookups(self, resolver: socket.socket) -> None:
        while True:
            await wait_until_readable(resolver)
            with suppress(OSError, IndexError, ValueError):
                query, sender = resolver.recvfrom(4096)
                resolver.sendto(self._answer_lookup(query), sender)

    def _answer_lookup(self, query: bytes) -> bytes:
        """Answer a DNS query (RFC 1035). Every name has one IPv4 address, and no other record."""
        labels, end = [], 12
        while size := query[end]:
            labels.append(query[end + 1 : end + 1 + size].decode("ascii"))
            end += size + 1
        record = b""
        if query[end + 1 : end + 3] == _TYPE_A:
            address = self._open_host(normalize_host(".".join(labels)))
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
        return query[:2] + struct.pack("!5H", 0x8580, 1, bool(record), 0, 0) + query[12 : end + 5] + record

    def _watch_resets(self, family: int) -> None:
        """Receive the packets with which the kernel refuses a connection: RST and ACK, with the sequence number 0."""
        resets = self.make_socket(family, socket.SOCK_RAW)
        start = 20 if family == socket.AF_INET else 0  # of the TCP header
        load_byte, load_word, jump_if_equal, keep = 0x30, 0x20, 0x15, 0x06  # classic BPF
        steps = [(load_byte, 0, 0, start + 13), (jump_if_equal, 0, 3, 0x14)]
        steps += [(load_word, 0, 0, start + 4), (jump_if_equal, 0, 1, 0), (keep, 0, 0, start + 2), (keep, 0, 0, 0)]
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        resets.setsockopt(
            socket.SOL_SOCKET, _SO_ATTACH_FILTER, struct.pack("HP", len(steps), ctypes.addressof(program))
        )

        async def read() -> None:
            while self._resets:
                await wait_until_readable(resets)
                self._read_resets(resets)

        self._resets.append(resets)
        self._router.relays.start(read, resets)

    def _read_resets(self, resets: socket.socket) -> None:
        with self._lock, suppress(OSError):
            while True:
                packet, sender = resets.recvfrom(64)  # the filter cuts it after the sender's port
                endpoint = Endpoint(self._addresses.find_name(normalize_host(sender[0])), int.from_bytes(packet[-2:]))
                if endpoint != Endpoint(LOOPBACK, self._own_port or 0):
                    self._refused[endpoint] = None
