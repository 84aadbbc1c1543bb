"""Restore a SQLite file that another process has open. The backup API takes the locks and resets its caches."""

import sqlite3
from contextlib import closing
from pathlib import Path

from stategrade.sandbox.stores.restoring import OPEN_TRANSACTION, CannotRestore

_LOCK_WAIT = 0.2  # seconds


def copy_in_place(source: Path, target: Path) -> None:
    """Give `target` the content of `source`. Raises `CannotRestore`."""

    def give_up_if_locked(status: int, remaining: int, total: int) -> None:
        if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):  # Python would try again for ever
            raise CannotRestore(OPEN_TRANSACTION)

    try:
        with closing(sqlite3.connect(source, _LOCK_WAIT)) as read, closing(sqlite3.connect(target, _LOCK_WAIT)) as out:
            out.execute("pragma synchronous = off")
            read.backup(out, progress=give_up_if_locked)
            # With a write-ahead log, a reader keeps its old snapshot without blocking the backup. It does block this.
            if out.execute("pragma wal_checkpoint(truncate)").fetchall()[0][0]:
                raise CannotRestore(OPEN_TRANSACTION)
    except sqlite3.Error as error:
        is_locked = error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY
        raise CannotRestore(OPEN_TRANSACTION if is_locked else f"its database could not be restored: {error}") from None
