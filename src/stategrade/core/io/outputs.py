"""Write output files safely. An output replaces only an earlier output of its kind, and does so atomically."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.temporary import clear_leftovers, temporary_folder

_HEAD_SIZE = 2**20  # bytes; most kinds of output are recognised by this much
_MAX_SYMLINKS = 40


@dataclass(frozen=True)
class OutputKind:
    """A type of output file, with a test for whether an existing file is of that type."""

    name: str  # as in "an HTML page of stategrade's"
    recognises: Callable[[Path], bool]  # checks the content, and must accept the output of any release


def check_output(path: Path, kind: OutputKind) -> None:
    """Raise `BadInput` unless an output can be written to `path`. Call this before the work that produces it."""
    with report_write_errors(path):
        if (descriptor := find_descriptor(path)) is not None:
            os.fstat(descriptor)
        elif not is_stream(path):
            target = _require_replaceable(path, kind)
            if not _is_empty(target):
                with temporary_folder(next(folder for folder in target.parents if folder.exists())):
                    pass  # creating it proves that the folder is writable


def write_output(path: Path, kind: OutputKind, content: str | Iterable[bytes]) -> None:
    """Write an output, creating its folders. A symbolic link is kept, and its target is replaced."""
    parts = [content.encode(errors="backslashreplace")] if isinstance(content, str) else content
    with report_write_errors(path):
        if is_stream(path):
            sys.stdout.flush()
            descriptor = find_descriptor(path)  # opening its path would empty a file that the shell appends to
            with path.open("wb") if descriptor is None else open(descriptor, "wb", closefd=False) as stream:
                stream.writelines(parts)
        elif _is_empty(target := _require_replaceable(path, kind)):
            _fill_empty_file(target, b"".join(parts))
        else:
            with draft_output(path, kind) as draft, draft.open("wb") as file:
                file.writelines(parts)


@contextmanager
def draft_output(path: Path, kind: OutputKind) -> Iterator[Path]:
    """Yield a temporary path to write an output to. The file replaces `path` if the block ends without an error."""
    with report_write_errors(path), draft_beside(_require_replaceable(path, kind)) as draft:
        yield draft
        publish_draft(draft, path, kind)


@contextmanager
def draft_beside(target: Path) -> Iterator[Path]:
    """Yield an unused path with the target's name, on the same disk. Remove whatever is left there afterwards."""
    target = Path(os.path.realpath(target))
    with remove_new_empty_folders(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        clear_leftovers(target.parent)
        with temporary_folder(target.parent) as folder:
            yield folder / target.name


def publish_draft(draft: Path, path: Path, kind: OutputKind) -> None:
    """Rename a finished draft to `path`, keeping the permissions of the file that it replaces. May raise OSError."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())  # some file systems report a full disk only now
    if (target := _require_replaceable(path, kind)).exists():
        earlier = target.stat()
        with suppress(OSError):
            os.chown(draft, earlier.st_uid if os.geteuid() == 0 else -1, earlier.st_gid)
        with suppress(OSError):  # some file systems have no permissions
            shutil.copymode(target, draft)
    draft.replace(target)


def publish_new(draft: Path, path: Path) -> None:
    """Give a finished file or folder the name `path`. Raise FileExistsError if that name is taken."""
    try:
        os.link(draft, path)  # unlike a rename, this never replaces
    except OSError:  # a folder cannot be hard-linked, and some file systems have no hard links
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        draft.rename(path)


@contextmanager
def remove_new_empty_folders(file: Path) -> Iterator[None]:
    """Remove the parent folders of `file` that the block creates, if they are empty when it ends."""
    absent = [folder for folder in file.parents if not os.path.lexists(folder)]
    try:
        yield
    finally:
        for folder in absent:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError in the block into a `BadInput` which says that `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise BadInput(f"{path}: cannot be written: {error.strerror}") from None


def read_head(file: Path) -> bytes:
    """Return the start of a file, with Unix line endings."""
    with file.open("rb") as stream:
        return stream.read(_HEAD_SIZE).replace(b"\r\n", b"\n")


def find_descriptor(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/63 names, or None for other paths."""
    descriptors = os.path.realpath("/dev/fd")
    for _ in range(_MAX_SYMLINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == descriptors:
            return int(path.name)
        if not os.path.islink(path):
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe, a terminal or a device such as /dev/null, where writing replaces nothing."""
    return find_descriptor(path) is not None or path.is_char_device() or path.is_fifo()


def _require_replaceable(path: Path, kind: OutputKind) -> Path:
    """Return the real path. Raise unless the file is absent, empty or an earlier output of this kind."""
    target = Path(os.path.realpath(path))
    try:
        found = target.stat()
    except FileNotFoundError:
        return target
    if not stat.S_ISREG(found.st_mode):
        raise BadInput(f"{path}: cannot be written: it is not an ordinary file")
    if found.st_size and not kind.recognises(target):
        raise BadInput(
            f"{path}: this file is not {kind.name}, so it is not written over; name another file, or delete it first"
        )
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return target


def _is_empty(target: Path) -> bool:
    return target.exists() and not target.stat().st_size


def _fill_empty_file(empty: Path, content: bytes) -> None:
    """Write into an empty file in place. Its creator may hold it open, or have mounted it into a container."""
    try:
        with empty.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        os.truncate(empty, 0)
        raise
