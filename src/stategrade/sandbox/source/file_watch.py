"""Watch a SQLite source for writes by the run's processes, in any language, and for the loss of the file.

The watcher is a separate process, for two reasons: closing a file would release the locks that stategrade's caller
holds on it, and a process cannot see its own locks. The watcher takes no lock, so no writer waits for it.
"""

import ctypes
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
from stategrade.sandbox.source.ownership import RunProcesses, Throttle, describe_process
from stategrade.sandbox.source.shim.hooks import GUARDED, LOSSES, UNTRACED, WRITES, Target

_CHANGE_COUNTER = slice(24, 28)  # of the header, big-endian; no transaction lowers it
_MARK = b"\0"


_POLL_INTERVAL = 0.002  # seconds
_IDLE_INTERVAL = 0.25  # seconds; only for what inotify does not report, such as a folder that is moved
_TOUCHES = 0xC26  # inotify's events: it is opened, modified, moved or deleted, or its number of links changes
_RESERVED_BYTE, _WAL_WRITE_BYTE = 0x40000001, 120  # a writer locks one; see sqlite.org/walformat.html
_WAL_VERSION = b"\2"  # at byte 18 of the header
_ON_LINUX = sys.platform == "linux"
_FLOCK = struct.Struct("hhqqi4x" if _ON_LINUX else "qqihh")


@contextmanager
def watch_file(target: Target, processes: RunProcesses) -> Iterator[None]:
    """Run the watcher process during the block. It records each write in the target's report folder.

    The watcher ends when its input closes, so it also ends if this process is killed.
    """
    command = [sys.executable, "-P", "-c", f"import {__name__} as watch; watch.main()"]
    env = {name: value for name, value in os.environ.items() if "STATEGRADE" not in name}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, process_group=0) as watch:
        assert watch.stdin
        assert watch.stdout
        watch.stdin.write(pickle.dumps(processes))
        watch.stdin.flush()
        if not watch.stdout.readline():
            raise OSError("the watcher process did not start")
        yield


def main() -> None:
    """Run the watcher: poll the source until the input closes, or until there is a write or a loss to report."""
    processes: RunProcesses = pickle.load(sys.stdin.buffer)
    target = Target(processes.folder)
    throttle = Throttle()
    state = _read_state(target.name)
    holder: int | None = None  # the process that holds the write lock
    writer: str | None = None  # describes the last holder, if it belongs to the run
    is_unexplained = is_over = has_changed = has_other_writers = False
    try:
        file = _LossDetector(target.name)
    except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
        target.append_report(LOSSES, "deleted or emptied")
        print(flush=True)
        return
    touches = _subscribe_to_touches(target.name)
    print(flush=True)
    # Polling takes 4% of a core, and most runs never open their source.
    while touches is not None and _read_state(target.name) == state:
        if select.select([sys.stdin, touches], [], [], _IDLE_INTERVAL)[0]:
            break
    while not is_over:
        is_over = bool(select.select([sys.stdin], [], [], _POLL_INTERVAL)[0])
        previous, holder = holder, _find_lock_holder(target.name)
        if holder and holder != previous:
            writer = _describe_if_in_run(holder, processes)
            has_other_writers |= not writer and _is_alive(holder)
        previous_state, state = state, _read_state(target.name)
        is_changed = state != previous_state
        if (is_changed or is_over) and (loss := file.find_loss()):
            target.append_report(LOSSES, loss)
            return
        if is_changed:
            has_changed = True
            if writer and (pid := holder or previous) and not target.has_pid(GUARDED, pid):
                target.append_report(WRITES, f"{writer} wrote to it")
                return
            is_unexplained |= not (holder or previous)
        if is_unexplained and throttle.is_due:  # the lock was taken and released between two polls
            with throttle.measure():
                opener = _find_opener(target, processes)
            is_unexplained = False
            if opener:
                target.append_report(WRITES, f"{opener} had it open for writing as it changed")
                return
    if has_changed and not has_other_writers:
        target.append_report(UNTRACED, "changed")


def _subscribe_to_touches(path: str) -> int | None:
    """Return a descriptor that is readable once anybody opens or changes the file, or None if there can be none."""
    if not _ON_LINUX or os.path.exists(f"{path}-wal"):  # somebody has it open already, and writes only to the log
        return None
    libc = ctypes.CDLL(None)
    touches: int = libc.inotify_init()
    return touches if touches >= 0 and libc.inotify_add_watch(touches, os.fsencode(path), _TOUCHES) >= 0 else None


def _read_state(path: str) -> list[tuple[int, int]]:
    """Return the file times and sizes, which change with each commit. Skip an empty WAL, which a reader may leave."""
    states = []
    for suffix in ("", "-wal"):
        with suppress(OSError):
            if (status := os.stat(path + suffix)).st_size:
                states.append((status.st_mtime_ns, status.st_size))
    return states


def _find_lock_holder(path: str) -> int | None:
    """Return the id of the process that holds SQLite's write lock, or None."""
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


def _describe_if_in_run(pid: int, processes: RunProcesses) -> str | None:
    """Describe a process if it belongs to the run. Otherwise return None."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        name = describe_process(process)
        return name if processes.includes(process) else None
    return None


def _is_alive(pid: int) -> bool:
    """Return whether a process can still be inspected. A process that is ending has no command line."""
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).cmdline())
    return False


def _find_opener(target: Target, processes: RunProcesses) -> str | None:
    """Describe a process of the run that has the source open for writing, and that our hooks do not guard."""
    for process in processes.list_running():
        with suppress(psutil.Error):
            writable = (file.path for file in process.open_files() if getattr(file, "mode", "r+") != "r")
            if any(map(target.is_at, writable)) and not target.has_pid(GUARDED, process.pid):
                return describe_process(process)
    return None


class _LossDetector:
    """This keeps the source open, to detect that it is deleted, replaced or overwritten.

    While the file is open no other file can take its inode, so a loss between two polls is still noticed.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = os.open(path, os.O_RDONLY)
        self._counter = self._read_header()[_CHANGE_COUNTER]
        # `cp` empties the file for an instant. Linux then drops even a privately changed page, and this mark with it.
        self._page = mmap.mmap(self._file, len(_MARK), access=mmap.ACCESS_COPY)
        self._page[:] = _MARK
        self._pipe = os.pipe()

    def find_loss(self) -> str | None:
        """Return what happened to the file if no transaction could have done it, or else None."""
        try:
            if not os.path.samestat(os.stat(self._path), os.fstat(self._file)):
                return "replaced"
        except OSError:
            return "deleted or moved"
        header = self._read_header()
        is_intact = header.startswith(SQLITE_HEADER) and header[_CHANGE_COUNTER] >= self._counter and self._has_mark()
        return None if is_intact else "emptied or overwritten"

    def _read_header(self) -> bytes:
        return os.pread(self._file, _CHANGE_COUNTER.stop, 0)

    def _has_mark(self) -> bool:
        with suppress(OSError):  # let the kernel read the page: if the file is empty, reading it here would crash us
            os.write(self._pipe[1], self._page)
            return os.read(self._pipe[0], len(_MARK)) == _MARK
        return False


def save_backup(content: sqlite3.Connection, source: Path) -> Path | None:
    """Save a backup that only its owner can read, and return its path, or None if it cannot be saved.

    The backup goes in the working directory or, failing that, in the temporary directory.
    """
    for folder in (os.curdir, tempfile.gettempdir()):
        with suppress(OSError, sqlite3.Error), tempfile.TemporaryDirectory(dir=folder, prefix=".") as staging:
            draft = Path(staging, "draft")
            draft.touch(0o600)
            with closing(sqlite3.connect(draft)) as copy:
                content.backup(copy)
            with draft.open("rb") as file:  # name it after its content, so that all workers save the same file
                digest = hashlib.file_digest(file, "sha256").hexdigest()[:8]
            return draft.replace(Path(folder, f"before-run-{digest}-{source.name}.bak").absolute())
    return None
