"""Know where a suite's own code listens. A connection to that is not one to the outside."""

import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from weakref import WeakSet

import psutil

from stategrade.sandbox.containment.addresses import Endpoint, to_endpoint

_lock = threading.Lock()
_sockets = WeakSet[socket.socket]()
_programs: list[psutil.Process] = []


def add_socket(listener: socket.socket) -> None:
    with _lock:
        _sockets.add(listener)


def add_program(program: "subprocess.Popen[bytes]") -> None:
    with _lock, suppress(psutil.Error):
        _programs[:] = [*filter(psutil.Process.is_running, _programs), psutil.Process(program.pid)]


def iter_own_listeners() -> Iterator[Endpoint]:
    """Yield where the suite's Python code listens, and then the programs that it has started."""
    with _lock:
        sockets, programs = list(_sockets), list(_programs)
    for listener in sockets:
        with suppress(OSError):  # it is closed
            yield to_endpoint(listener.getsockname())
    for program in programs:
        yield from iter_listeners_of(program.pid)


def iter_listeners_of(pid: int) -> Iterator[Endpoint]:
    """Yield where a process and its descendants listen."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                for each in process.net_connections("all"):
                    if each.status == psutil.CONN_LISTEN or (each.family == socket.AF_UNIX and each.laddr):
                        yield to_endpoint(each.laddr)
