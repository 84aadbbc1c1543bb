"""Find the database that the `database` key names, and open the right store for it."""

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
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.sqlite.file import SqliteFileStore
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.template import load_template
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.paths import find_on_disk
from stategrade.suites.variables import Variables

_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://", re.IGNORECASE)

_HEAD_SIZE = 2**16  # bytes
_POSTGRES_DUMP = re.compile(
    rb"^(-- PostgreSQL database (cluster )?dump|SET (statement_timeout|client_encoding|search_path)\b"
    rb"|SELECT pg_catalog\.|COPY .* FROM stdin;|\\(connect|restrict) )",
    re.MULTILINE,
)
_MYSQL_DUMP = re.compile(rb"^(-- (MySQL|MariaDB|phpMyAdmin SQL) [dD]ump|/\*M?!\d{5})|\)\s*ENGINE\s*=", re.MULTILINE)


def locate_database(database: str, folder: Path, variables: Variables) -> Path | str:
    """Return the path of an existing file, or the URL of a PostgreSQL database. Raise ValueError for anything else."""
    named = variables.expand(database).strip()
    if scheme := _POSTGRES_SCHEME.match(named):
        if importlib.util.find_spec("psycopg") is None:
            raise ValueError("PostgreSQL needs an extra; in stategrade's folder, run: pip install '.[postgres]'")
        return f"postgresql://{named[scheme.end() :]}"
    named = named.removeprefix("sqlite:///")
    if "://" in named or "password=" in named:
        raise ValueError(
            f"{mask_url_password(named)} is not a SQLite file, a .sql script or a postgresql:// URL; "
            "for any other backend, name a .py file with a reset and a snapshot function"
        )
    path = find_on_disk(folder, os.path.expanduser(named))
    if os.path.isdir(path) and (advice := _advise_on_dump(path)):
        raise ValueError(advice)
    if not os.path.isfile(path):
        raise ValueError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}")
    return path


def open_store(
    location: Path | str, now: datetime, modules: SuiteModules, *, shared: bool, foreign_keys: bool | None = None
) -> Store:
    """Open the store for a location. `shared` means that something other than a Python tool writes to its copies."""
    if isinstance(location, str):
        from stategrade.sandbox.stores.postgres.store import PostgresStore

        return PostgresStore(location, now, shared=shared)
    if location.suffix == ".py":
        from stategrade.sandbox.stores.snapshots import SnapshotStore

        return SnapshotStore(location, *modules.load(location), now)
    try:
        template = load_template(location, now, shared=shared, foreign_keys=foreign_keys)
    except BadInput as error:
        raise BadInput(_advise_on_dump(location) or str(error)) from None
    if not template.tables and (advice := _advise_on_dump(location)):  # SQLite reads much of a MySQL dump as comments
        raise BadInput(advice)
    return (SqliteFileStore if shared else SqliteStore)(template)


def read_database(database: str, folder: Path = Path()) -> Store:
    """Open any value of the `database` key without a suite. Raise `BadInput` if it cannot be used."""
    try:
        location = locate_database(database, folder, Variables())
    except ValueError as error:
        raise BadInput(str(error)) from None
    return open_store(location, datetime.now(UTC), SuiteModules(folder), shared=False)


def is_sqlite_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def _advise_on_dump(path: Path) -> str | None:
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
            f"{path}: this is a dump of MySQL, and a script has to be for SQLite. Convert it to SQLite or PostgreSQL, "
            "or name a .py file with a reset and a snapshot function for your MySQL server"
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
