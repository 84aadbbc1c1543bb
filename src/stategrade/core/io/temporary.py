"""Temporary folders and lock files. Each is locked while it is in use, so the next command can clear a killed one's."""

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

_OURS = re.compile(r"\.?stategrade-[0-9a-f]{16}\.(tmp|lock)")
_LOCK_IN_FOLDER = ".in-use"


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """Make a private folder that goes with the block: a hidden one in `parent`, or else one in the system's place."""
    place = parent or Path(tempfile.gettempdir())
    with ExitStack() as stack:
        while True:
            folder = place.absolute() / f"{'.' * bool(parent)}stategrade-{secrets.token_hex(8)}.tmp"
            folder.mkdir(0o700)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with suppress(BlockingIOError, FileNotFoundError):  # another command took it for a leftover
                stack.enter_context(_locked(folder / _LOCK_IN_FOLDER))
                break
        yield folder


@contextmanager
def only_writer(file: Path) -> Iterator[None]:
    """Keep other commands from writing to a file. Raises BlockingIOError if one is doing so."""
    target = Path(os.path.realpath(file))
    clear_leftovers(target.parent)
    with _locked(target.with_name(f".stategrade-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.lock")):
        yield


def clear_leftovers(parent: Path | None = None) -> None:
    """Remove what this user's killed commands left in a folder, by default the system's temporary one."""
    names = []
    with suppress(OSError):
        parent = parent or Path(tempfile.gettempdir())
        names = [parent / name for name in os.listdir(parent) if _OURS.fullmatch(name)]
    for path in names:
        with suppress(OSError):  # it is in use, or has just gone
            if path.is_symlink() or path.stat().st_uid != os.geteuid():
                continue
            with _locked(path / _LOCK_IN_FOLDER if path.is_dir() else path):
                shutil.rmtree(path, ignore_errors=True)


def is_ours(name: str) -> bool:
    """Tell whether a name is that of one of our temporary folders or lock files."""
    return bool(_OURS.fullmatch(name))


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    """Make and lock a file, and remove it afterwards. The system releases the lock however this process ends."""
    while True:
        with open(os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666), "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_named(lock.fileno(), file):
                continue  # its last holder removed it after we had opened it
            try:
                yield
            finally:
                if _is_named(lock.fileno(), file):
                    with suppress(OSError):
                        file.unlink()
            return


def _is_named(descriptor: int, file: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(file.stat(), os.fstat(descriptor))
    return False
