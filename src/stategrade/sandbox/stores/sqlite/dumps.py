"""Recognize a dump of another database, which SQLite cannot run as a script."""

import gzip
import re
import shlex
import zlib
from pathlib import Path

from stategrade.core.io.text import SQLITE_HEADER

_HEAD_SIZE = 2**16  # bytes
_POSTGRES_DUMP = re.compile(
    rb"^(-- PostgreSQL database (cluster )?dump|SET (statement_timeout|client_encoding|search_path)\b"
    rb"|SELECT pg_catalog\.|COPY .* FROM stdin;|\\(connect|restrict) )",
    re.MULTILINE,
)
_MYSQL_DUMP = re.compile(rb"^(-- (MySQL|MariaDB|phpMyAdmin SQL) [dD]ump|/\*M?!\d{5})|\)\s*ENGINE\s*=", re.MULTILINE)


def advise_on_dump(path: Path) -> str | None:
    """Return advice if the file or folder is a dump of PostgreSQL or MySQL, which `database` cannot use."""
    head, is_compressed = _read_head(path / "toc.dat" if path.is_dir() else path)
    name = shlex.quote(str(path))
    if head.startswith(SQLITE_HEADER):
        return None
    if head.startswith((b"PGDMP", b"toc.dat\0")):
        load = f"gunzip -c {name} | pg_restore -d NAME" if is_compressed else f"pg_restore -d NAME {name}"
    elif _POSTGRES_DUMP.search(head):
        load = f"gunzip -c {name} | psql -d NAME" if is_compressed else f"psql -d NAME -f {name}"
    elif _MYSQL_DUMP.search(head):
        return (
            f"{path}: this is a dump of MySQL, and a script has to be for SQLite. Load it into a database with "
            f"`mysql NAME < {name}`, and name that as mysql://USER@HOST/NAME"
        )
    else:
        return None
    return (
        f"{path}: this is a dump of PostgreSQL, and a script has to be for SQLite. Load it into a server with "
        f"`createdb NAME && {load}`, and give postgresql://localhost/NAME as the database"
    )


def _read_head(path: Path) -> tuple[bytes, bool]:
    """Return the first bytes of a file, decompressed if it is gzip, and whether it was compressed."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_SIZE)
        if not head.startswith(b"\x1f\x8b"):
            return head, False
        with gzip.open(path) as unpacked:
            return unpacked.read(_HEAD_SIZE), True
    except (OSError, EOFError, zlib.error):
        return b"", False
