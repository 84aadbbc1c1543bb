"""Keep a store's copies on a disk: choose the folder, and count and share the room in it."""

import asyncio
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path
from typing import TypeVar

from stategrade.core.errors import InfrastructureError
from stategrade.core.io.temporary import clear_leftovers

T = TypeVar("T")

_SECONDS_TO_WAIT, _SECONDS_FOR_OTHER_WORKERS, _SECONDS_BETWEEN_TRIES = 2, 600, 0.1
_FOR_LARGE_FILES = Path("/var/tmp")  # /tmp is often kept in memory
_LEAST_MARGIN = 2**18  # bytes
_PLENTY = 256  # copies

# Files that this process has prepared, by any name. Its workers on this machine inherit them, and make none themselves.
prepared_files: dict[str, Path] = {}
inherited_files: dict[str, Path] | None = None  # None unless this is such a worker
_holders: set[object] = set()  # the blocks of `wait_for_room` that have their copies


class OutOfRoom(InfrastructureError):
    """The disk has no room for a copy now."""


@asynccontextmanager
async def wait_for_room(open_copy: Callable[[], AbstractAsyncContextManager[T]]) -> AsyncIterator[T]:
    """Enter `open_copy()`. While it raises `OutOfRoom`, wait for the copies of this process or another worker."""
    patience = _SECONDS_TO_WAIT if inherited_files is None else _SECONDS_FOR_OTHER_WORKERS
    waiting_since = time.monotonic()
    async with AsyncExitStack() as stack:
        stack.callback(_holders.discard, stack)
        while True:
            try:
                copy = await stack.enter_async_context(open_copy())
                break
            except OutOfRoom:
                if _holders:
                    waiting_since = time.monotonic()
                elif time.monotonic() - waiting_since > patience:
                    raise
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        _holders.add(stack)
        yield copy


def find_folder_for_large_files() -> Path:
    if os.environ.get("TMPDIR") or not os.access(_FOR_LARGE_FILES, os.W_OK):
        return Path(tempfile.gettempdir())
    clear_leftovers(_FOR_LARGE_FILES)
    return _FOR_LARGE_FILES


def describe_lack_of_room(folder: Path, needed: int) -> str:
    free = shutil.disk_usage(folder).free
    return (
        f"a copy of the database needs {needed / 1e6:,.1f} MB in {folder}, which has {free / 1e6:,.1f} MB left; "
        "free some space, or set TMPDIR to another disk"
    )


class FileCopies:
    """This makes copies of one file, each in its own folder inside `folder`."""

    def __init__(self, original: Path, folder: Path) -> None:
        self.original, self.folder = original, folder
        size = original.stat().st_size
        self._needed = size + max(size // 10, _LEAST_MARGIN)  # it grows, and has a journal
        self._least = self._needed - _LEAST_MARGIN  # with this much, a copy is worth trying

    def count_room(self) -> int:
        """Return how many more copies fit."""
        return shutil.disk_usage(self.folder).free // self._needed

    def describe_lack_of_room(self) -> str:
        return describe_lack_of_room(self.folder.parent, self._needed)

    def make(self, name: str) -> Path:
        """Make a copy with this file name. Raises `OutOfRoom`."""
        with ExitStack() as stack:
            try:
                if self.count_room() < _PLENTY:  # take turns, or all threads and workers would see the same room
                    lock = os.open(self.folder.parent, os.O_RDONLY)
                    stack.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                if shutil.disk_usage(self.folder).free < self._least:
                    raise OutOfRoom("sandbox", self.describe_lack_of_room())
                path = Path(tempfile.mkdtemp(dir=self.folder), name)
                with ExitStack() as undo:
                    undo.callback(self.remove, path)
                    shutil.copyfile(self.original, path)
                    undo.pop_all()
            except OSError as error:
                problem = f"the database cannot be copied to {self.folder}: {error.strerror}"
                raise InfrastructureError("sandbox", problem) from None
        return path

    def remove(self, copy: Path) -> None:
        shutil.rmtree(copy.parent, ignore_errors=True)
