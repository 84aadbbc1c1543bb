"""What `database:` may name, and the store for each kind."""

import importlib.util
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.secrets import without_password
from stategrade.sandbox.sqlite_file import SqliteFileStore
from stategrade.sandbox.sqlite_memory import SqliteStore
from stategrade.sandbox.sqlite_template import load_template
from stategrade.sandbox.stores import Store
from stategrade.suites.dumps import dump_advice
from stategrade.suites.folders import as_on_disk
from stategrade.suites.modules import SuiteModules
from stategrade.suites.variables import Variables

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
        from stategrade.sandbox.postgres.store import PostgresStore

        return PostgresStore(location, now, shared=shared)
    if location.suffix == ".py":
        from stategrade.sandbox.snapshots import SnapshotStore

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
