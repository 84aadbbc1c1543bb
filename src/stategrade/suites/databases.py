"""What `database:` may name, and the store for each kind."""

import gzip
import importlib.util
import os
import re
import shlex
import zlib
from datetime import UTC, datetime
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.text import SQLITE_HEADER
from stategrade.core.secrets import without_password
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.sqlite.file import SqliteFileStore
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.template import load_template
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.references import Variables, as_on_disk

# MERGED: Recognizes a dump of another database system, which `database:` cannot take, and says what to do with it.
_LOOKED_AT = 2**16  # bytes
_POSTGRES_DUMPS = re.compile(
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
    elif _POSTGRES_DUMPS.search(head):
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


_POSTGRES = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)


def locate(database: str, folder: Path, variables: Variables) -> Path | str:
    """A file that exists, or the URL of a PostgreSQL database. Raises ValueError."""
    named = variables.expanded(database).strip()
    if scheme := _POSTGRES.match(named):
        if importlib.util.find_spec("psycopg") is None:
            raise ValueError("PostgreSQL needs an extra; in stategrade's folder, run: pip install '.[postgres]'")
        return f"postgresql://{named[scheme.end() :]}"
    named = named.removeprefix("sqlite:///")
    if "://" in named or "password=" in named:
        raise ValueError(
            f"{without_password(named)} is not a SQLite file, a .sql script or a postgresql:// URL; "
            "for any other backend, name a .py file with a reset and a snapshot function"
        )
    path = as_on_disk(folder, os.path.expanduser(named))
    if os.path.isdir(path) and (advice := dump_advice(path)):
        raise ValueError(advice)
    if not os.path.isfile(path):
        raise ValueError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}")
    return path


def open_store(
    location: Path | str, now: datetime, modules: SuiteModules, *, shared: bool, foreign_keys: bool | None = None
) -> Store:
    """`shared` says that something other than a Python tool writes to the copies."""
    if isinstance(location, str):
        from stategrade.sandbox.stores.postgres.store import PostgresStore

        return PostgresStore(location, now, shared=shared)
    if location.suffix == ".py":
        from stategrade.sandbox.stores.snapshots import SnapshotStore

        return SnapshotStore(location, *modules.load(location), now)
    try:
        template = load_template(location, now, shared=shared, foreign_keys=foreign_keys)
    except BadInput as error:
        raise BadInput(dump_advice(location) or str(error)) from None
    if not template.tables and (advice := dump_advice(location)):  # SQLite reads much of MySQL's as comments
        raise BadInput(advice)
    return (SqliteFileStore if shared else SqliteStore)(template)


def read_database(database: str, folder: Path = Path()) -> Store:
    """Open whatever `database:` takes, outside any suite. Raises `BadInput`."""
    try:
        location = locate(database, folder, Variables())
    except ValueError as error:
        raise BadInput(str(error)) from None
    return open_store(location, datetime.now(UTC), SuiteModules(folder), shared=False)
