"""Notices what a server has, or has done, outside its own memory: its copies would share that."""

import os
import sys
import threading
from collections.abc import Collection
from typing import Any

from .forking import open_files

_ALWAYS = {
    "tempfile.mkstemp": "a temporary file",
    "tempfile.mkdtemp": "a temporary folder",
    "sqlite3.connect": "a SQLite database",
}
# Imports do these harmlessly. Once a server serves, they may be where it keeps an attempt's records.
_WHILE_SERVING = {
    **dict.fromkeys(("open", "os.mkdir", "os.remove", "os.rename", "os.truncate"), "a file that it wrote"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "the work of another program"),
    **dict.fromkeys(("socket.connect", "socket.sendto"), "another service"),
    "mmap.__new__": "mapped memory",
}


class Sharing:
    def __init__(self, search: tuple[str, int]) -> None:
        self._descriptors, self._search = set(open_files()), search
        self._noticed: set[str] = set()
        self._events = events = dict(_ALWAYS)

        def notice(event: str, arguments: tuple[Any, ...]) -> None:
            if event in events and not self._is_harmless(event, arguments):
                self._noticed.add(events[event])

        sys.addaudithook(notice)

    def tighten(self) -> None:
        self._events.update(_WHILE_SERVING)
        self._descriptors = set(open_files())

    def found(self, renewed: Collection[int] = ()) -> list[str]:
        """`renewed` are the descriptors that do not count."""
        shared = set(self._noticed)
        if threading.active_count() > 1:
            shared.add("a thread")
        if set(open_files()) - self._descriptors - set(renewed):
            shared.add("an open file or connection")
        return sorted(shared)

    def _is_harmless(self, event: str, arguments: tuple[Any, ...]) -> bool:
        if event == "socket.connect":
            return bool(arguments[1] == self._search)
        if event == "open" and (isinstance(arguments[0], int) or not arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            return True
        return arguments[0] in (":memory:", os.devnull) or "__pycache__" in str(arguments[0])
