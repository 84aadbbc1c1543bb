"""Makes the SQLite behind Python's `sqlite3` read another clock, in queries, defaults and triggers."""

from __future__ import annotations

import ctypes
import functools
import threading
import time
from collections.abc import Callable
from typing import Any

_JULIAN_MILLISECONDS_AT_1970 = 210_866_760_000_000
_CurrentTime = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
_callbacks: list[Any] = []  # SQLite holds only their addresses

# Each function, and the position of the argument that names a time.
_FUNCTIONS = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


class _Vfs(ctypes.Structure):
    """Version 2 of `sqlite3_vfs`, through which SQLite asks the system for the time."""

    _fields_ = (
        ("version", ctypes.c_int),
        ("sizes", ctypes.c_int * 2),
        ("next", ctypes.c_void_p),
        ("others", ctypes.c_void_p * 14),
        ("current_time", _CurrentTime),
    )


def set_sqlite_clock(read: Callable[[], float]) -> None:
    try:
        import _sqlite3
    except ImportError:
        return
    try:
        find_vfs = ctypes.CDLL(_sqlite3.__file__).sqlite3_vfs_find
    except (AttributeError, OSError):  # an interpreter with SQLite built in, as uv's are, hides its C functions
        _replace_functions(read)
    else:
        _replace_in_library(find_vfs, read)


def _replace_in_library(find_vfs: Any, read: Callable[[], float]) -> None:
    def current_time(_: int, result: Any) -> int:
        result[0] = round(read() * 1000) + _JULIAN_MILLISECONDS_AT_1970
        return 0

    _callbacks.append(callback := _CurrentTime(current_time))
    find_vfs.restype = ctypes.c_void_p
    address = find_vfs(None)
    while address:
        vfs = _Vfs.from_address(address)
        if vfs.version >= 2:
            vfs.current_time = callback
        address = vfs.next


def _replace_functions(read: Callable[[], float]) -> None:
    """Give every new connection date functions that call SQLite's own, with the time written out."""
    import sqlite3

    real_connect, of_thread = sqlite3.connect, threading.local()

    def evaluate(name: str, *given: Any) -> Any:
        arguments, position = list(given), _FUNCTIONS[name]
        named = str(arguments[position]).lower() if len(arguments) > position else "now"
        if named in ("now", "subsec", "subsecond"):
            seconds, milliseconds = divmod(round(read() * 1000), 1000)
            moment = f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}"
            arguments[position : position + 1] = [moment] if named == "now" else [moment, named]
        if not hasattr(of_thread, "plain"):
            of_thread.plain = real_connect(":memory:")
        return of_thread.plain.execute(f"select {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]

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
