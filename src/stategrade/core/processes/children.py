"""End the processes that users' Python code, such as an agent or a tool, starts from inside this process.

These processes are not children of a reaper, so they get a mark that a reaper can search for. The command line owns
its process, so it marks every child. As a library, stategrade shares the process with its caller, so it marks only
what `subprocess` starts in the context of a run.
"""

import atexit
import inspect
import os
import resource
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any

from stategrade.core.concurrency import set_context_var
from stategrade.core.processes.reaper import RLIMIT_LOCKS, mark_variable
from stategrade.core.processes.supervisor import Reaper, ReaperConfig, make_mark, start_reaper


class MarkedProcesses:
    """This is the group of processes that carry one mark. Its reaper starts only when it is needed."""

    def __init__(self) -> None:
        self.mark = make_mark()
        self._lock = threading.Lock()
        self._reaper: Reaper | None = None
        self._owner = os.getpid()

    def watch(self) -> None:
        """Start the reaper, unless it is already running."""
        with self._lock:
            self._reaper = self._reaper or start_reaper(ReaperConfig(mark=self.mark))

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Mark the processes that `subprocess` starts in this context."""
        _wrap_popen()
        with set_context_var(_current, self):
            yield

    def close(self) -> None:
        """End the processes, and wait until they have ended."""
        if self._reaper and os.getpid() == self._owner:  # a fork inherits our exit handlers
            self._reaper.close()
            self._reaper = None


_current: ContextVar[MarkedProcesses | None] = ContextVar("children", default=None)
_process_children: MarkedProcesses | None = None


@contextmanager
def end_children_at_exit() -> Iterator[None]:
    """End all child processes when this process exits, unless another program has called our command line."""
    global _process_children
    program = Path(getattr(sys.modules["__main__"], "__file__", ""))
    if program.name != "stategrade" and program.parts[-2:] != ("stategrade", "__main__.py"):
        yield
        return
    _process_children = MarkedProcesses()
    # This runs after users' exit handlers, so they can stop their own helpers cleanly first.
    atexit.register(_process_children.close)
    try:
        yield
    finally:
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                if not child.daemon:  # Python would wait for it before it exits
                    child.kill()


@contextmanager
def end_children_after() -> Iterator[None]:
    """End the processes that users' code starts in this block.

    They end after the outermost such block or, on the command line, when the command exits.
    """
    if _process_children:
        _mark_process(_process_children)
    if outer := _current.get() or _process_children:
        with outer.marking():
            yield
    else:
        with closing(MarkedProcesses()) as children, children.marking():
            yield


def make_thread_initializer() -> Callable[[], object]:
    """Return a function that makes a new thread mark its processes as the current context does."""
    return partial(_current.set, _current.get())


@cache
def _mark_process(children: MarkedProcesses) -> None:
    """Mark this whole process, so that every later child inherits the mark."""
    children.watch()
    if sys.platform == "linux" and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(RLIMIT_LOCKS, (children.mark, resource.RLIM_INFINITY))
    else:
        os.environ[mark_variable(children.mark)] = "1"


@cache
def _wrap_popen() -> None:
    start = subprocess.Popen.__init__
    signature = inspect.signature(start)

    @wraps(start)
    def start_marked(*args: Any, **kwargs: Any) -> None:
        if (children := _current.get()) is None:
            return start(*args, **kwargs)
        children.watch()
        call = signature.bind(*args, **kwargs)
        given = call.arguments.get("env")
        call.arguments["env"] = {**(os.environ if given is None else given), mark_variable(children.mark): "1"}
        return start(*call.args, **call.kwargs)

    subprocess.Popen.__init__ = start_marked  # type: ignore[method-assign]
