"""Runs a command, and ends every process under it when the run lets go.

    python warden.py LIFELINE FOLDER COMMAND

A process of its own, because it has to outlive a run that is killed. LIFELINE is a socket to the run: it is sent the
command's exit status, and its closing is the order to stop. Until then the command's children live on, since they may
still write. FOLDER is removed at the end.
It starts once for each attempt, so it imports little, and nothing of the package.
"""

import os
import select
import signal
import sys
import time

SECONDS_TO_LEAVE = 1.0  # between SIGTERM and SIGKILL
_PR_SET_CHILD_SUBREAPER = 36


def main(lifeline: int, folder: str, command: str) -> None:
    os.set_inheritable(lifeline, False)
    _adopt_orphans()
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # which Python ignores
    leader = os.posix_spawn("/bin/sh", ["sh", "-c", command], os.environ, setpgroup=0, setsigdef=defaults)
    os.close(0)
    os.close(1)

    statuses: dict[int, int] = {}
    while lifeline not in select.select([lifeline, woken], [], [])[0]:
        if set(os.read(woken, 4096)) != {signal.SIGCHLD}:
            break
        had_exited = leader in statuses
        is_any_left = _reap(statuses)
        if leader in statuses and not had_exited:
            _report(lifeline, statuses[leader])
        if not is_any_left and not _send(-leader, 0):
            break  # the group's number is free now, and may go to another
    is_reported = leader in statuses
    _end_all(leader, woken, statuses)
    try:
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
        os.rmdir(folder)
    except OSError:
        pass
    if not is_reported:
        _report(lifeline, statuses.get(leader, -signal.SIGKILL))


def _report(lifeline: int, status: int) -> None:
    try:  # noqa: SIM105
        os.write(lifeline, str(status).encode())
    except OSError:
        pass  # the run is gone


def _adopt_orphans() -> None:
    """So that a process which left its group and its parent is still found. Only Linux offers this."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_all(leader: int, woken: int, statuses: dict[int, int]) -> None:
    for number, seconds in ((signal.SIGTERM, SECONDS_TO_LEAVE), (signal.SIGKILL, 5 * SECONDS_TO_LEAVE)):
        deadline, told = time.monotonic() + seconds, set[int]()
        while time.monotonic() < deadline:
            children = _children() if _reap(statuses) else []
            if not _send(-leader, 0) and not children:
                return
            for target in {-leader, *(child for child, group in children if group != leader)} - told:
                _send(target, number)
                told.add(target)
            if select.select([woken], [], [], 0.02)[0]:
                os.read(woken, 4096)


def _reap(statuses: dict[int, int]) -> bool:
    """Whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _children() -> list[tuple[int, int]]:
    """Each with its process group."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                _, parent, group = stat.read().rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        if int(parent) == os.getpid():
            found.append((int(name), int(group)))
    return found


def _send(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], sys.argv[3])
