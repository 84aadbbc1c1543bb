"""Find the database that the `database` key names, and open its store."""

import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from stategrade.core.errors import BadInput, blame_plugin
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest, find_store_kind, is_url
from stategrade.sandbox.stores.validation import add_validation
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.paths import find_on_disk
from stategrade.suites.variables import Variables


@dataclass(frozen=True)
class LocatedDatabase:
    """This is a value of the `database` key, with the kind of store that takes it."""

    kind: StoreKind
    location: str = field(repr=False)  # a URL, or the path of an existing file
    folder: Path  # the suite's

    def open(self, now: datetime, modules: SuiteModules, *, shared: bool, foreign_keys: bool | None = None) -> Store:
        """Open the store. `shared` means that something other than a Python tool writes to its copies."""
        with blame_plugin(f"the store for {mask_url_password(self.location)}", "opening it"):
            request = StoreRequest(self.location, self.folder, now, shared, foreign_keys, modules.load)
            return add_validation(self.kind.open(request))


def locate_database(database: str, folder: Path, variables: Variables) -> LocatedDatabase:
    """Find the kind of store for a value, and the file if it names one. Raises ValueError."""
    value = variables.expand(database).strip()
    kind = find_store_kind(value)
    value = kind.normalize(value)
    if is_url(value):
        return LocatedDatabase(kind, value, folder)
    path = find_on_disk(folder, os.path.expanduser(value))
    if os.path.isdir(path) and (advice := kind.advise_on_folder(path)):
        raise ValueError(advice)
    if not os.path.isfile(path):
        raise ValueError(f"{path} {'is not a file' if os.path.exists(path) else 'does not exist'}")
    return LocatedDatabase(kind, str(path), folder)


def read_database(database: str, folder: Path = Path(), *, now: datetime | None = None, shared: bool = False) -> Store:
    """Open any value of the `database` key without a suite. Raise `BadInput` if it cannot be used."""
    try:
        located = locate_database(database, folder, Variables())
    except ValueError as error:
        raise BadInput(str(error)) from None
    return located.open(now or datetime.now(UTC), SuiteModules(folder), shared=shared)
