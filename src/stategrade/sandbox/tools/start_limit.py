"""Limit how many processes of one server or application start at once, by the CPU that its first start took."""

import asyncio
import os
from contextlib import suppress
from weakref import WeakKeyDictionary

import psutil

_PER_CORE = 2  # of starts that only compute
_MOST_CPU_PER_CORE = 10.0  # seconds, for all starts under way; well within a start's time limit
_LEAST_CPU = 0.05  # seconds


class StartLimit:
    """Starts that compute would all reach their time limit if dozens ran at once. Those that wait need no turn."""

    def __init__(self) -> None:
        self._cores = os.cpu_count() or 2
        self.count = _PER_CORE * self._cores
        self.is_measured = False
        self._slots: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()

    @property
    def slots(self) -> asyncio.Semaphore:
        return self._slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(self.count))

    def measure(self, pid: int, seconds: float) -> None:
        """Set the limit from a process that took `seconds` to get ready."""
        cpu = _LEAST_CPU
        with suppress(psutil.Error):
            parent = psutil.Process(pid)
            cpu += sum(sum(process.cpu_times()[:4]) for process in (parent, *parent.children(recursive=True)))
            self.count = max(self.count, int(self._cores * min(_PER_CORE * seconds, _MOST_CPU_PER_CORE) / cpu))
        self.is_measured = True
        self._slots.clear()
