"""Makes the guard for a suite's source."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from stategrade.core.config_files import folders_of
from stategrade.core.files import SQLITE_HEADER
from stategrade.sandbox.server_config import ServerConfig
from stategrade.sandbox.source.file_loss import save_content
from stategrade.sandbox.source.file_watch import watching_file
from stategrade.sandbox.source.guard import GuardedSource, NoGuard, SourceGuard
from stategrade.sandbox.source.names import FileNames
from stategrade.sandbox.sqlite_memory import SqliteStore
from stategrade.sandbox.sqlite_template import list_changed_tables
from stategrade.sandbox.stores import Store
from stategrade.suites.attempt_code import SuiteCode


def guard_for(database: Path | str, store: Store, folder: Path, allowed: Sequence[str]) -> SourceGuard | NoGuard:
    """Return a guard that lets the `allowed` files name the source."""
    folder = folder.resolve()
    if isinstance(database, str):
        from stategrade.sandbox.postgres.store import PostgresStore

        assert isinstance(store, PostgresStore)
        source = store.guarded_source(database)
    elif isinstance(store, SqliteStore) and _is_database_file(database):
        path = database.resolve()
        names = FileNames(path, list(dict.fromkeys([Path.cwd(), folder, database.absolute().parent, path.parent])))
        changes = partial(list_changed_tables, store.template, path)
        save = partial(save_content, store.template.connection, path)
        source = GuardedSource(names, lambda: f" {path}", watching_file, changes, save)
    else:
        return NoGuard()
    return SourceGuard(source, folder, [(folder / os.path.expanduser(file)).resolve() for file in allowed])


def code_folders(servers: Sequence[ServerConfig], code: SuiteCode) -> list[Path]:
    """Return the folders of the servers, and those of the Python files if they can reach a database by themselves."""
    of_servers = (folders_of([*server.command, *server.env.values()], server.folder) for server in servers)
    return [
        *(folder for folders in of_servers for folder in folders),
        *([] if code.is_self_contained else code.folders),
    ]


def _is_database_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
