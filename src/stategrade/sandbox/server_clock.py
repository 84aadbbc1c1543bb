"""The clock that a server's processes are started with, and the command and variables that set it."""

import json
import os
import re
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from stategrade.core.context_variables import setting

SHIM = Path(__file__).resolve().with_name("clock_shim")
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
