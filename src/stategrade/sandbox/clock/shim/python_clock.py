"""Makes `datetime` and `time` read another wall clock. Timers use the monotonic one, which is left alone."""

from __future__ import annotations

import ctypes
import datetime
import functools
import gc
import time
from collections.abc import Callable
from typing import Any


class _Builtin:
    """Stands in for a built-in function, which does not become a method where a class keeps it, as logging's do."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._name: str = original.__name__
        self._replacement = replacement

    def __call__(self, *args: Any) -> Any:
        return self._replacement(*args)

    def __reduce__(self) -> str:
        return self._name


def set_clock(read: Callable[[], float]) -> None:
    """Take the time from `read`, in seconds since 1970."""
    _set_datetime(read)
    _set_time(read)


def _set_datetime(read: Callable[[], float]) -> None:
    def now(cls: Any, tz: Any = None) -> Any:
        return cls.fromtimestamp(read(), tz)

    def utcnow(cls: Any) -> Any:
        return cls.fromtimestamp(read(), datetime.timezone.utc).replace(tzinfo=None)  # noqa: UP017

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(read())

    # The built-in classes are changed in place. With subclasses, pydantic and isinstance would see other types.
    for cls, methods in ((datetime.datetime, {"now": now, "utcnow": utcnow}), (datetime.date, {"today": today})):
        gc.get_referents(cls.__dict__)[0].update({name: classmethod(method) for name, method in methods.items()})
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def _set_time(read: Callable[[], float]) -> None:
    real = dict(vars(time))

    def read_ns() -> int:
        return round(read() * 10**6) * 1000

    def of_seconds(name: str) -> Callable[..., Any]:
        return lambda seconds=None: real[name](read() if seconds is None else seconds)

    def of_clock(name: str, wall: Callable[[], float]) -> Callable[..., Any]:
        return lambda clock: wall() if clock == time.CLOCK_REALTIME else real[name](clock)

    replacements: dict[str, Callable[..., Any]] = {
        "time": read,
        "time_ns": read_ns,
        **{name: of_seconds(name) for name in ("gmtime", "localtime", "ctime")},
        "asctime": lambda when=None: real["asctime"](when or time.localtime()),
        "strftime": lambda pattern, when=None: real["strftime"](pattern, when or time.localtime()),
        "clock_gettime": of_clock("clock_gettime", read),
        "clock_gettime_ns": of_clock("clock_gettime_ns", read_ns),
    }
    vars(time).update({name: _Builtin(real[name], new) for name, new in replacements.items() if name in real})
