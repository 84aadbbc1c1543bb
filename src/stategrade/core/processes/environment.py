"""Prepare the environment and limits of child processes, and read their output."""

import os
import resource
import shutil
import sys
from contextlib import suppress
from typing import IO

from stategrade.core.errors import BadInput
from stategrade.core.secrets import drop_secret_variables


def get_environment_without_secrets() -> dict[str, str]:
    """Return this process's environment without keys and passwords, and with no proxy for loopback."""
    return drop_secret_variables(os.environ) | make_no_proxy_variables()


def find_interpreter(given: str | None) -> str:
    """Return the absolute path of the servers' Python, which by default is our own."""
    if (python := shutil.which(os.path.expanduser(given or sys.executable))) is None:
        inside = os.path.join(given or "", "bin", "python")
        hint = f"; did you mean {inside}?" if shutil.which(os.path.expanduser(inside)) else ""
        raise BadInput(f"--server-python: {given} is not a program that can be run{hint}")
    return os.path.abspath(python)  # do not resolve links: a virtual environment's interpreter is a link


def make_no_proxy_variables() -> dict[str, str]:
    """Return `no_proxy` variables that add 127.0.0.1 to the user's own exceptions."""
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = "*" if listed == "*" else ",".join(filter(None, [listed, "127.0.0.1"]))  # in a list, * is only a name
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def allow_many_open_files() -> None:
    """Raise the limit on open files. Each running attempt holds sockets, and the usual limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # macOS allows at most 10,240
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft != resource.RLIM_INFINITY and soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


def read_last_output(file: IO[bytes], lines: int = 20) -> str:
    """Return the last non-empty lines that a process has written to `file`."""
    size = os.fstat(file.fileno()).st_size
    text = os.pread(file.fileno(), 8000, max(size - 8000, 0)).decode(errors="replace")
    return "\n".join([line for line in text.splitlines() if line.strip()][-lines:])
