"""Reads a suite's SQLite database into memory, from a database file or a SQL script."""

import re
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from stategrade.core.errors import BadInput, unknown
from stategrade.core.files import SQLITE_HEADER, read_text
from stategrade.core.limits import LARGEST_DATA
from stategrade.sandbox.sqlite_clock import hold_clock
from stategrade.sandbox.sqlite_schema import StoredTable, read_tables

_OLDEST_SQLITE = (3, 37)
_WAL_VERSIONS = b"\2\2"  # at byte 18 of the header
_COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_COMMENTS = re.compile(rf"(?:\s++|{_COMMENT})*+", re.DOTALL)
_QUOTED = r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?"""
_UP_TO_A_SEMICOLON = re.compile(rf"""(?:[^;'"`\[/-]++|{_QUOTED}|{_COMMENT}|[/-])*+;?""", re.DOTALL)
_NO_BREAK_SPACE = re.compile(rf"{_QUOTED}|{_COMMENT}|(\xa0)", re.DOTALL)
_DANGLING = """
    select child.sql, link."table", link."to" from sqlite_schema child, pragma_foreign_key_list(child.name) link
    where child.type = 'table' and not exists (
        select 1 from pragma_table_xinfo(link."table") where link."to" is null or name = link."to" collate nocase
    )
"""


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
    script = read_text(path, LARGEST_DATA)
    for line, statement in _statements(script):
        if "\xa0" in statement:
            _refuse_no_break_space(statement, path, line)
        try:
            connection.execute(statement).fetchall()
        except sqlite3.Error as error:
            raise BadInput(f"{path}:{line}: {error}") from None
    connection.commit()
    _refuse_dangling_references(connection, script, path)


def _refuse_dangling_references(connection: sqlite3.Connection, script: str, path: Path) -> None:
    """SQLite notices one only when a row is written, and grading would not link the rows."""
    if not (dangling := connection.execute(_DANGLING).fetchone()):
        return
    definition, table, column = dangling
    named = [name for (name,) in connection.execute("select name from pragma_table_info(?)", [table])]
    tables = (name for (name,) in connection.execute("select name from sqlite_schema where type = 'table'"))
    cause = unknown(f"column of {table}", column, named) if named else unknown("table", table, tables)
    # SQLite keeps a definition as it was written, from the table's name on.
    start = max(script.find(definition.removeprefix("CREATE TABLE ")), 0)
    reference = re.compile(rf"references\W+{re.escape(table)}\b", re.IGNORECASE).search(script, start)
    line = script.count("\n", 0, reference.start() if reference else start) + 1
    raise BadInput(f"{path}:{line}: a foreign key refers to the {cause}")


def _refuse_no_break_space(statement: str, path: Path, line: int) -> None:
    """SQLite takes one for a letter, so that a column's type and constraints would become part of its name."""
    for token in _NO_BREAK_SPACE.finditer(statement):
        if token[1]:
            line += statement.count("\n", 0, token.start())
            raise BadInput(f"{path}:{line}: this line has a no-break space (U+00A0); type an ordinary one")


def _statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with the line that it starts on. Each piece of the script is looked at once."""
    line, start, opening = 1, 0, ""
    for piece in _UP_TO_A_SEMICOLON.finditer(script):
        # Only a trigger has several pieces, and whether it is over depends on the last alone.
        if piece.end() < len(script) and not sqlite3.complete_statement(opening + piece[0]):
            opening = "create trigger t;"
            continue
        first = comments.end() if (comments := _COMMENTS.match(script, start)) else start
        yield line + script.count("\n", start, first), script[first : piece.end()]
        line, start, opening = line + script.count("\n", start, piece.end()), piece.end(), ""
