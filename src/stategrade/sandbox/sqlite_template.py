"""Reads a suite's SQLite database into memory, from a database file or a SQL script."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.files import SQLITE_HEADER, read_text
from stategrade.sandbox.sqlite_clock import hold_clock
from stategrade.sandbox.sqlite_schema import StoredTable, read_tables

_OLDEST_SQLITE = (3, 37)
_WAL_VERSIONS = b"\2\2"  # at byte 18 of the header


@dataclass(frozen=True)
class Template:
    """The database that every attempt starts from. It is only ever read."""

    connection: sqlite3.Connection
    tables: Mapping[str, StoredTable]
    now: datetime
    file_name: str = "database.db"
    uses_wal: bool = False


def connect(now: datetime, path: Path | str = ":memory:", timeout: float = 5) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout, isolation_level=None, check_same_thread=False, uri=isinstance(path, str)
    )
    hold_clock(connection, now)
    return connection


def load_template(path: Path, now: datetime) -> Template:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise BadInput(f"this Python has SQLite {sqlite3.sqlite_version}, and stategrade needs 3.37 or later")
    connection, real = connect(now), path.resolve()
    try:
        with path.open("rb") as file:
            header = file.read(20)
        if not header.startswith(SQLITE_HEADER):
            _run_script(connection, path)
            return Template(connection, read_tables(connection), now, f"{path.stem}.db")
        uses_wal = header.endswith(_WAL_VERSIONS)
        # Even a reader leaves two files beside a WAL database. Where they are absent, nothing has it open.
        mode = "immutable=1" if uses_wal and not Path(f"{real}-wal").exists() else "mode=ro"
        with closing(sqlite3.connect(f"{real.as_uri()}?{mode}", uri=True)) as source:
            source.execute("select count(*) from sqlite_schema").fetchall()  # a backup would wait for a lock for ever
            source.backup(connection)
        return Template(connection, read_tables(connection), now, path.name, uses_wal)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    except sqlite3.Error as error:
        raise BadInput(f"{path}: {error}") from None


def _run_script(connection: sqlite3.Connection, path: Path) -> None:
    for line, statement in _statements(read_text(path)):
        try:
            connection.execute(statement).fetchall()
        except sqlite3.Error as error:
            raise BadInput(f"{path}:{line}: {error}") from None
    connection.commit()


def _statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with the line that it starts on."""
    line, pending = 1, ""
    pieces = script.split(";")
    for position, piece in enumerate(pieces, 1):
        pending += piece + ";"
        if position == len(pieces) or sqlite3.complete_statement(pending):
            lines = pending.split("\n")
            skipped = next(
                (n for n, text in enumerate(lines) if text.strip() and not text.lstrip().startswith("--")), 0
            )
            yield line + skipped, pending
            line, pending = line + len(lines) - 1, ""
