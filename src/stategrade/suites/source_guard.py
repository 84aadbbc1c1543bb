"""Set up the guards on a suite's source databases."""

import os
from collections.abc import Sequence
from pathlib import Path

from stategrade.core.io.config_files import find_command_folders
from stategrade.sandbox.containment.enclosure import Containment
from stategrade.sandbox.source.guard import SourceGuard, SourceGuards
from stategrade.sandbox.source.names import SourceNames
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.tools.launch import ProcessConfig
from stategrade.suites.code.isolation import SuiteCode


def build_source_guard(
    store: Store,
    folder: Path,
    allowed: Sequence[str],
    servers: Sequence[ProcessConfig] = (),
    containment: Containment | None = None,
) -> SourceGuards:
    """Return the guards that keep a run from writing to the source databases. The `allowed` files may name those."""
    folder = folder.resolve()

    def list_contained_folders(names: SourceNames) -> list[Path]:
        is_exempt = containment and containment.is_declared and containment.redirects(names)
        return _list_server_folders(servers) if is_exempt else []

    files = [(folder / os.path.expanduser(file)).resolve() for file in allowed]
    sources = {name: source for name, own in store.by_name.items() if (source := own.describe_source())}
    return SourceGuards(
        {name: SourceGuard(own, folder, files, list_contained_folders) for name, own in sources.items()}
    )


def list_code_folders(servers: Sequence[ProcessConfig], code: SuiteCode) -> list[Path]:
    """Return the servers' folders, and those of the Python files if they can reach a database on their own."""
    return [*_list_server_folders(servers), *([] if code.is_self_contained else code.folders)]


def _list_server_folders(servers: Sequence[ProcessConfig]) -> list[Path]:
    of_servers = (find_command_folders([*server.command, *server.env.values()], server.folder) for server in servers)
    return [folder for folders in of_servers for folder in folders]
