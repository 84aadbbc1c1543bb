"""Detects that the machine has run out of disk space, file descriptors or memory, which is no agent's failure."""

import os
import re
import tempfile
import time

from stategrade.core.errors import InfrastructureError

# As the C library, Node, SQLite and Python word them.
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
_PROBE = bytes(2**16)
_SECONDS_BETWEEN_PROBES = 0.2

_last_seen: tuple[float, str] | None = None
_last_probe = 0.0


def shortage_named_in(text: str) -> str | None:
    """Return the shortage that an error message tells of, with its remedy."""
    return next((shortage for pattern, shortage in _SHORTAGES.items() if pattern.search(text)), None)


def count_open_files() -> int:
    """Return how many descriptors this process holds. Raises OSError if none is left to count them with."""
    return len(os.listdir("/dev/fd"))


def watch_for_shortage() -> None:
    """Probe the machine unless that was just done. Call it while another process works, which may hide its errors."""
    if time.monotonic() - _last_probe > _SECONDS_BETWEEN_PROBES:
        _probe()


def require_no_shortage_since(start: float) -> None:
    """Raise `InfrastructureError` if the machine is short of something now, or was seen to be since that monotonic time."""
    _probe()
    if _last_seen is not None and _last_seen[0] >= start:
        raise InfrastructureError("sandbox", _last_seen[1])


def _probe() -> None:
    """Write a file, since a count of free blocks knows nothing of quotas, inodes and descriptors."""
    global _last_seen, _last_probe
    _last_probe = time.monotonic()
    try:
        with tempfile.TemporaryFile() as file:
            file.write(_PROBE)
    except OSError as error:
        if shortage := shortage_named_in(str(error)):
            _last_seen = time.monotonic(), shortage
