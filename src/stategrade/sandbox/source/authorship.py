"""Tells the threads and processes that a run has started from everybody else's."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, wraps
from weakref import WeakSet

import psutil

from stategrade.sandbox.source.shim.hooks import SOURCES_VARIABLE

_in_a_run = ContextVar("in a run", default=False)
_runs_threads: WeakSet[threading.Thread] = WeakSet()


def is_runs_code() -> bool:
    return _in_a_run.get() or threading.current_thread() in _runs_threads


@contextmanager
def as_runs_code() -> Iterator[None]:
    """Count this context as the run's, and so the tasks and threads that it starts."""
    _follow_threads()
    previous = _in_a_run.get()
    _in_a_run.set(True)
    try:
        yield
    finally:
        _in_a_run.set(previous)  # a token would not do, since a sandbox may be closed from another task


@cache
def _follow_threads() -> None:
    original = threading.Thread.start

    @wraps(original)
    def start(self: threading.Thread) -> None:
        if is_runs_code():
            _runs_threads.add(self)
        original(self)

    threading.Thread.start = start  # type: ignore[method-assign]


@dataclass(frozen=True)
class RunProcesses:
    folder: str  # of the run's reports, which its processes have in their environment
    root: int = field(default_factory=os.getpid)
    earlier_children: tuple[int, ...] = ()
    includes_root: bool = False  # no thread of the caller's own may be the writer

    @classmethod
    def from_now(cls, folder: str) -> "RunProcesses":
        ours = {threading.current_thread(), *_runs_threads}
        # One of rich's draws the progress bar.
        others = [t for t in threading.enumerate() if t not in ours and not type(t).__module__.startswith("rich.")]
        return cls(folder, os.getpid(), tuple(child.pid for child in psutil.Process().children()), not others)

    def has(self, process: psutil.Process) -> bool:
        if process.pid == self.root:
            return self.includes_root
        with suppress(psutil.Error):
            if folders := process.environ().get(SOURCES_VARIABLE):
                return self.folder in folders
            if any("stategrade." in word for word in process.cmdline()[:4]):  # a watch, or a worker with its own
                return False
        # Its environment was cleared. With other threads here, it may also be theirs.
        with suppress(psutil.Error):
            line = [process.pid, *(parent.pid for parent in process.parents())]
            is_descendant = self.root in line and line[line.index(self.root) - 1] not in self.earlier_children
            return is_descendant and self.includes_root
        return False

    def running(self) -> list[psutil.Process]:
        root = psutil.Process(self.root)
        return list(filter(self.has, [root, *root.children(recursive=True)]))


class Throttle:
    """Holds a costly look at the run's processes to a fiftieth of the time."""

    def __init__(self) -> None:
        self._next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def looking(self) -> Iterator[None]:
        used = time.thread_time()
        yield
        self._next = time.monotonic() + 50 * (time.thread_time() - used)


def describe_process(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return f"`{' '.join(map(os.path.basename, process.cmdline()[:2])) or process.name()}`"
    return f"the process {process.pid}"
