"""Start a process in its own network and mount namespace, with the files that lead it to the attempt's things."""

import asyncio
import marshal
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from stategrade.core.processes.supervisor import Forker, Process, run_supervised
from stategrade.sandbox.containment.addresses import LOOPBACK
from stategrade.sandbox.containment.relays import Handler
from stategrade.sandbox.containment.router import Router

_ENTER = str(Path(__file__).with_name("enter.py"))
_LISTENING = "00010000"  # the flags of a socket in /proc/net/unix
_SYSTEM_SOCKETS = re.compile(r"(/var)?/(run|lib)/(systemd|dbus|nscd|nslcd|sss)/")  # users are looked up through these


@cache
def find_obstacle() -> str | None:
    """Return why this machine gives no namespaces, or None if it does."""
    if sys.platform != "linux":
        return "only Linux has them"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-I", "-S", _ENTER, folder]
        tried = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return (tried.stderr.strip().rpartition("\n")[2] or "they were refused") if tried.returncode else None


def make_forker() -> Forker:
    """Return what `Namespace.start` needs. One serves a whole run."""
    return Forker(_ENTER)


def list_unix_sockets() -> set[str]:
    """Return the paths of the machine's listening sockets. A network namespace alone does not hide them."""
    rows = (line.split(maxsplit=7) for line in _read("/proc/net/unix").splitlines())
    paths = {row[7] for row in rows if len(row) == 8 and row[3] == _LISTENING and row[7].startswith("/")}
    return {os.path.realpath(path) for path in paths if not (_SYSTEM_SOCKETS.match(path) or path.startswith("/proc/"))}


class Namespace:
    """This collects what one process is to find in place of the machine's files, and then starts it."""

    def __init__(self, folder: Path, router: Router, port: int | None, stack: AsyncExitStack) -> None:
        from stategrade.sandbox.containment.network import Network  # it loads only on Linux

        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)))
        self._router, self._stack = router, stack
        self._covers: list[tuple[str, str, bool]] = []
        self._sockets: list[tuple[str, Handler]] = []
        self._doors = list(self._bind_doors(port)) if port else []
        channel, self._far_channel = map(stack.enter_context, socket.socketpair())
        self.network = Network(channel, router, port)
        stack.callback(self.network.close)

    def cover_with_text(self, path: str, text: str) -> None:
        if os.path.exists(path):
            self._add_cover([path]).write_text(text, encoding="utf-8", errors="surrogateescape")

    def cover_with_link(self, path: str, target: str, *, is_required: bool) -> None:
        self._add_cover([path], is_required).symlink_to(target)

    def cover_sockets(self, paths: Collection[str], handler: Handler) -> None:
        """Lead these Unix sockets to the handler. One that has gone, or is out of the user's reach, is passed over."""
        if paths:
            self._sockets.append((self._add_cover(paths, is_required=False).name, handler))

    async def start(self, command: list[str], forker: Forker, **options: Any) -> Process:
        """Start the command. Raises OSError, in which case it has not run."""
        loop = asyncio.get_running_loop()
        control, far_control = socket.socketpair()
        with control:
            with far_control, self._far_channel:
                passed = [far_control.fileno(), self._far_channel.fileno()]
                running = run_supervised(command, forker=forker, pass_fds=passed, **options)
                process = await self._stack.enter_async_context(running)
            control.setblocking(False)
            if (answer := await loop.sock_recv(control, 4096)) != b"\0":
                raise OSError(f"it got no namespace: {answer.decode(errors='replace')}")
            self._cover_resolver(self.network.start())
            self._serve_sockets()
            await loop.sock_sendall(control, marshal.dumps(self._covers))
            if answer := await loop.sock_recv(control, 4096):
                raise OSError(answer.decode(errors="replace"))
        self._stack.callback(self.network.report_refusals)  # while the process still has its ports
        for door in self._doors:
            self.network.publish(door.dup())
        return process

    def _bind_doors(self, port: int) -> Iterator[socket.socket]:
        """Take the port on the machine at once, before another program can."""
        door = self._stack.enter_context(socket.socket(proto=socket.IPPROTO_TCP))
        door.bind((LOOPBACK, port))
        yield door
        with suppress(OSError):
            door = self._stack.enter_context(socket.socket(socket.AF_INET6, proto=socket.IPPROTO_TCP))
            door.bind(("::1", port))
            yield door

    def _add_cover(self, paths: Collection[str], is_required: bool = True) -> Path:
        cover = self._folder / str(len(self._covers))
        self._covers += [(path, str(cover), is_required) for path in paths]
        return cover

    def _cover_resolver(self, addresses: Mapping[str, str]) -> None:
        lines = [f"{address} {name}" for name, address in addresses.items()]
        for words in (line.partition("#")[0].split() for line in _read("/etc/hosts").splitlines()):
            if names := [name for name in words[1:] if name.lower() not in addresses]:
                lines.append(" ".join([words[0], *names]))
        self.cover_with_text("/etc/hosts", "\n".join([*lines, ""]))
        self.cover_with_text("/etc/resolv.conf", f"nameserver {LOOPBACK}\n")
        lookups = _read("/etc/nsswitch.conf")
        self.cover_with_text("/etc/nsswitch.conf", re.sub(r"(?m)^hosts:.*", "hosts: files dns", lookups))

    def _serve_sockets(self) -> None:
        folder = os.open(self._folder, os.O_RDONLY)  # its path may be too long for a socket's address
        try:
            for name, handler in self._sockets:
                listener = self.network.make_socket(socket.AF_UNIX, proto=0)
                listener.bind(f"/proc/self/fd/{folder}/{name}")
                self._router.relays.serve(listener, handler)
        finally:
            os.close(folder)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
