"""Fork a reaper whenever the run asks. That costs far less than starting a Python for each.

    python forker.py STARTER CHANNEL

CHANNEL is the file descriptor of a socket to the run. Each message on it carries descriptors: the reaper's lifeline,
the command's folder, its three streams, and any others. A fork of that reaper then calls
`start(command, environment, *others)` in the Python file STARTER, which executes the command.

A small process forks quickly, so this imports little, and nothing of stategrade.
"""

import _socket
import os
import select
import sys
from collections.abc import Callable
from types import ModuleType

_MAX_DESCRIPTORS = 16
_POLL_INTERVAL = 0.5  # seconds


def _import_file(path: str) -> ModuleType:
    folder, name = os.path.split(path)
    sys.path.append(folder)
    module = __import__(name.removesuffix(".py"))
    sys.path.pop()
    return module


def _receive_descriptors(channel: _socket.socket) -> list[int]:
    _, attached, _, _ = channel.recvmsg(1, _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS))
    return [descriptor for _, _, data in attached for descriptor in memoryview(data).cast("i")]


def _collect_children() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def _become_reaper(reaper: ModuleType, start: Callable[..., None], descriptors: list[int]) -> None:
    lifeline, folder, *streams = descriptors[:5]
    os.setsid()
    os.fchdir(folder)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (folder, *streams):
        os.close(descriptor)
    reaper.main(lifeline, start, descriptors[5:])


def main(starter: str, inherited: int) -> None:
    reaper, start = _import_file(os.path.join(os.path.dirname(__file__), "reaper.py")), _import_file(starter).start
    channel, run = _socket.socket(fileno=os.dup(inherited)), os.getppid()  # `select` needs a low number
    os.close(inherited)
    # A fork of the run holds the channel too, so a new parent also shows that the run has died.
    while os.getppid() == run:
        is_ready = select.select([channel], [], [], _POLL_INTERVAL)[0]
        _collect_children()
        if not is_ready:
            continue
        if not (descriptors := _receive_descriptors(channel)):
            return
        try:
            child = os.fork()
        except OSError as error:
            reaper.report(descriptors[0], -(error.errno or 1))
        else:
            if not child:
                try:
                    channel.close()
                    _become_reaper(reaper, start, descriptors)
                finally:
                    os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
