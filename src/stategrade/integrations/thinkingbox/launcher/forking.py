"""A parent: a stopped server that forks a copy of itself for each order on a socket."""

import gc
import os
import random
import signal
import socket
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from stategrade.core.processes.reaper import adopt_orphans, kill_descendants

# An order's kind, and the number of a copy. One that starts a copy comes with three descriptors.
ORDER = struct.Struct("!cQ")
START, END = b"S", b"K"
START_HEIR = b"H"  # a copy that may remove what its parent made in the search service


class Forker:
    def __init__(self) -> None:
        self._is_seeded, self._parents_group = False, 0
        seed = random.seed

        def note_seed(a: Any = None, version: int = 2) -> None:
            self._is_seeded = a is not None
            seed(a, version)

        random.seed = note_seed

    def join_own_parent(self) -> None:
        """A copy is ended with its process group. One that has copies leaves that, so that it can end them first."""
        with suppress(OSError):  # all of that group may have been killed
            os.setpgid(0, self._parents_group)

    def serve_orders(
        self, control: socket.socket, channel: Sequence[int], errors: Sequence[int]
    ) -> tuple[socket.socket, bool]:
        """Returns only in a copy, with the socket on which it is watched, and whether it is an heir.

        There the descriptors `channel` and `errors` lead to the copy's own. When the run's end of `control` closes, for
        whatever reason, all copies are ended.
        """
        adopt_orphans(False)  # a parent waits only for its copies
        gc.freeze()  # so that a copy's collector does not touch, and thereby copy, every page
        sys.stdout.flush()
        sys.stderr.flush()
        self._parents_group, chance = os.getpgrp(), random.getstate()
        copies: dict[int, int] = {}
        while True:
            try:
                order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 3)
            except OSError:
                order = b""
            if len(order) < ORDER.size:
                _end(list(copies.values()))
                os._exit(0)
            kind, number = ORDER.unpack(order)
            if kind == END:
                _end([copies.pop(number)] if number in copies else [])
                continue
            with suppress(OSError):  # with no memory for a copy, its channel closes, and that fails its attempt alone
                copies[number] = os.fork()
            if copies.get(number) == 0:
                break
            for descriptor in descriptors:
                os.close(descriptor)
        os.setpgid(0, 0)
        adopt_orphans()  # so that a helper which detaches itself is still found below this copy
        control.close()
        for source, targets in zip(descriptors, (channel, errors), strict=False):
            for target in targets:
                os.dup2(source, target, os.get_inheritable(target))
            os.close(source)
        if self._is_seeded:
            random.setstate(chance)  # a fork reseeds it, and a cold start would not
        os.set_inheritable(descriptors[2], False)
        return socket.socket(fileno=descriptors[2]), kind == START_HEIR


def _end(copies: Sequence[int]) -> None:
    """A copy that leads no group is a parent, or has only just started. Either ends when its own socket closes."""
    for pid in copies:
        with suppress(OSError):
            if os.getpgid(pid) == pid:
                kill_descendants(pid)
            os.killpg(pid, signal.SIGKILL)
    for pid in copies:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def open_files() -> dict[int, os.stat_result]:
    files = {}
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # the listing's own descriptor
            files[int(name)] = os.fstat(int(name))
    return files


def same_files(file: os.stat_result) -> list[int]:
    return [descriptor for descriptor, other in open_files().items() if os.path.samestat(file, other)]
