"""Starts an unmodified server: `main.py OPTIONS (-m MODULE | SCRIPT) ARGUMENTS...`.

With a control socket among the options, the server is stopped where it would begin to serve, and each order on
that socket forks a copy that goes on from there.
"""

import gc
import json
import os
import random
import runpy
import signal
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import Any

# b"S" starts the copy with this number, on the three descriptors sent along; b"K" ends it.
ORDER = struct.Struct("!cQ")
# A server that has done any of these by the time it serves has something that its copies would share.
SHARED_BY_COPIES = {
    "tempfile.mkstemp": "a temporary file",
    "tempfile.mkdtemp": "a temporary folder",
    "sqlite3.connect": "a SQLite database",
}


def main() -> None:
    options, command = json.loads(sys.argv[1]), sys.argv[2:]
    surroundings, watching = load("surroundings"), load("watch")
    if sys.path and os.path.abspath(sys.path[0]) == os.path.dirname(os.path.abspath(__file__)):
        sys.path[0] = os.getcwd() if command[0] == "-m" else os.path.dirname(os.path.abspath(command[0]))
    if options["now"] is not None:
        surroundings["hold_clock"](options["now"], watching["clock_reads"])
    surroundings["redirect_search"](*options["search"])
    if options.get("control") is not None:
        fork_at_serving(socket.socket(fileno=options["control"]), watching)
    if options.get("watch") is not None:
        watching["watch"](options["watch"])
    if command[0] == "-m":
        sys.argv = command[1:]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = command
        runpy.run_path(command[0], run_name="__main__")


def load(name: str) -> dict[str, Any]:
    return runpy.run_path(os.path.join(os.path.dirname(os.path.abspath(__file__)), f"{name}.py"))


def fork_at_serving(control: socket.socket, watching: dict[str, Any]) -> None:
    """FastMCP's `run`, in both of its packages, hands over to `anyio.run`. That is the place."""
    try:
        import anyio
    except ImportError:
        raise SystemExit("this server is not built on the MCP libraries") from None
    run, descriptors, shared = anyio.run, open_descriptors(), set()
    warm_up, seed, seeds = load("warm_up")["warm_up"], random.seed, []

    def note_seed(a: Any = None, version: int = 2) -> None:
        seeds.append(a)
        seed(a, version)

    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        if event in SHARED_BY_COPIES and arguments[0] != ":memory:":
            shared.add(SHARED_BY_COPIES[event])

    def run_in_copies(*args: Any, **kwargs: Any) -> Any:
        anyio.run, random.seed = run, seed
        if threading.active_count() > 1:
            shared.add("a thread")
        if open_descriptors() - descriptors:
            shared.add("an open file or connection")
        description = {"ungraded": watching["ungraded_fields"](), "shared": sorted(shared)}
        chance = random.getstate()
        warm_up()
        control.sendall(json.dumps(description).encode() + b"\n")
        watching["watch"](serve_orders(control))
        if seeds and seeds[-1] is not None:
            random.setstate(chance)  # a fork reseeds it, and a cold start would not
        return run(*args, **kwargs)

    sys.addaudithook(notice)
    random.seed = note_seed
    anyio.run = run_in_copies  # type: ignore[assignment]


def open_descriptors() -> set[int]:
    still_open = set()
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # the listing's own descriptor
            os.fstat(int(name))
            still_open.add(int(name))
    return still_open


def serve_orders(control: socket.socket) -> int:
    """Returns only in a copy, with the descriptor on which it is watched.

    When the run's end of the socket closes, for whatever reason, all copies are ended.
    """
    gc.collect()
    gc.freeze()  # so that a copy's collector does not touch, and thereby copy, every page
    sys.stdout.flush()
    copies: dict[int, int] = {}
    while True:
        try:
            order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 3)
        except OSError:
            order = b""
        if len(order) < ORDER.size:
            for pid in copies.values():
                end(pid)
            os._exit(0)
        kind, number = ORDER.unpack(order)
        if kind == b"K":
            end(copies.pop(number))
            continue
        copies[number] = os.fork()
        if copies[number] == 0:
            become_copy(control, *descriptors[:2])
            return descriptors[2]
        with suppress(OSError):
            os.setpgid(copies[number], copies[number])
        for descriptor in descriptors:
            os.close(descriptor)


def become_copy(control: socket.socket, channel: int, errors: int) -> None:
    control.close()
    for source, target in ((channel, 0), (channel, 1), (errors, 2)):
        os.dup2(source, target)
    os.close(channel)
    os.close(errors)


def end(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
