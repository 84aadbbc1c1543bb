"""Ends the processes that users' Python code, such as an agent or a tool, starts from inside this process.

They are not under a reaper, so they carry a mark that one looks for. The command line owns its process, and marks all
that it starts. A library shares the process with its caller, so it marks what `subprocess` starts in a run's context.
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

from stategrade.core.concurrency import setting
from stategrade.core.processes.reaper import RLIMIT_LOCKS, mark_variable
from stategrade.core.processes.supervisor import Order, Reaper, new_mark, start_watching


class Children:
    """The processes that carry one mark. Their reaper starts only when it is needed."""

    def __init__(self) -> None:
        self.mark, self._lock = new_mark(), threading.Lock()
        self._reaper: Reaper | None = None
        self._owner = os.getpid()

    def watch(self) -> None:
        with self._lock:
            self._reaper = self._reaper or start_watching(Order(mark=self.mark))

    @contextmanager
    def marking(self) -> Iterator[None]:
        """Mark what `subprocess` starts in this context."""
        _wrap_popen()
        with setting(_current, self):
            yield

    def close(self) -> None:
        """End the processes, and wait for that."""
        if self._reaper and os.getpid() == self._owner:  # a fork inherits our exit handlers
            self._reaper.close()
            self._reaper = None


_current: ContextVar[Children | None] = ContextVar("children", default=None)
_of_process: Children | None = None


@contextmanager
def owning_process() -> Iterator[None]:
    """Have all that this process starts end when it exits, unless another program has called our command line."""
    global _of_process
    program = Path(getattr(sys.modules["__main__"], "__file__", ""))
    if program.name != "stategrade" and program.parts[-2:] != ("stategrade", "__main__.py"):
        yield
        return
    _of_process = Children()
    atexit.register(_of_process.close)  # before users' handlers, so it runs after them: they may stop a helper in order
    try:
        yield
    finally:
        if multiprocessing := sys.modules.get("multiprocessing"):
            for child in multiprocessing.active_children():
                if not child.daemon:  # Python would wait for it before it exits
                    child.kill()


@contextmanager
def ending_children() -> Iterator[None]:
    """End the processes that users' code starts in the block: after the outermost such block, or with the command."""
    if _of_process:
        _mark_process(_of_process)
    if outer := _current.get() or _of_process:
        with outer.marking():
            yield
    else:
        with closing(Children()) as children, children.marking():
            yield


def thread_initializer() -> Callable[[], object]:
    """Return a function that makes a new thread mark its processes as this context does."""
    return partial(_current.set, _current.get())


@cache
def _mark_process(children: Children) -> None:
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
