"""Keep a large template in a private file, so that memory does not grow with the database."""

import shutil
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.sandbox.stores.disk import describe_lack_of_room, find_folder_for_large_files

LARGEST_IN_MEMORY = 2**21  # bytes
# For a file that is thrown away. The system caches its pages, so each connection needs few of its own.
FOR_SCRATCH_FILES = "pragma journal_mode = memory; pragma synchronous = off; pragma cache_size = -128;"


def measure_size(connection: sqlite3.Connection) -> int:
    (size,) = connection.execute("select page_count * page_size from pragma_page_count, pragma_page_size").fetchone()
    return int(size)


def take_snapshot(source: sqlite3.Connection, origin: Path, cleanup: ExitStack) -> Path:
    """Copy a database to a file that lasts until `cleanup` closes or this process ends."""
    parent, size = find_folder_for_large_files(), measure_size(source)
    if shutil.disk_usage(parent).free < size:
        raise BadInput(f"{origin}: {describe_lack_of_room(parent, size)}. A run needs at least two copies")
    path = cleanup.enter_context(scratch_folder(parent)) / "template"
    write_file(source, path)
    return path


def write_file(source: sqlite3.Connection, path: Path) -> None:
    """Copy a database to a new file that is not in WAL mode."""
    with closing(sqlite3.connect(path)) as target:
        target.executescript(FOR_SCRATCH_FILES)
        source.backup(target)
    set_wal_mode(path, False)


def set_wal_mode(path: Path, uses_wal: bool) -> None:
    """Set the journal mode in the header of a file that nothing has open."""
    with path.open("r+b") as file:
        if file.read(1):
            file.seek(18)
            file.write(b"\2\2" if uses_wal else b"\1\1")
