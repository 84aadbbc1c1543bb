"""The clock that a server's processes are started with, and the command and variables that set it."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from stategrade.core.concurrency import setting

# MERGED: Finds the programs of a running server that did not confirm that their clock is set.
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


SHIM = Path(__file__).resolve().with_name("shim")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
# Those that run Python on this machine. Under one such as `docker run`, it would not find the shim.
_LOCAL_LAUNCHERS = {"env", "nice", "timeout", "uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "micromamba"}
_PYTHON_OPTIONS = re.compile(r"-(?P<plain>[bBdEiIOPqRsSuvx]*)(?:(?P<valued>[WXcm])(?P<value>.*))?", re.DOTALL)

_held_at: ContextVar[datetime | None] = ContextVar("held_at", default=None)
_delay: ContextVar[timedelta] = ContextVar("delay", default=timedelta())


@dataclass(frozen=True)
class ServerClock:
    start: datetime
    ticks: bool
    elapsed: timedelta = timedelta()  # as if it had been running for so long

    def applied(
        self, command: Sequence[str], env: Mapping[str, str], folder: Path, receipts: Path | None
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that set this clock in every Python and Node of a server."""
        moment = (self.start + self.elapsed).timestamp()
        preload = json.dumps(str(SHIM / "node.cjs"), ensure_ascii=False)
        return _past_isolation(_with_interpreter(command, env, folder)) or list(command), {
            **env,
            "_STATEGRADE_CLOCK": f"{moment} {time.time()} {self.ticks:d} {receipts or ''}",
            "PYTHONPATH": os.pathsep.join(filter(None, [str(SHIM / "startup"), env.get("PYTHONPATH")])),
            "NODE_OPTIONS": f"--require {preload} {env.get('NODE_OPTIONS', '')}".strip(),
        }


def clock_for(stated_now: datetime | None) -> ServerClock | None:
    """Return the clock of a server that starts now, or None for the real one."""
    if (moment := _held_at.get()) is not None:
        return ServerClock(moment, ticks=False)
    return None if stated_now is None else ServerClock(stated_now, ticks=True, elapsed=_delay.get())


def servers_held_at(moment: datetime) -> AbstractContextManager[None]:
    """Stop the clocks of the servers that this block starts at `moment`, whatever the suite states."""
    return setting(_held_at, moment)


def servers_later_by(delay: timedelta) -> AbstractContextManager[None]:
    """Start this block's servers after the suite's `now`, which is when a slow agent's calls reach them."""
    return setting(_delay, delay)


def zone_variable(now: datetime) -> str:
    """Return the value of TZ under which local time is `now` as it was written."""
    east = round((now.utcoffset() or timedelta()).total_seconds() / 60)
    if east == 0:
        return "UTC"
    # Both forms count westwards. Libraries that want a zone's name know only the first.
    if east % 60 == 0 and os.path.exists(f"/usr/share/zoneinfo/Etc/GMT{-east // 60:+}"):
        return f"Etc/GMT{-east // 60:+}"
    return f"<{now:%z}>{'-' if east > 0 else '+'}{abs(east) // 60}:{abs(east) % 60:02}"


def _with_interpreter(command: Sequence[str], env: Mapping[str, str], folder: Path) -> list[str]:
    """Spell out a script's `#!` line, where pipx and others put Python's options."""
    program = str(folder / command[0]) if os.sep in command[0] else command[0]
    if script := shutil.which(program, path=env.get("PATH")):
        with suppress(OSError, UnicodeError), open(script, "rb") as file:
            if (line := file.readline(1000)).startswith(b"#!"):
                return [*line[2:].decode().split(), script, *command[1:]]
    return list(command)


def _past_isolation(command: list[str]) -> list[str] | None:
    """Put `isolated.py` before the program of a Python that would not load the shim. Return None if it would."""
    python = next((n for n, word in enumerate(command) if _PYTHON.fullmatch(os.path.basename(word))), len(command))
    if python and os.path.basename(command[0]) not in _LOCAL_LAUNCHERS:
        return None
    before, program, letters = command[: python + 1], command[python + 1 :], ""
    while program and (option := _PYTHON_OPTIONS.fullmatch(program[0])):
        letters += option["plain"]
        if option["valued"] in ("c", "m"):
            before += [f"-{option['plain']}"] * bool(option["plain"])
            program[:1] = filter(None, [f"-{option['valued']}", option["value"]])
            break
        taken = 2 if option["valued"] and not option["value"] else 1
        before, program = before + program[:taken], program[taken:]
    is_understood = bool(program) and (program[0] in ("-c", "-m") or not program[0].startswith("-"))
    return [*before, str(SHIM / "isolated.py"), *program] if is_understood and set(letters) & set("EIS") else None
