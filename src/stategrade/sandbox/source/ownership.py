"""Tell the threads and processes that a run has started from all others."""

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
_run_threads: WeakSet[threading.Thread] = WeakSet()


def is_run_code() -> bool:
    """Return whether the calling code belongs to a run, and not to the program that called stategrade."""
    return _in_a_run.get() or threading.current_thread() in _run_threads


@contextmanager
def as_run_code() -> Iterator[None]:
    """Count this context as part of a run, together with the tasks and threads that it starts."""
    _patch_thread_start()
    previous = _in_a_run.get()
    _in_a_run.set(True)
    try:
        yield
    finally:
        _in_a_run.set(previous)  # `reset` would fail here, because another task may close the sandbox


@cache
def _patch_thread_start() -> None:
    """Patch `Thread.start` so that a thread which a run starts belongs to the run."""
    original = threading.Thread.start

    @wraps(original)
    def start(self: threading.Thread) -> None:
        if is_run_code():
            _run_threads.add(self)
        original(self)

    threading.Thread.start = start  # type: ignore[method-assign]


@dataclass(frozen=True)
class RunProcesses:
    """This decides whether a process belongs to the run."""

    folder: str  # the run's report folder, which its processes have in their environment
    root: int = field(default_factory=os.getpid)
    earlier_children: tuple[int, ...] = ()
    includes_root: bool = False  # true if the caller has no other thread, so a write by this process is the run's

    @classmethod
    def from_now(cls, folder: str) -> "RunProcesses":
        """Start counting new processes as the run's. Children that already exist are the caller's."""
        ours = {threading.current_thread(), *_run_threads}
        # rich has a thread that draws our progress bar.
        others = [t for t in threading.enumerate() if t not in ours and not type(t).__module__.startswith("rich.")]
        return cls(folder, os.getpid(), tuple(child.pid for child in psutil.Process().children()), not others)

    def includes(self, process: psutil.Process) -> bool:
        if process.pid == self.root:
            return self.includes_root
        with suppress(psutil.Error):
            if folders := process.environ().get(SOURCES_VARIABLE):
                return self.folder in folders
            if any("stategrade." in word for word in process.cmdline()[:4]):  # our watcher, or a worker with its own
                return False
        # The process has cleared its environment. If the caller has other threads, one of them may have started it.
        with suppress(psutil.Error):
            ancestry = [process.pid, *(parent.pid for parent in process.parents())]
            is_descendant = (
                self.root in ancestry and ancestry[ancestry.index(self.root) - 1] not in self.earlier_children
            )
            return is_descendant and self.includes_root
        return False

    def list_running(self) -> list[psutil.Process]:
        """Return the run's live processes."""
        root = psutil.Process(self.root)
        return list(filter(self.includes, [root, *root.children(recursive=True)]))

    def find_by_port(self, port: int) -> str | None:
        """Describe the run's process that has a TCP connection from this port, or return None if none has."""
        for process in self.list_running():
            with suppress(psutil.Error):
                if any(used.laddr.port == port for used in process.net_connections("tcp") if used.raddr):
                    return describe_process(process)
        return None


class Throttle:
    """This limits an expensive scan of the run's processes to 2% of the time."""

    def __init__(self) -> None:
        self._next = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def measure(self) -> Iterator[None]:
        used = time.thread_time()
        yield
        self._next = time.monotonic() + 50 * (time.thread_time() - used)


def describe_process(process: psutil.Process) -> str:
    """Return a short name of a process for a message."""
    with suppress(psutil.Error):
        return f"`{' '.join(map(os.path.basename, process.cmdline()[:2])) or process.name()}`"
    return f"the process {process.pid}"
