"""Ends a Python tool that does not return, whether it waits, loops or blocks."""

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

from stategrade.core.interrupting import raise_in_thread

T = TypeVar("T")

SECONDS_BETWEEN_LOOKS = 0.5


class OutOfTime(BaseException):
    """Not an Exception, so that the tool's own handlers let it through."""


_deadlines: dict[FrameType, tuple[float, int]] = {}  # with the thread


async def within(seconds: float, work: Awaitable[T]) -> T:
    """Off the main thread, a call that blocks outside Python is ended only when it comes back."""
    frame = inspect.currentframe()
    assert frame is not None
    _start_watching()
    if threading.current_thread() is threading.main_thread():
        _take_the_alarm()
    deadline = time.monotonic() + seconds
    _deadlines[frame] = deadline, threading.get_ident()
    try:
        async with asyncio.timeout(seconds):
            return await work
    except Exception:
        if time.monotonic() >= deadline:  # SQLite, for one, puts an error of its own in place of ours
            raise OutOfTime from None
        raise
    finally:
        del _deadlines[frame], frame


def _is_overdue(frame: FrameType | None) -> bool:
    while frame is not None and frame not in _deadlines:
        frame = frame.f_back
    return frame is not None and _deadlines.get(frame, (float("inf"), 0))[0] < time.monotonic()


def _on_alarm(_: int, frame: FrameType | None) -> None:
    if _is_overdue(frame):
        raise OutOfTime


@cache
def _take_the_alarm() -> None:
    if signal.getsignal(signal.SIGALRM) == signal.SIG_DFL:
        signal.signal(signal.SIGALRM, _on_alarm)


@cache
def _start_watching() -> None:
    threading.Thread(target=_watch, name="stategrade time limits", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        late = {thread for deadline, thread in _deadlines.copy().values() if deadline < time.monotonic()}
        for thread in late:
            if not _is_overdue(sys._current_frames().get(thread)):
                continue
            if thread == threading.main_thread().ident and signal.getsignal(signal.SIGALRM) is _on_alarm:
                with suppress(OSError):
                    signal.pthread_kill(thread, signal.SIGALRM)  # only a signal interrupts a system call
            else:
                raise_in_thread(thread, OutOfTime)
