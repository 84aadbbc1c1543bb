"""Watches a SQLite source for writes by the run's processes, whatever their language.

The watch is a process of its own: closing a file would release the locks that stategrade's caller holds on it, and a
process cannot see its own locks. It takes no lock, so no writer ever waits for it.
"""

import fcntl
import os
import pickle
import select
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from stategrade.sandbox.source.authorship import RunProcesses, Throttle, describe_process
from stategrade.sandbox.source.file_loss import HeldFile
from stategrade.sandbox.source.shim.hooks import GUARDED, LOSSES, UNTRACED, WRITES, Target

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
