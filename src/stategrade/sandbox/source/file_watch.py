"""Watches a SQLite source for writes by the run's processes, whatever their language.

The watch is a process of its own: closing a file would release the locks that stategrade's caller holds on it, and a
process cannot see its own locks. It takes no lock, so no writer ever waits for it.
"""

import fcntl
import hashlib
import mmap
import os
import pickle
import select
import sqlite3
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from stategrade.core.io.text import SQLITE_HEADER
from stategrade.sandbox.source.authorship import RunProcesses, Throttle, describe_process
from stategrade.sandbox.source.shim.hooks import GUARDED, LOSSES, UNTRACED, WRITES, Target

# MERGED: Notices that a SQLite source was deleted, replaced or overwritten, and saves the content that a run read from it.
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


_BETWEEN_LOOKS = 0.002  # seconds
_RESERVED_BYTE, _WAL_WRITE_BYTE = 0x40000001, 120  # a writer locks one; see sqlite.org/walformat.html
_WAL_VERSION = b"\2"  # at byte 18 of the header
_ON_LINUX = sys.platform == "linux"
_FLOCK = struct.Struct("hhqqi4x" if _ON_LINUX else "qqihh")


@contextmanager
def watching_file(target: Target, processes: RunProcesses) -> Iterator[None]:
    """Note each write in the target's reports. The watch ends when its input closes, also if this process is killed."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as watch; watch.main()"]
    env = {name: value for name, value in os.environ.items() if "STATEGRADE" not in name}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, process_group=0) as watch:
        assert watch.stdin
        assert watch.stdout
        watch.stdin.write(pickle.dumps(processes))
        watch.stdin.flush()
        if not watch.stdout.readline():
            raise OSError("its watch did not start")
        yield


def main() -> None:
    processes: RunProcesses = pickle.load(sys.stdin.buffer)
    target, throttle = Target(processes.folder), Throttle()
    state, writer = _state(target.name), None
    holder: int | None = None
    is_unexplained = is_over = has_changed = has_other_writers = False
    try:
        file = HeldFile(target.name)
    except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
        target.note(LOSSES, "deleted or emptied")
        print(flush=True)
        return
    print(flush=True)
    while not is_over:
        is_over = bool(select.select([sys.stdin], [], [], _BETWEEN_LOOKS)[0])
        previous, holder = holder, _lock_holder(target.name)
        if holder and holder != previous:
            writer = _describe_if_runs(holder, processes)
            has_other_writers |= not writer and _is_alive(holder)
        is_changed = state != (state := _state(target.name))
        if (is_changed or is_over) and (loss := file.find_loss()):
            target.note(LOSSES, loss)
            return
        if is_changed:
            has_changed = True
            if writer and (pid := holder or previous) and not target.lists(GUARDED, pid):
                target.note(WRITES, f"{writer} wrote to it")
                return
            is_unexplained |= not (holder or previous)
        if is_unexplained and throttle.is_due:  # the lock was held between two looks
            with throttle.looking():
                is_unexplained, opener = False, _find_opener(target, processes)
            if opener:
                target.note(WRITES, f"{opener} had it open for writing as it changed")
                return
    if has_changed and not has_other_writers:
        target.note(UNTRACED, "changed")


def _state(path: str) -> list[tuple[int, int]]:
    """Return what changes with each commit. A reader may leave an empty log."""
    states = []
    for suffix in ("", "-wal"):
        with suppress(OSError):
            if (status := os.stat(path + suffix)).st_size:
                states.append((status.st_mtime_ns, status.st_size))
    return states


def _lock_holder(path: str) -> int | None:
    for file, byte in ((path, _RESERVED_BYTE), (f"{path}-shm", _WAL_WRITE_BYTE)):
        asked = (fcntl.F_RDLCK, os.SEEK_SET, byte, 1, 0) if _ON_LINUX else (byte, 1, 0, fcntl.F_RDLCK, os.SEEK_SET)
        with suppress(OSError), open(file, "rb", buffering=0) as opened:
            found = _FLOCK.unpack(fcntl.fcntl(opened, fcntl.F_GETLK, _FLOCK.pack(*asked)))
            kind, pid, length = (found[0], found[4], found[3]) if _ON_LINUX else (found[3], found[2], found[1])
            # The last reader of a WAL database locks the whole file to fold in other people's writes.
            is_checkpoint = file == path and length > 1 and os.pread(opened.fileno(), 1, 18) == _WAL_VERSION
            if kind != fcntl.F_UNLCK and pid > 0 and not is_checkpoint:
                return int(pid)
    return None


def _describe_if_runs(pid: int, processes: RunProcesses) -> str | None:
    with suppress(psutil.Error):
        name = describe_process(process := psutil.Process(pid))
        return name if processes.has(process) else None
    return None


def _is_alive(pid: int) -> bool:
    """Return whether a process can still be asked whose it is. One that is ending has no command line."""
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).cmdline())
    return False


def _find_opener(target: Target, processes: RunProcesses) -> str | None:
    """Describe a process of the run that has the source open, and whose connections were not made read-only."""
    for process in processes.running():
        with suppress(psutil.Error):
            writable = (file.path for file in process.open_files() if getattr(file, "mode", "r+") != "r")
            if any(map(target.is_at, writable)) and not target.lists(GUARDED, process.pid):
                return describe_process(process)
    return None
