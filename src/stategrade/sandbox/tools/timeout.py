"""Stop a Python tool that does not return in time, whether it awaits, loops or blocks."""

import asyncio
import inspect
import signal
import sys
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import TypeVar

from stategrade.core.concurrency import raise_in_thread

T = TypeVar("T")

POLL_INTERVAL = 0.5


class ToolTimeout(BaseException):
    """This is raised in a tool that takes too long. It is not an `Exception`, so the tool's handlers miss it."""


_deadlines: dict[FrameType, tuple[float, int]] = {}  # the deadline and the thread of each running call


async def run_with_timeout(seconds: float, work: Awaitable[T]) -> T:
    """Await `work`, and raise `ToolTimeout` if it takes longer than `seconds`.

    Outside the main thread, a call that blocks in C code is stopped only when it returns to Python.
    """
    frame = inspect.currentframe()
    assert frame is not None
    _start_watchdog()
    if threading.current_thread() is threading.main_thread():
        _install_alarm_handler()
    deadline = time.monotonic() + seconds
    _deadlines[frame] = deadline, threading.get_ident()
    try:
        async with asyncio.timeout(seconds):
            return await work
    except Exception:
        if time.monotonic() >= deadline:  # a library such as SQLite may replace our exception with its own
            raise ToolTimeout from None
        raise
    finally:
        del _deadlines[frame], frame


def _is_overdue(frame: FrameType | None) -> bool:
    """Return whether a frame is running under a `run_with_timeout` call whose deadline has passed."""
    while frame is not None and frame not in _deadlines:
        frame = frame.f_back
    return frame is not None and _deadlines.get(frame, (float("inf"), 0))[0] < time.monotonic()


def _on_alarm(_: int, frame: FrameType | None) -> None:
    if _is_overdue(frame):
        raise ToolTimeout


@cache
def _install_alarm_handler() -> None:
    """Handle SIGALRM, unless the user's program already does."""
    if signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        signal.signal(signal.SIGALRM, _on_alarm)


@cache
def _start_watchdog() -> None:
    threading.Thread(target=_run_watchdog, name="stategrade time limits", daemon=True).start()


def _run_watchdog() -> None:
    while True:
        time.sleep(POLL_INTERVAL)
        late = {thread for deadline, thread in _deadlines.copy().values() if deadline < time.monotonic()}
        for thread in late:
            if not _is_overdue(sys._current_frames().get(thread)):
                continue
            if thread == threading.main_thread().ident and signal.getsignal(signal.SIGALRM) is _on_alarm:
                with suppress(OSError):
                    signal.pthread_kill(thread, signal.SIGALRM)  # only a signal interrupts a system call
            else:
                raise_in_thread(thread, ToolTimeout)
