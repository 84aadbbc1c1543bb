"""Detect that the machine has run out of disk space, file descriptors or memory, which is not the agent's fault."""

import os
import re
import tempfile
import time

from stategrade.core.errors import InfrastructureError

# The error messages of the C library, Node, SQLite and Python, each with our description and remedy.
_SHORTAGES = {
    re.compile(
        r"(?i:no space left on device|dis[ck] quota exceeded|database or disk is full)|\bENOSPC\b"
        r"|No usable temporary directory"
    ): "the disk is full; free some space, or set TMPDIR to another disk",
    re.compile(
        r"(?i:too many open files)|\bE[MN]FILE\b"
    ): "no more files can be opened; lower -j, or raise `ulimit -n`",
    re.compile(
        r"(?i:cannot allocate memory|can't start new thread|cannot fork|fork: (retry: )?resource temporarily)"
    ): "no more processes or threads can be started; lower -j",
}
_PROBE_DATA = bytes(2**16)
_SECONDS_BETWEEN_PROBES = 0.2

_last_seen: tuple[float, str] | None = None  # the monotonic time and the description of the latest shortage
_last_probe = 0.0


def recognize_shortage(text: str) -> str | None:
    """Return the description and remedy of the shortage that an error message reports, or None."""
    return next((shortage for pattern, shortage in _SHORTAGES.items() if pattern.search(text)), None)


def count_open_files() -> int:
    """Return how many file descriptors this process has open. Raise OSError if none is left to count with."""
    return len(os.listdir("/dev/fd"))


def watch_for_shortage() -> None:
    """Probe the machine, unless that was just done.

    Call this while another process works, because that process may hide its own errors.
    """
    if time.monotonic() - _last_probe > _SECONDS_BETWEEN_PROBES:
        _probe()


def require_no_shortage_since(start: float) -> None:
    """Raise `InfrastructureError` if there is a shortage now, or one was seen since the monotonic time `start`."""
    _probe()
    if _last_seen is not None and _last_seen[0] >= start:
        raise InfrastructureError("sandbox", _last_seen[1])


def _probe() -> None:
    """Try to write a file. Counting free blocks would miss quotas and a lack of inodes or descriptors."""
    global _last_seen, _last_probe
    _last_probe = time.monotonic()
    try:
        with tempfile.TemporaryFile() as file:
            file.write(_PROBE_DATA)
    except OSError as error:
        if shortage := recognize_shortage(str(error)):
            _last_seen = time.monotonic(), shortage
