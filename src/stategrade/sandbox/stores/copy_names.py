"""Name the copies that a user's backend makes, and remember them so that a killed run's can be dropped later."""

import fcntl
import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stategrade.core.errors import InfrastructureError
from stategrade.core.io.text import digest

logger = logging.getLogger(__name__)


def make_copy_name() -> str:
    """Return a name that no other copy has, and that is valid for a database, a file or a prefix of keys."""
    return f"stategrade_{secrets.token_hex(8)}"


class CopyNames:
    """This keeps a temporary file for each copy of one backend. The file is locked while its copy is in use."""

    def __init__(self, backend: Path) -> None:
        self._suffix = f".{digest([str(backend.resolve()), os.getuid()])[:12]}"

    @contextmanager
    def claim(self, drop: Callable[[str], object]) -> Iterator[str]:
        """Yield a new name, and drop its copy afterwards."""
        file = Path(tempfile.gettempdir(), make_copy_name() + self._suffix)
        with file.open("x") as claim:
            fcntl.flock(claim, fcntl.LOCK_EX)
            try:
                yield file.stem
            finally:
                _drop(file, drop)

    def drop_leftovers(self, drop: Callable[[str], object]) -> None:
        for file in Path(tempfile.gettempdir()).glob(f"stategrade_*{self._suffix}"):
            with suppress(OSError), file.open() as claim:  # it is in use, or has just been removed
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(claim.fileno()).st_uid == os.getuid() and file.exists():
                    _drop(file, drop)


def _drop(file: Path, drop: Callable[[str], object]) -> None:
    try:
        drop(file.stem)
    except InfrastructureError as error:
        logger.warning("the copy %s may be left until the next run: %s", file.stem, error)
    else:
        file.unlink(missing_ok=True)
