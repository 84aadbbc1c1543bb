"""Run the reaper: a process that ends other processes and removes a folder when the run says so, or is killed.

`main` takes the lifeline, which is the file descriptor of a socket to the run. The run sends one
`supervisor.ReaperConfig`, and later closes its end to stop everything. If the config has a command, the reaper answers
with two lines: first the command's process id (or minus the errno, if it cannot start), and later its exit status. The
command's children live until the stop, because they may still write to the database.

A reaper starts for each attempt, and ThinkingBox's launcher loads this file into other interpreters. So it imports
little, and nothing of stategrade.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` adds a third to the start
import marshal
import os
import resource
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    Starter = Callable[..., None]  # executes a command; see forker.py

# Linux can hand orphans to us and list our children, so no descendant escapes. Elsewhere they are found by a mark.
TRACKS_DESCENDANTS = os.path.exists("/proc/thread-self/children")
# Linux has not enforced this limit since 2.4. Its value is a mark that survives fork, exec, setsid and `env -i`.
RLIMIT_LOCKS = 10
MARK_PREFIX = "STARTED_BY_STATEGRADE_"
_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_TO_DIE = 5.0
_POLL_INTERVAL = 0.5
_HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def mark_variable(mark: int) -> str:
    """Return the name of the environment variable that carries a mark.

    Each mark has its own variable, so a process can carry several.
    """
    return f"{MARK_PREFIX}{mark}"


def adopt_orphans(adopt: bool = True) -> None:
    """Become the parent of every descendant whose own parent ends, as after a double fork."""
    if TRACKS_DESCENDANTS:
        import ctypes

        ctypes.pythonapi.prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def list_descendants(pid: int) -> list[int]:
    """List a process's descendants on Linux.

    This does not use psutil: a server's interpreter may lack it, and importing it takes longer than a reaper's start.
    """
    found = [pid]
    for parent in found:
        try:
            threads = os.listdir(f"/proc/{parent}/task")
        except OSError:
            continue
        for thread in threads:
            try:
                with open(f"/proc/{parent}/task/{thread}/children", "rb", buffering=0) as children:
                    found += map(int, children.read().split())
            except OSError:
                continue
    return found[1:]


def kill_descendants(pid: int) -> None:
    """Kill a process's descendants, including any that start while this runs."""
    killed: set[int] = set()
    while left := set(list_descendants(pid)) - killed:
        for target in left:
            _send_signal(target, signal.SIGKILL)
        killed |= left


def _send_signal(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, number)
    except OSError:
        pass


class _Reaper:
    def __init__(self, lifeline: int, run: int, mark: int | None, import_path: list[str]) -> None:
        self._lifeline, self._run, self._mark = lifeline, run, mark
        self._command: int | None = None
        sys.path += import_path
        self._wakeup_pipe, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in _HANDLED:
            signal.signal(number, lambda *_: None)

    def start(
        self, command: list[str], environment: dict[str, str], descriptors: "Sequence[int]", starter: "Starter | None"
    ) -> None:
        """Start the command, and report its process id to the run."""
        adopt_orphans()
        os.environ["PATH"] = environment.get("PATH", os.defpath)
        try:
            if starter:
                self._command = self._fork(starter, command, environment, *descriptors)
            else:
                self._command = os.posix_spawnp(
                    command[0], command, environment, setpgroup=0, setsigdef=_IGNORED_BY_PYTHON
                )
            report(self._lifeline, self._command)
        except OSError as error:
            report(self._lifeline, -(error.errno or 1))
        for descriptor in {0, 1, 2, *descriptors}:  # or their other ends would not notice when the command closes them
            os.close(descriptor)

    def _fork(self, starter: "Starter", *arguments: object) -> int:
        """Call `starter` in a child that is set up as a spawned command would be."""
        if child := os.fork():
            return child
        try:
            os.setpgid(0, 0)
            for descriptor in (signal.set_wakeup_fd(-1), self._wakeup_pipe, self._lifeline):
                os.close(descriptor)
            for number in (*_HANDLED, *_IGNORED_BY_PYTHON):
                signal.signal(number, signal.SIG_DFL)
            starter(*arguments)
        finally:
            os._exit(1)

    def wait_for_stop(self) -> None:
        """Wait until the run closes the lifeline or dies, or a signal tells the reaper to stop."""
        # A fork of the run holds the lifeline too, so a new parent also shows that the run has died.
        while os.getppid() == self._run:
            ready = select.select([self._lifeline, self._wakeup_pipe], [], [], _POLL_INTERVAL)[0]
            if self._lifeline in ready or (ready and set(os.read(self._wakeup_pipe, 4096)) != {signal.SIGCHLD}):
                return
            self._reap()

    def end_processes(self, grace: float) -> None:
        """Send SIGTERM to the processes, and SIGKILL to any that are left after `grace` seconds."""
        for number, seconds in ((signal.SIGTERM, grace), (signal.SIGKILL, _SECONDS_TO_DIE)):
            deadline, signalled = time.monotonic() + seconds, set[int]()
            while time.monotonic() < deadline:
                has_children = self._reap()
                left = set(list_descendants(os.getpid()) if self._mark is None else self._list_marked(self._mark))
                if not (left or has_children):
                    return
                for pid in sorted(left - signalled):
                    _send_signal(pid, number)
                signalled |= left
                if select.select([self._wakeup_pipe], [], [], 0.02)[0]:
                    os.read(self._wakeup_pipe, 4096)

    def _list_marked(self, mark: int) -> list[int]:
        """List the live processes that carry the mark or are in our session, and their descendants."""
        import psutil

        found, children = [], dict[int, list[int]]()
        for process in psutil.process_iter():
            try:
                if process.pid in (os.getpid(), self._run) or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                children.setdefault(process.ppid(), []).append(process.pid)
                has_mark = (
                    os.getsid(process.pid) == os.getpid()
                    or (sys.platform == "linux" and process.rlimit(RLIMIT_LOCKS)[0] == mark)
                    or mark_variable(mark) in process.environ()
                )
                # Python's tracker of shared memory ends by itself, once it has cleared up after the others.
                if has_mark and "multiprocessing.resource_tracker" not in " ".join(process.cmdline()):
                    found.append(process.pid)
            except (psutil.Error, OSError):
                continue
        for pid in found:
            found += children.pop(pid, [])
        return found

    def _reap(self) -> bool:
        """Collect the children that have ended. Return whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    report(self._lifeline, os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True


def report(lifeline: int, number: int) -> None:
    try:  # noqa: SIM105
        os.write(lifeline, b"%d\n" % number)
    except OSError:
        pass  # the run is gone


def _remove_folder(folder: str) -> None:
    """Remove a folder. Processes that another reaper is still ending may be writing to it."""
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while os.path.lexists(folder) and time.monotonic() < deadline:
        try:
            for parent, folders, files in os.walk(folder, topdown=False):  # importing shutil would take longer
                for path in (os.path.join(parent, name) for name in (*files, *folders)):
                    (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
            os.rmdir(folder)
        except OSError:
            time.sleep(0.05)


def main(inherited: int, starter: "Starter | None" = None, descriptors: "Sequence[int]" = ()) -> None:
    """Be a reaper. A forked one has received the config's descriptors under other numbers, which are `descriptors`."""
    lifeline = os.dup(inherited)  # a low number, which `select` needs, and one that the command does not inherit
    os.close(inherited)
    with open(lifeline, "rb", closefd=False) as stream:
        config = marshal.load(stream)
    reaper = _Reaper(lifeline, config["run"], config["mark"], config["import_path"])
    if config["command"]:
        reaper.start(config["command"], config["environment"], descriptors or config["descriptors"], starter)
    if sys.platform == "linux":  # drop the run's mark, or the reaper for that mark would kill this one too early
        resource.setrlimit(RLIMIT_LOCKS, (resource.getrlimit(RLIMIT_LOCKS)[1],) * 2)
    reaper.wait_for_stop()
    reaper.end_processes(config["grace"])
    if config["folder"]:
        _remove_folder(config["folder"])
    os._exit(0)
