"""Run a command in a network and a mount namespace of its own.

A fork of the command's reaper calls `start`. `python enter.py FOLDER` only tries whether this machine allows it.

`control` and `channel` are the file descriptors of sockets to the run. On `channel`, a process that stays in the
namespace hands out new sockets, with which the run listens and connects there. On `control` the run then sends the
files to cover. `control` closes as the command starts, or first carries the reason why it cannot.

This is forked for each attempt, so it imports little, and nothing of stategrade.
"""

import _socket
import ctypes
import fcntl
import marshal
import os
import struct
import sys

_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_SET_FLAGS, _SET_ADDRESS = 0x8914, 0x8916
_LIBC = ctypes.CDLL(None, use_errno=True)
REQUEST = struct.Struct("iii")  # a socket's family, type and protocol


def _call(name: str, *arguments: object) -> None:
    if getattr(_LIBC, name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _enter_namespaces() -> None:
    user, group = os.geteuid(), os.getegid()
    try:  # in a user namespace, root would lose its rights to other users' files
        _call("unshare", _NEW_MOUNTS | _NEW_NETWORK)
    except OSError:
        _call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_NETWORK)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
    _call("mount", None, b"/", None, ctypes.c_ulong(_RECURSIVE | _SLAVE), None)  # no mount may spread to the machine
    _set_up_network()


def _set_up_network() -> None:
    """Make every address local, so that the run can listen on any, and the rest are refused at once."""
    handle = _socket.socket()
    fcntl.ioctl(handle.fileno(), _SET_FLAGS, struct.pack("16sH22x", b"lo", 1))
    # With loopback alone, getaddrinfo finds no IPv4 address for a client that sets AI_ADDRCONFIG.
    address = struct.pack("16sH2x4s16x", b"lo:1", _socket.AF_INET, _socket.inet_aton("198.18.0.1"))
    fcntl.ioctl(handle.fileno(), _SET_ADDRESS, address)
    handle.close()
    for family in (_socket.AF_INET, _socket.AF_INET6):
        # This is `ip route add local default dev lo`, as rtnetlink(7) spells it.
        route = struct.pack("8BIHHI", family, 0, 0, 0, 255, 3, 254, 2, 0, 8, 4, 1)
        kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW)
        kernel.send(struct.pack("IHHII", 16 + len(route), 24, 0x405, 1, 0) + route)
        (error,) = struct.unpack_from("i", kernel.recv(4096), 16)
        kernel.close()
        if error and family == _socket.AF_INET:  # a machine may have no IPv6
            raise OSError(-error, f"adding a route: {os.strerror(-error)}")


def _cover(path: str, cover: str) -> None:
    """Mount one file over another. A cover that is a symbolic link stays one."""
    handle = os.open(cover, os.O_PATH | os.O_NOFOLLOW)
    _call("mount", b"/proc/self/fd/%d" % handle, os.fsencode(path), None, ctypes.c_ulong(_BIND), None)
    os.close(handle)


def _start_socket_maker(channel: int, control: int) -> None:
    """Fork twice, so that the command finds no stranger among its children or in its process group."""
    if child := os.fork():
        os.waitpid(child, 0)
        os.close(channel)
        return
    try:
        os.setsid()
        if not os.fork():
            for descriptor in (0, 1, 2, control):
                os.close(descriptor)
            _make_sockets(_socket.socket(fileno=channel))
    finally:
        os._exit(0)


def _make_sockets(channel: _socket.socket) -> None:
    while request := channel.recv(REQUEST.size):
        try:
            made = _socket.socket(*REQUEST.unpack(request))
        except OSError as error:
            channel.send(bytes([error.errno or 1]))
        else:
            channel.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", made.fileno()))])
            made.close()


def start(command: list[str], environment: dict[str, str], control: int, channel: int) -> None:
    """Become the command. This returns only if it cannot start."""
    os.set_inheritable(control, False)
    try:
        _enter_namespaces()
        _start_socket_maker(channel, control)
        os.write(control, b"\0")
        with open(control, "rb", closefd=False) as orders:
            covers = marshal.load(orders)
        for path, cover, is_required in covers:
            try:
                _cover(path, cover)
            except OSError as error:
                if is_required:
                    raise OSError(f"{path} cannot be redirected: {error}") from None
        try:
            os.execvpe(command[0], command, environment)
        except OSError as error:
            raise OSError(error.errno, error.strerror, command[0]) from None
    except (OSError, EOFError, ValueError) as error:
        os.write(control, str(error).encode(errors="replace"))


def _try_out(folder: str) -> None:
    try:
        _enter_namespaces()
        _socket.socket(_socket.AF_INET, _socket.SOCK_RAW, _socket.IPPROTO_TCP).close()
        os.mknod(f"{folder}/file")
        os.symlink("elsewhere", f"{folder}/link")
        _cover(f"{folder}/file", f"{folder}/link")
        os.readlink(f"{folder}/file")
    except OSError as error:
        sys.exit(error.strerror)


if __name__ == "__main__":
    _try_out(sys.argv[1])
