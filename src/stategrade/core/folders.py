"""The folders that are made on the way to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def leaving_no_empty_folder(file: Path) -> Iterator[None]:
    """Removes those that were not there before, unless something is in them."""
    absent = [folder for folder in file.parents if not os.path.lexists(folder)]
    try:
        yield
    finally:
        for folder in absent:
            with suppress(OSError):
                folder.rmdir()
