"""Pause a server at the two points where it can become a parent.

The first point is just before it starts to serve. A copy that is serving can also be told to pause between two requests
and become a parent. Its copies then continue the same MCP session, each on its own streams.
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
from .forking import Forker, find_descriptors
from .sharing import SharedStateDetector
from .stdio import ThrottledSelector, serve_without_threads
from .warm_up import warm_up
from .watch import Watch, clock_reads, find_ungraded_fields

_MAX_TURNS_UNTIL_IDLE = 100
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # more than most attempts allocate


def install_hooks(options: dict[str, Any]) -> None:
    """Patch this process as the run's options ask. Call it before the server's code runs."""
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
        """Patch `anyio.run`. Both FastMCP packages call it to start serving, so it is the first point."""
        try:
            import anyio
        except ImportError:
            raise SystemExit("this server is not built on the MCP libraries") from None
        self._control, self._anyio, self._run = control, anyio, anyio.run
        self._forker, self._sharing, self._watch = Forker(), SharedStateDetector(search), Watch(self._on_parent_request)
        self._loop: Any = None  # an asyncio.SelectorEventLoop; a fork has to renew some of its private parts
        anyio.run = self._run_in_copies  # type: ignore[assignment]

    def _run_in_copies(self, *args: Any, **kwargs: Any) -> Any:
        """Become the first parent. The real `anyio.run` is called only in each copy."""
        self._anyio.run = self._run
        description = {"ungraded": find_ungraded_fields(), "shared": self._sharing.find_shared()}
        warm_up()
        self._control.sendall(json.dumps(description).encode() + b"\n")
        watched, _ = self._forker.serve_orders(self._control, [0, 1], [2])
        self._sharing.begin_serving()
        self._streams = os.fstat(0), os.fstat(2)
        if not kwargs:
            # Copies would share an epoll or a kqueue. A plain select keeps nothing in the kernel.
            self._loop = asyncio.SelectorEventLoop(ThrottledSelector())
            kwargs = {"backend_options": {"loop_factory": lambda: self._loop}}
            serve_without_threads(self._anyio, lambda: self._streams[0])
        self._watch.start(watched)
        return self._run(*args, **kwargs)

    def _on_parent_request(self, control: socket.socket) -> None:
        """Schedule `_become_parent` on the event loop. This runs in the watcher thread, which then ends."""
        if self._loop is None or not self._loop.is_running():
            self._refuse(control, ["an event loop of its own"])
        else:
            watcher = threading.current_thread()
            self._loop.call_soon_threadsafe(self._become_parent, control, watcher, _MAX_TURNS_UNTIL_IDLE)

    def _refuse(self, control: socket.socket, shared: list[str]) -> None:
        """Report why this process cannot be a parent. It keeps serving, so that it can be torn down."""
        self._watch.start(control)
        with suppress(OSError):
            control.sendall(json.dumps({"shared": shared}).encode() + b"\n")

    def _become_parent(self, control: socket.socket, watcher: threading.Thread, turns_left: int) -> None:
        """Wait until the event loop is idle, and then fork on request.

        Unless it refuses to be a parent, this returns only in a copy.
        """
        loop = self._loop
        watcher.join()
        if loop._ready and turns_left:
            loop.call_soon(self._become_parent, control, watcher, turns_left - 1)
            return
        channel, errors = map(find_descriptors, self._streams)
        renewed = [*channel, *errors, control.fileno(), loop._ssock.fileno(), loop._csock.fileno()]
        shared = self._sharing.find_shared(
            [*renewed, *search_client.descriptors(), *find_descriptors(os.stat(os.devnull))]
        )
        if loop._ready or any(not timer.cancelled() for timer in loop._scheduled):
            shared.append("work in the background")
        if shared:
            self._refuse(control, shared)
            return
        self._forker.join_parents_group()
        with suppress(OSError):
            control.sendall(b'{"shared": []}\n')
        watched, owns_collection = self._forker.serve_orders(control, channel, errors)
        self._streams = os.fstat(channel[0]), os.fstat(errors[0])
        asyncio._set_running_loop(loop)
        loop._close_self_pipe()
        loop._make_self_pipe()
        search_client.reset_after_fork(may_write=owns_collection)
        self._watch.start(watched)
