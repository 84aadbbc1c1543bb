"""Recognizes a dump of another database system, which `database:` cannot take, and says what to do with it."""

import gzip
import re
import shlex
import zlib
from pathlib import Path

from stategrade.core.files import SQLITE_HEADER

_LOOKED_AT = 2**16  # bytes
_POSTGRES = re.compile(
    rb"^(-- PostgreSQL database (cluster )?dump|SET (statement_timeout|client_encoding|search_path)\b"
    rb"|SELECT pg_catalog\.|COPY .* FROM stdin;|\\(connect|restrict) )",
    re.MULTILINE,
)
_MYSQL = re.compile(rb"^(-- (MySQL|MariaDB|phpMyAdmin SQL) [dD]ump|/\*M?!\d{5})|\)\s*ENGINE\s*=", re.MULTILINE)


def dump_advice(path: Path) -> str | None:
    """Return what to do if the file or folder is a dump of PostgreSQL or MySQL."""
    head, is_compressed = _head(path / "toc.dat" if path.is_dir() else path)
    name = shlex.quote(str(path))
    if head.startswith(SQLITE_HEADER):
        return None
    if head.startswith((b"PGDMP", b"toc.dat\0")):
        load = f"gunzip -c {name} | pg_restore -d NAME" if is_compressed else f"pg_restore -d NAME {name}"
    elif _POSTGRES.search(head):
        load = f"gunzip -c {name} | psql -d NAME" if is_compressed else f"psql -d NAME -f {name}"
    elif _MYSQL.search(head):
        return (
            f"{path}: this is a dump of MySQL, and a script has to be for SQLite. Convert it to SQLite or PostgreSQL, "
            "or name a .py file with a reset and a snapshot function for your MySQL server"
        )
    else:
        return None
    return (
        f"{path}: this is a dump of PostgreSQL, and a script has to be for SQLite. Load it into a server with "
        f"`createdb NAME && {load}`, and give postgresql://localhost/NAME as the database"
    )


def _head(path: Path) -> tuple[bytes, bool]:
    try:
        with path.open("rb") as file:
            head = file.read(_LOOKED_AT)
        if not head.startswith(b"\x1f\x8b"):
            return head, False
        with gzip.open(path) as unpacked:
            return unpacked.read(_LOOKED_AT), True
    except (OSError, EOFError, zlib.error):
        return b"", False
