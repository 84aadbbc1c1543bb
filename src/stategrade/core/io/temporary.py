"""Create temporary folders and lock files.

Each is locked while it is in use. One that is not locked was left by a killed command, and can safely be removed.
"""

import fcntl
import hashlib
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_TEMPORARY_NAME = re.compile(r"\.?stategrade-[0-9a-f]{16}\.(tmp|lock)")
_LOCK_IN_FOLDER = ".in-use"


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Create a private folder and remove it after the block. It is hidden in `parent`, if that is given."""
    location = parent or Path(tempfile.gettempdir())
    prefix = ".stategrade" if parent else "stategrade"
    with ExitStack() as stack:
        while True:
            folder = location.absolute() / f"{prefix}-{secrets.token_hex(8)}.tmp"
            folder.mkdir(0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(BlockingIOError, FileNotFoundError):  # another command is removing it as a leftover
                stack.enter_context(_lock_file(folder / _LOCK_IN_FOLDER))
                break
        yield folder


@contextmanager
def lock_for_writing(file: Path) -> Iterator[None]:
    """Lock a file against writes by other stategrade commands. Raise BlockingIOError if one holds the lock."""
    target = Path(os.path.realpath(file))
    clear_leftovers(target.parent)
    name_digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    with _lock_file(target.with_name(f".stategrade-{name_digest}.lock")):
        yield


def clear_leftovers(parent: Path | None = None) -> None:
    """Remove what this user's killed commands left in a folder, by default the system's temporary folder."""
    leftovers = []
    with suppress(OSError):
        parent = parent or Path(tempfile.gettempdir())
        leftovers = [parent / name for name in os.listdir(parent) if _TEMPORARY_NAME.fullmatch(name)]
    for path in leftovers:
        with suppress(OSError):  # it is in use, or has just gone
            if path.is_symlink() or path.stat().st_uid != os.geteuid():
                continue
            with _lock_file(path / _LOCK_IN_FOLDER if path.is_dir() else path):
                shutil.rmtree(path, ignore_errors=True)


def is_temporary_name(name: str) -> bool:
    """Return whether a file name is that of one of stategrade's temporary folders or lock files."""
    return bool(_TEMPORARY_NAME.fullmatch(name))


@contextmanager
def _lock_file(file: Path) -> Iterator[None]:
    """Create and lock a file, and remove it afterwards. The system releases the lock however this process ends."""
    while True:
        with open(os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_same_file(lock.fileno(), file):
                continue  # its last holder removed it after we had opened it
            try:
                yield
            finally:
                if _is_same_file(lock.fileno(), file):
                    with suppress(OSError):
                        file.unlink()
            return


def _is_same_file(descriptor: int, file: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(file.stat(), os.fstat(descriptor))
    return False
