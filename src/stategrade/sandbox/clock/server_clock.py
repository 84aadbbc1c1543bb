"""Choose the clock that a server starts with, and build the command and the variables that set it."""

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

from stategrade.core.concurrency import set_context_var
from stategrade.core.processes.startup_hooks import make_hook_variables
from stategrade.sandbox.clock.dial import ClockDial

_SHIM = Path(__file__).resolve().with_name("shim")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
# These run Python on this machine. Under a launcher such as `docker run`, Python would not find our hook.
_LOCAL_LAUNCHERS = {"env", "nice", "timeout", "uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "micromamba"}
_PYTHON_OPTIONS = re.compile(r"-(?P<plain>[bBdEiIOPqRsSuvx]*)(?:(?P<valued>[WXcm])(?P<value>.*))?", re.DOTALL)

_held_at: ContextVar[datetime | None] = ContextVar("held_at", default=None)
_delay: ContextVar[timedelta] = ContextVar("delay", default=timedelta())
_dial: ContextVar[ClockDial | None] = ContextVar("dial", default=None)


@dataclass(frozen=True)
class ServerClock:
    """This is a clock for a server's processes. It starts at `start`, and stands still unless it `ticks`."""

    start: datetime
    ticks: bool
    elapsed: timedelta = timedelta()  # added to `start`, as if the clock had been running that long
    dial: ClockDial | None = None

    def apply_to(
        self, command: Sequence[str], env: Mapping[str, str], folder: Path, receipts: Path | None
    ) -> tuple[list[str], dict[str, str]]:
        """Return the command and the environment that set this clock in every Python and Node process of a server.

        Each process confirms that its clock is set by writing a file to the folder `receipts`.
        """
        moment = (self.start + self.elapsed).timestamp()
        settings = {"_STATEGRADE_CLOCK": f"{moment} {time.time()} {self.ticks:d} {receipts or ''}"}
        settings["_STATEGRADE_CLOCK_DIAL"] = str(self.dial.path) if self.dial else ""
        hooks = make_hook_variables(_SHIM / "python_clock.py", _SHIM / "node.cjs", env)
        wrapped = _wrap_isolated_python(_expand_shebang(command, env, folder))
        return wrapped or list(command), {**env, **settings, **hooks}


def choose_clock(stated_now: datetime | None) -> ServerClock | None:
    """Return the clock for a server that starts now, or None for the real clock."""
    if (moment := _held_at.get()) is not None:
        return ServerClock(moment, ticks=False)
    return None if stated_now is None else ServerClock(stated_now, ticks=True, elapsed=_delay.get(), dial=_dial.get())


def use_clock_dial(dial: ClockDial) -> AbstractContextManager[None]:
    """Let `dial` stop and set the clocks of the servers that start in this block."""
    return set_context_var(_dial, dial)


def get_frozen_time() -> datetime | None:
    return _held_at.get()


def get_clock_delay() -> timedelta:
    return _delay.get()


def freeze_server_clocks(moment: datetime) -> AbstractContextManager[None]:
    """Freeze the clock at `moment` in the servers that start in this block, whatever the suite's `now` is."""
    return set_context_var(_held_at, moment)


def advance_server_clocks(delay: timedelta) -> AbstractContextManager[None]:
    """Start the clocks of this block's servers `delay` after the suite's `now`, as a slow agent would find them."""
    return set_context_var(_delay, delay)


def format_tz_variable(now: datetime) -> str:
    """Return the value of TZ that gives local time the same UTC offset as `now`."""
    east = round((now.utcoffset() or timedelta()).total_seconds() / 60)
    if east == 0:
        return "UTC"
    # Both forms count hours westwards. Libraries that want the name of a zone understand only the first.
    if east % 60 == 0 and os.path.exists(f"/usr/share/zoneinfo/Etc/GMT{-east // 60:+}"):
        return f"Etc/GMT{-east // 60:+}"
    return f"<{now:%z}>{'-' if east > 0 else '+'}{abs(east) // 60}:{abs(east) % 60:02}"


def _expand_shebang(command: Sequence[str], env: Mapping[str, str], folder: Path) -> list[str]:
    """Expand a script's `#!` line into the command, because pipx and others put Python's options there."""
    program = str(folder / command[0]) if os.sep in command[0] else command[0]
    if script := shutil.which(program, path=env.get("PATH")):
        with suppress(OSError, UnicodeError), open(script, "rb") as file:
            if (line := file.readline(1000)).startswith(b"#!"):
                return [*line[2:].decode().split(), script, *command[1:]]
    return list(command)


def _wrap_isolated_python(command: list[str]) -> list[str] | None:
    """Insert `isolated.py` if the command runs Python with -E, -I or -S, which skip our hook. Otherwise return None."""
    python = next((n for n, word in enumerate(command) if _PYTHON.fullmatch(os.path.basename(word))), len(command))
    if python and os.path.basename(command[0]) not in _LOCAL_LAUNCHERS:
        return None
    before, program, letters = command[: python + 1], command[python + 1 :], ""
    while program and (option := _PYTHON_OPTIONS.fullmatch(program[0])):
        letters += option["plain"]
        if option["valued"] in ("c", "m"):
            if option["plain"]:
                before.append(f"-{option['plain']}")
            program[:1] = filter(None, [f"-{option['valued']}", option["value"]])
            break
        taken = 2 if option["valued"] and not option["value"] else 1
        before, program = before + program[:taken], program[taken:]
    is_understood = bool(program) and (program[0] in ("-c", "-m") or not program[0].startswith("-"))
    return [*before, str(_SHIM / "isolated.py"), *program] if is_understood and set(letters) & set("EIS") else None
