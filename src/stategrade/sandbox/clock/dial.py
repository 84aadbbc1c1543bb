"""Stop and set the clocks of running processes, which wait for an attempt or serve one after another."""

import struct
import time
from datetime import timedelta
from math import inf
from pathlib import Path

_FORMAT = struct.Struct("<dd")  # as the shims read it: the real time at which the clock started, and at which it stops


class ClockDial:
    """This is a file from which the processes of one sandbox read how long their clock has run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._elapsed: float | None = None  # when the processes were ready
        self._origin = time.time()
        path.write_bytes(_FORMAT.pack(self._origin, inf))

    def stop(self) -> None:
        now = time.time()
        if self._elapsed is None:
            self._elapsed = now - self._origin
        self._write(now)

    def restart(self, delay: timedelta) -> None:
        """Run the clock from `delay` after the time at which it was first stopped."""
        self._origin = time.time() - (self._elapsed or 0) - delay.total_seconds()
        self._write(inf)

    def _write(self, stops_at: float) -> None:
        with self.path.open("r+b") as file:
            file.write(_FORMAT.pack(self._origin, stops_at))
