"""Processes and folders that do not outlive this process, even if it is killed. They need a POSIX shell."""

import asyncio
import os
import resource
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from stategrade.core.secrets import is_secret_variable

GRACE = 1.0  # seconds between asking a process to end and killing it


def environment_without_secrets() -> dict[str, str]:
    """Ours without its keys and passwords, and with loopback never going through a proxy."""
    inherited = {name: value for name, value in os.environ.items() if not is_secret_variable(name, value)}
    return inherited | loopback_without_proxy()


def loopback_without_proxy() -> dict[str, str]:
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    exempt = "*" if listed == "*" else ",".join(filter(None, [listed, "127.0.0.1"]))  # in a list, * is only a name
    return {"no_proxy": exempt, "NO_PROXY": exempt}


def allow_many_open_files() -> None:
    """Each attempt in flight holds sockets, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (65_536, 10_240):  # the second is macOS's most
        with suppress(ValueError, OSError):
            allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft != resource.RLIM_INFINITY and soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return


@contextmanager
def _after_us(command: str, *arguments: str) -> Iterator[int]:
    """A shell that runs `command` when our end of its pipe closes, which no way of dying prevents.

    Yields its process group. That is not the terminal's, so Ctrl-C does not reach it.
    """
    script = f"trap '' HUP INT TERM; read _; {command}"
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["/bin/sh", "-c", script, "sh", *arguments], process_group=0, cwd="/", **streams) as watcher:
        try:
            yield watcher.pid
        finally:
            with suppress(OSError):
                os.killpg(watcher.pid, signal.SIGKILL)


@asynccontextmanager
async def supervised(command: Sequence[str], **options: Any) -> AsyncIterator[subprocess.Popen[bytes]]:
    """A process that ends with the block, and so does all that it started. Raises OSError if it cannot start."""
    with _after_us("kill -s KILL 0") as group, subprocess.Popen(command, process_group=group, **options) as process:
        try:
            yield process
        finally:
            try:
                with suppress(OSError):
                    os.killpg(group, signal.SIGTERM)
                await has_ended(process, within=GRACE)
            finally:
                with suppress(OSError):
                    os.killpg(group, signal.SIGKILL)
                process.kill()  # it may have left the group


async def has_ended(process: subprocess.Popen[bytes], within: float) -> bool:
    deadline = time.monotonic() + within
    while process.poll() is None and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    return process.returncode is not None


@contextmanager
def scratch_folder() -> Iterator[Path]:
    folder = tempfile.mkdtemp(prefix="stategrade-")
    with _after_us('rm -rf "$1" || { sleep 1; rm -rf "$1"; }', folder):
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def last_output(file: IO[bytes], lines: int = 20) -> str:
    """The end of what a process has written to `file`."""
    size = os.fstat(file.fileno()).st_size
    text = os.pread(file.fileno(), 8000, max(size - 8000, 0)).decode(errors="replace")
    return "\n".join([line for line in text.splitlines() if line.strip()][-lines:])
