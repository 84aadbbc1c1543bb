"""Fork a copy of a paused server for each order that arrives on a socket."""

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

# An order is a kind and the number of a copy. An order to start a copy carries three descriptors.
ORDER = struct.Struct("!cQ")
START, END = b"S", b"K"
START_OWNER = b"H"  # start a copy that may modify its parent's search collection


class Forker:
    """This class runs the loop of a parent process."""

    def __init__(self) -> None:
        self._is_seeded, self._parents_group = False, 0
        seed = random.seed  # wrapped, to learn whether the server wants repeatable random numbers

        def note_seed(a: Any = None, version: int = 2) -> None:
            self._is_seeded = a is not None
            seed(a, version)

        random.seed = note_seed

    def join_parents_group(self) -> None:
        """Move this copy to its parent's process group, before it becomes a parent itself.

        A copy is ended by killing its process group. A parent must survive that, so that it can end its own copies
        first.
        """
        with suppress(OSError):  # all of that group may have been killed
            os.setpgid(0, self._parents_group)

    def serve_orders(
        self, control: socket.socket, channel: Sequence[int], errors: Sequence[int]
    ) -> tuple[socket.socket, bool]:
        """Fork and end copies as ordered. This returns only in a copy.

        It returns the copy's control socket, and whether the copy owns the search collection. In the copy, the
        descriptors `channel` and `errors` lead to the copy's own streams. If the run closes `control` for any reason,
        the parent ends all its copies and exits.
        """
        adopt_orphans(False)  # a parent waits only for its copies
        gc.freeze()  # or garbage collection in a copy would touch, and so duplicate, every page
        sys.stdout.flush()
        sys.stderr.flush()
        self._parents_group = os.getpgrp()
        random_state = random.getstate()
        copies: dict[int, int] = {}
        while True:
            try:
                order, descriptors, _, _ = socket.recv_fds(control, ORDER.size, 3)
            except OSError:
                order = b""
            if len(order) < ORDER.size:
                _kill_copies(list(copies.values()))
                os._exit(0)
            kind, number = ORDER.unpack(order)
            if kind == END:
                _kill_copies([copies.pop(number)] if number in copies else [])
                continue
            with suppress(OSError):  # if the fork fails, its channel closes, which fails only that attempt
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
            random.setstate(random_state)  # forking reseeds the generator, and a cold start would not
        os.set_inheritable(descriptors[2], False)
        return socket.socket(fileno=descriptors[2]), kind == START_OWNER


def _kill_copies(copies: Sequence[int]) -> None:
    """Kill copies with their descendants, and wait for them.

    A copy that leads no process group is a parent, or has only just started. It exits when its own socket closes.
    """
    for pid in copies:
        with suppress(OSError):
            if os.getpgid(pid) == pid:
                kill_descendants(pid)
            os.killpg(pid, signal.SIGKILL)
    for pid in copies:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def open_files() -> dict[int, os.stat_result]:
    """Return the status of each open descriptor."""
    files = {}
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):  # the listing's own descriptor
            files[int(name)] = os.fstat(int(name))
    return files


def find_descriptors(file: os.stat_result) -> list[int]:
    """Return the open descriptors that refer to this file."""
    return [descriptor for descriptor, other in open_files().items() if os.path.samestat(file, other)]
