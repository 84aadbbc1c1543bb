"""Finds the programs of a running server that did not confirm that their clock is set."""

import asyncio
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc")
_LOOKS, _BETWEEN_LOOKS = 10, 0.1  # seconds


@dataclass(frozen=True)
class _Process:
    pid: int
    parent: int
    group: int
    name: str


@dataclass
class ClockReach:
    """What the first start of a server showed. Until then nothing counts as set."""

    is_known: bool = False
    is_set: bool = False  # in at least one of its programs
    real_in: tuple[str, ...] = ()  # the others

    async def learn(self, pid: int, receipts: Path, *, has_sqlite_file: bool) -> None:
        """Match the processes of the server `pid` with the files that their shims left in `receipts`."""
        for _ in range(_LOOKS):
            processes = await asyncio.to_thread(_server_processes, pid)
            workers = [process for process in processes if not _is_launcher(process, processes)]
            if not (unset := [process.name for process in workers if not _has_confirmed(process, receipts)]):
                break
            await asyncio.sleep(_BETWEEN_LOOKS)  # a helper may be about to confirm, or to end
        self.is_known, self.is_set = True, len(unset) < len(workers)
        with_sqlite = has_sqlite_file and any((receipts / f"{process.pid}.sqlite").exists() for process in processes)
        self.real_in = tuple(sorted({*unset, *["SQLite"] * with_sqlite}))


def _has_confirmed(process: _Process, receipts: Path) -> bool:
    try:
        return os.fsdecode((receipts / str(process.pid)).read_bytes()) == _link(process, "exe")
    except OSError:
        return False


def _is_launcher(process: _Process, processes: list[_Process]) -> bool:
    """Tell whether it has handed its input on to a child, as a shell, `npx` or `uv run` does."""
    return any(child.parent == process.pid and _link(child, "fd/0") == _link(process, "fd/0") for child in processes)


def _link(process: _Process, name: str) -> str:
    try:
        return os.readlink(_PROC / str(process.pid) / name)
    except OSError:
        return ""


def _server_processes(pid: int) -> list[_Process]:
    """Return the server's process, the rest of its group, and their descendants."""
    running = list(_from_proc() if (_PROC / "self" / "stat").exists() else _from_ps())
    groups = {process.group for process in running if process.pid == pid}
    found = [p for p in running if p.group in groups]
    for process in found:
        found += [child for child in running if child.parent == process.pid and child not in found]
    return found


def _from_proc() -> Iterator[_Process]:
    for pid in filter(str.isdecimal, os.listdir(_PROC)):
        with suppress(OSError, ValueError):  # it has just ended
            head, _, tail = (_PROC / pid / "stat").read_text(errors="replace").rpartition(")")
            state, parent, group, *_ = tail.split()
            if state != "Z":
                yield _Process(int(pid), int(parent), int(group), head.partition("(")[2])


def _from_ps() -> Iterator[_Process]:
    with suppress(OSError, subprocess.SubprocessError):
        columns = [word for name in ("pid", "ppid", "pgid", "stat", "comm") for word in ("-o", f"{name}=")]
        for line in subprocess.check_output(["ps", "-A", *columns], text=True, errors="replace").splitlines():
            pid, parent, group, state, *name = line.split(maxsplit=4)
            if not state.startswith("Z"):
                yield _Process(int(pid), int(parent), int(group), os.path.basename("".join(name)))
