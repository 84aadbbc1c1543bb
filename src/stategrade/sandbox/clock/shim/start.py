"""Sets this interpreter's clock as the environment asks, and confirms that it did."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from .python_clock import set_clock
from .sqlite_library import set_sqlite_clock


def start() -> None:
    """Read the settings that `server_clock` wrote, as `node.cjs` does."""
    # With libfaketime the user has moved this clock already, and it would be moved twice.
    if "faketime" in os.environ.get("LD_PRELOAD", "") + os.environ.get("DYLD_INSERT_LIBRARIES", ""):
        return
    *numbers, receipts = os.environ["_STATEGRADE_CLOCK"].split(" ", 3)
    (moment, origin, rate), real = map(float, numbers), time.time

    def read() -> float:
        return moment + rate * (real() - origin)

    set_sqlite_clock(read)
    set_clock(read)
    if receipts:
        _confirm(receipts)
        os.register_at_fork(after_in_child=lambda: _confirm(receipts))


def _confirm(folder: str) -> None:
    """Name the program too, since this process may go on to run another."""
    with suppress(OSError), open(os.path.join(folder, str(os.getpid())), "wb") as receipt:
        receipt.write(os.readlink(b"/proc/self/exe"))
