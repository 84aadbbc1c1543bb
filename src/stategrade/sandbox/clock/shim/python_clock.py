"""Make `datetime`, `time` and `sqlite3` read another wall clock. Timers use the monotonic clock, which stays real.

This is a start-up hook for a server's own interpreter.
"""

from __future__ import annotations

import ctypes
import datetime
import functools
import gc
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_JULIAN_MILLISECONDS_AT_1970 = 210_866_760_000_000
_CurrentTime = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
_callbacks: list[Any] = []  # keeps them alive, because SQLite holds only their addresses

# Each function, and the position of the argument that names a time.
_FUNCTIONS = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


def start() -> None:
    """Set the clock from the settings that `server_clock.py` put in the environment, as `node.cjs` does."""
    # With libfaketime the user has moved this clock already, and it would be moved twice.
    if "faketime" in os.environ.get("LD_PRELOAD", "") + os.environ.get("DYLD_INSERT_LIBRARIES", ""):
        return
    *numbers, receipts = os.environ["_STATEGRADE_CLOCK"].split(" ", 3)
    moment, origin, rate = map(float, numbers)
    real = time.time

    read_dial = _open_dial(os.environ.get("_STATEGRADE_CLOCK_DIAL", ""), origin)

    def read() -> float:
        started, stopped = read_dial()
        return moment + rate * (min(real(), stopped) - started)

    _set_sqlite_clock(read)
    set_clock(read)
    if receipts:
        _write_receipt(receipts)
        os.register_at_fork(after_in_child=lambda: _write_receipt(receipts))


def _open_dial(path: str, origin: float) -> Callable[[], tuple[float, ...]]:
    """Return a function that gives the real times at which the clock started and stops, as `dial.py` writes them."""
    if not os.access(path, os.R_OK):
        return lambda: (origin, float("inf"))
    import mmap
    import struct

    with open(path, "rb") as file:  # a mapping survives a daemon that closes all its descriptors
        dial = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return lambda: struct.unpack("<dd", dial[:])


def _write_receipt(folder: str) -> None:
    """Write this process's receipt. It names the program, because the process may later `exec` another one."""
    with suppress(OSError), open(os.path.join(folder, str(os.getpid())), "wb") as receipt:
        receipt.write(os.readlink(b"/proc/self/exe"))


def set_clock(read: Callable[[], float]) -> None:
    """Make `datetime` and `time` take the time from `read`, which returns seconds since 1970."""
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

    def wrap_conversion(name: str) -> Callable[..., Any]:
        return lambda seconds=None: real[name](read() if seconds is None else seconds)

    def wrap_gettime(name: str, wall: Callable[[], float]) -> Callable[..., Any]:
        return lambda clock: wall() if clock == time.CLOCK_REALTIME else real[name](clock)

    replacements: dict[str, Callable[..., Any]] = {
        "time": read,
        "time_ns": read_ns,
        **{name: wrap_conversion(name) for name in ("gmtime", "localtime", "ctime")},
        "asctime": lambda when=None: real["asctime"](when or time.localtime()),
        "strftime": lambda pattern, when=None: real["strftime"](pattern, when or time.localtime()),
        "clock_gettime": wrap_gettime("clock_gettime", read),
        "clock_gettime_ns": wrap_gettime("clock_gettime_ns", read_ns),
    }
    vars(time).update({name: _Builtin(real[name], new) for name, new in replacements.items() if name in real})


class _Builtin:
    """This replaces a built-in function.

    Like a built-in, and unlike a Python function, it does not become a method when a class stores it, as `logging`
    does.
    """

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self._name: str = original.__name__
        self._replacement = replacement

    def __call__(self, *args: Any) -> Any:
        return self._replacement(*args)

    def __reduce__(self) -> str:
        return self._name


def _set_sqlite_clock(read: Callable[[], float]) -> None:
    """Make SQLite take the time from `read`, in queries, defaults and triggers."""
    try:
        import _sqlite3
    except ImportError:
        return
    try:
        find_vfs = ctypes.CDLL(_sqlite3.__file__).sqlite3_vfs_find
    except (AttributeError, OSError):  # a Python with SQLite built in, such as uv's, hides the C functions
        _replace_functions(read)
    else:
        _replace_in_library(find_vfs, read)


class _Vfs(ctypes.Structure):
    """This mirrors version 2 of `sqlite3_vfs`, through which SQLite asks the system for the time."""

    _fields_ = (
        ("version", ctypes.c_int),
        ("sizes", ctypes.c_int * 2),
        ("next", ctypes.c_void_p),
        ("others", ctypes.c_void_p * 14),
        ("current_time", _CurrentTime),
    )


def _replace_in_library(find_vfs: Any, read: Callable[[], float]) -> None:
    def current_time(_: int, result: Any) -> int:
        result[0] = round(read() * 1000) + _JULIAN_MILLISECONDS_AT_1970
        return 0

    callback = _CurrentTime(current_time)
    _callbacks.append(callback)
    find_vfs.restype = ctypes.c_void_p
    address = find_vfs(None)
    while address:
        vfs = _Vfs.from_address(address)
        if vfs.version >= 2:
            vfs.current_time = callback
        address = vfs.next


def _replace_functions(read: Callable[[], float]) -> None:
    """Give every new connection date functions that call SQLite's own, with our time in place of 'now'."""
    import sqlite3
    import threading

    real_connect = sqlite3.connect
    per_thread = threading.local()

    def evaluate(name: str, *given: Any) -> Any:
        arguments, position = list(given), _FUNCTIONS[name]
        named = str(arguments[position]).lower() if len(arguments) > position else "now"
        if named in ("now", "subsec", "subsecond"):
            seconds, milliseconds = divmod(round(read() * 1000), 1000)
            moment = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}"
            arguments[position : position + 1] = [moment] if named == "now" else [moment, named]
        if not hasattr(per_thread, "plain"):
            per_thread.plain = real_connect(":memory:")
        return per_thread.plain.execute(f"select {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]

    @functools.wraps(real_connect)
    def connect(*args: Any, **kwargs: Any) -> Any:
        connection = real_connect(*args, **kwargs)
        for name in _FUNCTIONS:
            connection.create_function(name, -1, functools.partial(evaluate, name), deterministic=True)
        for keyword, name in _KEYWORDS.items():
            connection.create_function(keyword, 0, functools.partial(evaluate, name))
        return connection

    for module in (sqlite3, sqlite3.dbapi2):
        vars(module)["connect"] = connect
