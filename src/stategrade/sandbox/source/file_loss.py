"""Notices that a SQLite source was deleted, replaced or overwritten, and saves the content that a run read from it."""

import hashlib
import mmap
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from stategrade.core.files import SQLITE_HEADER

_CHANGE_COUNTER = slice(24, 28)  # of the header, big-endian; no transaction lowers it
_MARK = b"\0"


class HeldFile:
    """Keeps a file open, so that no other file can take its inode, and no loss is missed between two looks."""

    def __init__(self, path: str) -> None:
        self._path, self._file = path, os.open(path, os.O_RDONLY)
        self._counter = self._header()[_CHANGE_COUNTER]
        # `cp` empties the file for an instant. Linux then drops even a privately changed page, and this mark with it.
        self._page = mmap.mmap(self._file, len(_MARK), access=mmap.ACCESS_COPY)
        self._page[:] = _MARK
        self._pipe = os.pipe()

    def find_loss(self) -> str | None:
        """Say what happened to the file, if no transaction could have done it."""
        try:
            if not os.path.samestat(os.stat(self._path), os.fstat(self._file)):
                return "replaced"
        except OSError:
            return "deleted or moved"
        header = self._header()
        is_whole = header.startswith(SQLITE_HEADER) and header[_CHANGE_COUNTER] >= self._counter and self._has_mark()
        return None if is_whole else "emptied or overwritten"

    def _header(self) -> bytes:
        return os.pread(self._file, _CHANGE_COUNTER.stop, 0)

    def _has_mark(self) -> bool:
        with suppress(OSError):  # the kernel reads the page, since that of an empty file would kill this process
            os.write(self._pipe[1], self._page)
            return os.read(self._pipe[0], len(_MARK)) == _MARK
        return False


def save_content(content: sqlite3.Connection, source: Path) -> Path | None:
    """Save a database in the working folder, or else the temporary one, for its owner alone. Return the file."""
    for folder in (os.curdir, tempfile.gettempdir()):
        with suppress(OSError, sqlite3.Error), tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            (draft := Path(staging, "draft")).touch(0o600)
            with closing(sqlite3.connect(draft)) as copy:
                content.backup(copy)
            with draft.open("rb") as file:  # named by its content, so that workers save one file between them
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:8]
            return draft.replace(Path(folder, f"before-run-{digest}-{source.name}.bak").absolute())
    return None
