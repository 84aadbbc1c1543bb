"""Detect state that a server keeps outside its own memory, which its forks would share."""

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
# These are harmless during imports. In a serving process they may hold an attempt's records.
_WHILE_SERVING = {
    **dict.fromkeys(("open", "os.mkdir", "os.remove", "os.rename", "os.truncate"), "a file that it wrote"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn"), "the work of another program"),
    **dict.fromkeys(("socket.connect", "socket.sendto"), "another service"),
    "mmap.__new__": "mapped memory",
}


class SharedStateDetector:
    """This class watches audit events, threads and open descriptors for anything that forks would share."""

    def __init__(self, search: tuple[str, int]) -> None:
        self._descriptors, self._search = set(open_files()), search
        self._noticed: set[str] = set()
        self._events = events = dict(_ALWAYS)

        def notice(event: str, arguments: tuple[Any, ...]) -> None:
            if event in events and not self._is_harmless(event, arguments):
                self._noticed.add(events[event])

        sys.addaudithook(notice)

    def begin_serving(self) -> None:
        """Start watching for the events that matter only once the server is serving."""
        self._events.update(_WHILE_SERVING)
        self._descriptors = set(open_files())

    def find_shared(self, renewed: Collection[int] = ()) -> list[str]:
        """Describe what forks would share. Ignore the descriptors in `renewed`, which each fork replaces."""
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
