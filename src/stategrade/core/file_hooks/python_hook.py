"""Log the files that Python code uses, as lines of `[action, path, stamp]`. `node_hook.cjs` writes the same format.

This is also a start-up hook for users' interpreters, so it suits Python 3.8 and imports nothing of stategrade.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident

TYPE_CHECKING = False  # `typing` would slow down the start of every attempt
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Listener = Callable[[str, str], None]

LOG_VARIABLE = "_STATEGRADE_FILE_LOG"
LIBRARY_FOLDERS = ("site-packages", "dist-packages")
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INTERPRETER = tuple(os.path.join(sys.base_prefix, folder, "") for folder in ("bin", "lib", "share"))
_WRITING = os.O_WRONLY | os.O_RDWR
_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}

_listeners: list[Listener] = []
_busy: set[int] = set()  # the threads that are inside a listener
_is_installed = False


def append(log: str, action: str, path: str) -> None:
    """Append one use of a file to the log. If that fails, delete the log."""
    line = f'["{action}","{path.translate(_ESCAPES)}","{read_stamp(path) if action in ("read", "database") else ""}"]\n'
    try:
        file = os.open(log, os.O_WRONLY | os.O_APPEND)
        try:
            data = os.fsencode(line)
            is_written = os.write(file, data) == len(data)
        finally:
            os.close(file)
    except OSError:
        is_written = False
    if not is_written:  # deleting works even on a full disk, and tells the reader that lines are missing
        try:  # noqa: SIM105
            os.unlink(log)
        except OSError:
            pass


def read_stamp(path: str) -> str:
    """Return a file's modification time and size, which identify its version, or "" if it does not exist."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_mtime_ns}:{status.st_size}"


def classify_use(action: str, path: str) -> tuple[str, str] | None:
    """Return the action and path to log for a use of a file, or None if the use does not matter.

    An installed package counts as one item. The files of stategrade and of the standard library do not count.
    """
    if action in ("started", "set"):
        return action, path
    path = os.path.abspath(path)
    if path.startswith(_PACKAGE):
        return None
    parts = path.split(os.sep)
    for depth, part in enumerate(parts[:-1]):
        if part in LIBRARY_FOLDERS:
            is_code = action == "read" and path.endswith((".py", ".pyc", ".so", ".pyd"))
            return ("package", _find_source(os.sep.join(parts[: depth + 2]), path)) if is_code else None
    if path.startswith(_STANDARD_LIBRARY) or (action != "read" and "__pycache__" in parts):
        return None
    return None if action == "missing" and path.startswith(_INTERPRETER) else (action, _find_source(path, path))


def _find_source(top: str, path: str) -> str:
    """Return `top`, or the module's source file if `top` is in `__pycache__`."""
    if "__pycache__" not in top.split(os.sep)[-2:]:
        return top
    folder, name = os.path.split(path)
    return os.path.join(os.path.dirname(folder), name.partition(".")[0] + ".py")


def listen(listener: Listener) -> None:
    """Call `listener` for each use of a file. Audit hooks cannot be removed, so they stay installed for good."""
    global _is_installed
    _listeners.append(listener)
    if _is_installed:
        return
    _is_installed = True
    import pathlib

    # Looking for a file or a module that does not exist raises no audit event.
    for owner, name in ((os.path, "exists"), (os.path, "isfile"), (pathlib.Path, "exists"), (pathlib.Path, "is_file")):
        setattr(owner, name, _wrap_to_report_missing(getattr(owner, name)))
    sys.meta_path.append(_MissingModules)
    sys.addaudithook(_audit)


class listening:
    """This context manager calls a listener for each use of a file during the `with` block."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __enter__(self) -> None:
        listen(self._listener)

    def __exit__(self, *_: object) -> None:
        _listeners.remove(self._listener)


def _wrap_to_report_missing(original: Any) -> Any:
    """Wrap a function such as `os.path.exists` so that it reports whether each path exists."""

    def check(path: Any, *arguments: Any, **options: Any) -> Any:
        found = original(path, *arguments, **options)
        if _listeners and isinstance(path, (str, os.PathLike)):
            _notify_listeners("found" if found else "missing", os.fsdecode(path))
        return found

    check.__module__, check.__name__, check.__qualname__ = "os.path", original.__name__, original.__name__  # for pickle
    return check


class _MissingModules:
    """This import finder comes last, and reports where a module that was not found could have been."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> None:
        for folder in path or sys.path[:1]:
            _notify_listeners("missing", os.path.join(folder, name.rpartition(".")[2] + ".py"))


def start() -> None:
    """Log this process's files to the log that the environment names. `sitecustomize` calls this."""
    if LOG_VARIABLE not in os.environ:
        return
    log = os.environ[LOG_VARIABLE]
    logged = set()

    def listener(action: str, path: str) -> None:
        if action == "started" and path.startswith("fork\0"):
            return  # the child keeps this hook
        use = classify_use(action, path)
        if use is None or action == "set":
            return
        version = (*use, read_stamp(use[1]) if use[0] == "read" else "")
        if version not in logged:
            logged.add(version)
            append(log, *use)

    append(log, "watching", "")
    for folder in list_library_folders():
        append(log, "site", folder)
    listen(listener)


def list_library_folders() -> list[str]:
    return [folder for folder in sys.path if os.path.basename(folder) in LIBRARY_FOLDERS]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _listeners and event in _EVENTS:
        for action, path in _find_uses(event, arguments):
            if isinstance(path, (str, bytes, os.PathLike)):
                _notify_listeners(action, os.fsdecode(path))


def _notify_listeners(action: str, path: str) -> None:
    if (thread := get_ident()) not in _busy:
        _busy.add(thread)
        try:
            for listener in tuple(_listeners):
                listener(action, path)
        except (OSError, ValueError):  # an invalid path, or a deleted working directory
            pass
        finally:
            _busy.discard(thread)


# The audit events that start a program, each with the position of the command among its arguments.
_START_EVENTS = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.spawn": 2, "os.system": 0}
_EVENTS = {
    "open",
    "import",
    "os.rename",
    "os.listdir",
    "os.scandir",
    "sqlite3.connect",
    "os.putenv",
    "os.fork",
    *_START_EVENTS,
}


def _find_uses(event: str, arguments: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yield the action and the path of each use of a file that an audit event shows."""
    caller = sys._getframe(1).f_back
    module = caller.f_globals.get("__name__", "") if caller else ""
    if event == "open":
        if module != "tokenize":  # which reads source lines for a traceback
            yield "wrote" if arguments[2] & _WRITING else "read", arguments[0]
            if arguments[2] & os.O_RDWR and not arguments[2] & (os.O_TRUNC | os.O_EXCL):
                yield "read", arguments[0]
    elif event == "import":
        yield "read", arguments[1]  # only an extension module has a file here
    elif event == "os.rename":
        yield "wrote", arguments[1]
    elif event in ("os.listdir", "os.scandir"):
        if "importlib" not in module:
            yield "listed", arguments[0] or "."
    elif event == "sqlite3.connect":
        yield "database", str(arguments[0]).partition("?")[0].replace("file:", "", 1)
    elif event == "os.putenv":
        yield "set", b"=".join(map(os.fsencode, arguments))
    elif event == "os.fork":
        yield "started", "fork\0"
    else:
        words = arguments[_START_EVENTS[event]]
        words = words if isinstance(words, (list, tuple)) else [words]
        environment = arguments[-1] if event != "os.system" else None
        if environment is not None and "startup" not in str(environment.get("PYTHONPATH")):
            words = ["env", "-i", *words]  # this tells the reader that the program runs without the hooks
        yield "started", "\0".join(os.fsdecode(word) for word in words if isinstance(word, (str, bytes, os.PathLike)))
