"""The places where a server is stopped and becomes a parent of copies.

The first is where it would begin to serve. A copy, once it serves, can be told to stop between two requests and become
a parent in its turn. Its copies go on with the same MCP session, each on a channel of its own.
"""

import asyncio
import gc
import json
import os
import socket
import threading
from contextlib import suppress
from typing import Any

from . import search_client
from .clock import hold_clock
from .forking import Forker, same_files
from .sharing import Sharing
from .stdio import ThriftySelector, serve_without_threads
from .warm_up import warm_up
from .watch import Watch, clock_reads, ungraded_fields

_MOST_TURNS_TO_SETTLE = 100
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # more than most attempts make


def arrange(options: dict[str, Any]) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if options["now"] is not None:
        hold_clock(options["now"], clock_reads)
    search_client.redirect(*options["search"])
    if options.get("control") is not None:
        _Stages(socket.socket(fileno=options["control"]), tuple(options["search"]))
    if options.get("watch") is not None:
        Watch(lambda channel: None).start(socket.socket(fileno=options["watch"]))


class _Stages:
    def __init__(self, control: socket.socket, search: tuple[str, int]) -> None:
        """FastMCP's `run`, in both of its packages, hands over to `anyio.run`. That is the first place."""
        try:
            import anyio
        except ImportError:
            raise SystemExit("this server is not built on the MCP libraries") from None
        self._control, self._anyio, self._run = control, anyio, anyio.run
        self._forker, self._sharing, self._watch = Forker(), Sharing(search), Watch(self._asked_to_be_parent)
        self._loop: Any = None  # an asyncio.SelectorEventLoop, some of whose private parts a fork has to renew
        anyio.run = self._run_in_copies  # type: ignore[assignment]

    def _run_in_copies(self, *args: Any, **kwargs: Any) -> Any:
        self._anyio.run = self._run
        description = {"ungraded": ungraded_fields(), "shared": self._sharing.found()}
        warm_up()
        self._control.sendall(json.dumps(description).encode() + b"\n")
        watched, _ = self._forker.serve_orders(self._control, [0, 1], [2])
        self._sharing.tighten()
        self._streams = os.fstat(0), os.fstat(2)
        if not kwargs:
            # Copies would share an epoll or a kqueue. A plain select keeps nothing in the kernel.
            self._loop = asyncio.SelectorEventLoop(ThriftySelector())
            kwargs = {"backend_options": {"loop_factory": lambda: self._loop}}
            serve_without_threads(self._anyio, lambda: self._streams[0])
        self._watch.start(watched)
        return self._run(*args, **kwargs)

    def _asked_to_be_parent(self, control: socket.socket) -> None:
        """In the watching thread, which ends after this."""
        if self._loop is None or not self._loop.is_running():
            self._refuse(control, ["an event loop of its own"])
        else:
            watcher = threading.current_thread()
            self._loop.call_soon_threadsafe(self._become_parent, control, watcher, _MOST_TURNS_TO_SETTLE)

    def _refuse(self, control: socket.socket, shared: list[str]) -> None:
        """It goes on serving, so that it can be torn down."""
        self._watch.start(control)
        with suppress(OSError):
            control.sendall(json.dumps({"shared": shared}).encode() + b"\n")

    def _become_parent(self, control: socket.socket, watcher: threading.Thread, turns_left: int) -> None:
        """Unless it refuses, this returns only in a copy."""
        loop = self._loop
        watcher.join()
        if loop._ready and turns_left:
            loop.call_soon(self._become_parent, control, watcher, turns_left - 1)
            return
        channel, errors = map(same_files, self._streams)
        renewed = [*channel, *errors, control.fileno(), loop._ssock.fileno(), loop._csock.fileno()]
        shared = self._sharing.found([*renewed, *search_client.descriptors(), *same_files(os.stat(os.devnull))])
        if loop._ready or any(not timer.cancelled() for timer in loop._scheduled):
            shared.append("work in the background")
        if shared:
            self._refuse(control, shared)
            return
        self._forker.join_own_parent()
        with suppress(OSError):
            control.sendall(b'{"shared": []}\n')
        watched, is_heir = self._forker.serve_orders(control, channel, errors)
        self._streams = os.fstat(channel[0]), os.fstat(errors[0])
        asyncio._set_running_loop(loop)
        loop._close_self_pipe()
        loop._make_self_pipe()
        search_client.forked(may_write=is_heir)
        self._watch.start(watched)
