"""Find out which programs of a running server have their clock set.

Our hook writes a receipt when it has set a process's clock: a file that is named after the process id, and contains
the path of the program. A program without a receipt reads the real clock.
"""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_PROC = Path("/proc")
_TRIES = 10
_RETRY_DELAY = 0.1  # seconds


@dataclass(frozen=True)
class _Process:
    pid: int
    parent: int
    name: str


@dataclass
class ClockStatus:
    """This records whose clocks were set at a server's first start. Until then, no clock counts as set."""

    is_known: bool = False
    is_set: bool = False  # in at least one of the server's programs
    real_clock_programs: tuple[str, ...] = ()  # the programs that read the real clock

    async def read_receipts(self, pid: int, receipts: Path, *, has_sqlite_file: bool) -> None:
        """Compare the processes of the server `pid` with the files in the folder `receipts`."""
        for _ in range(_TRIES):
            processes = await asyncio.to_thread(_list_server_processes, pid)
            workers = [process for process in processes if not _is_launcher(process, processes)]
            unset = [process.name for process in workers if not _has_receipt(process, receipts)]
            if not unset:
                break
            await asyncio.sleep(_RETRY_DELAY)  # a helper may be about to write its receipt, or to end
        self.is_known = True
        self.is_set = len(unset) < len(workers)
        if has_sqlite_file and any((receipts / f"{process.pid}.sqlite").exists() for process in processes):
            unset.append("SQLite")
        self.real_clock_programs = tuple(sorted(set(unset)))


def _list_server_processes(pid: int) -> list[_Process]:
    """Return the live processes of the server's process group, and their descendants."""
    family: set[psutil.Process] = set()
    for other in psutil.pids():
        with suppress(psutil.Error, OSError):  # it has just ended
            if os.getpgid(other) == os.getpgid(pid):
                member = psutil.Process(other)
                family.update([member, *member.children(recursive=True)])
    found = []
    for process in family:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                found.append(_Process(process.pid, process.ppid(), process.name()))
    return found


def _is_launcher(process: _Process, processes: list[_Process]) -> bool:
    """Return whether a process has passed its standard input on to a child, as a shell, `npx` or `uv run` does."""
    stdin = _read_link(process, "fd/0")
    return any(child.parent == process.pid and _read_link(child, "fd/0") == stdin for child in processes)


def _has_receipt(process: _Process, receipts: Path) -> bool:
    try:
        return os.fsdecode((receipts / str(process.pid)).read_bytes()) == _read_link(process, "exe")
    except OSError:
        return False


def _read_link(process: _Process, name: str) -> str:
    """Read a link in the process's folder in /proc. Return "" on a system without /proc."""
    try:
        return os.readlink(_PROC / str(process.pid) / name)
    except OSError:
        return ""
