"""Find the databases that the `database` or `databases` key names, and open their store."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from stategrade.core.errors import BadInput, blame_plugin
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.limits import MAX_DATABASES
from stategrade.core.protocols import ONLY_DATABASE
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.source.environment import get_original_environment
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.composite import CompositeStore
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest, find_store_kind, is_url
from stategrade.sandbox.stores.validation import add_validation
from stategrade.suites.code.modules import SuiteModules
from stategrade.suites.config import SuiteFormat
from stategrade.suites.paths import find_on_disk
from stategrade.suites.variables import Variables

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)  # it goes into placeholders, variables and tools' parameters


@dataclass(frozen=True)
class LocatedDatabase:
    """This is a value of the `database` key, with the kind of store that takes it."""

    kind: StoreKind
    location: str = field(repr=False)  # a URL, or the path of an existing file
    folder: Path  # the suite's
    types: Mapping[str, str] = field(default_factory=dict)

    def open(self, now: datetime, modules: SuiteModules, *, shared: bool, foreign_keys: bool | None = None) -> Store:
        """Open the store. `shared` means that something other than a Python tool writes to its copies."""
        with blame_plugin(f"the store for {mask_url_password(self.location)}", "opening it"):
            request = StoreRequest(self.location, self.folder, now, shared, foreign_keys, modules.load, self.types)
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


def is_database_name(name: str, others: Iterable[str]) -> bool:
    return bool(_NAME.fullmatch(name)) and name.lower() not in (ONLY_DATABASE, "public", *map(str.lower, others))


def locate_databases(document: YamlDocument, suite: SuiteFormat, variables: Variables) -> dict[str, LocatedDatabase]:
    """Find each database of a suite.yaml, by its name. Raise `BadInput` for any mistake."""
    if suite.database and suite.databases:
        raise document.make_error(("databases",), "give either `database` or `databases`, and not both")
    if not (given := suite.get_databases()):
        raise document.make_error((), "the key 'database' is required")
    if len(given) > MAX_DATABASES:
        raise document.make_error(("databases",), f"a suite may have at most {MAX_DATABASES} databases")
    located: dict[str, LocatedDatabase] = {}
    for name, value in given.items():
        where = ("databases", name) if suite.databases else ("database",)
        if suite.databases and not is_database_name(name, located):
            raise document.make_error(where, "give the database another name, of letters, digits and _, such as `shop`")
        try:
            found = locate_database(value, document.path.parent, variables)
        except ValueError as error:
            raise document.make_error(where, str(error)) from None
        prefix = f"{name}." if suite.databases else ""
        types = {key.removeprefix(prefix): kind for key, kind in suite.types.items() if key.startswith(prefix)}
        located[name] = replace(found, types={key: kind for key, kind in types.items() if "*" not in key})
    return located


def open_databases(
    located: Mapping[str, LocatedDatabase],
    now: datetime,
    modules: SuiteModules,
    *,
    shared: bool,
    foreign_keys: bool | None = None,
) -> Store:
    """Open the one store of a suite's databases."""
    stores = {name: own.open(now, modules, shared=shared, foreign_keys=foreign_keys) for name, own in located.items()}
    if ONLY_DATABASE in stores:
        return stores[ONLY_DATABASE]
    main, usual_url = next(iter(stores)), get_original_environment().get("DATABASE_URL", "")
    for name, store in stores.items():
        source = store.describe_source()
        for other, own in located.items():
            is_source = source and source.names.replace(own.location, None) != own.location
            if other != name and (is_source or (store.code_file and store.code_file == stores[other].code_file)):
                raise BadInput(
                    f"the databases {name} and {other} are both {mask_url_password(own.location)}; remove one"
                )
        if source and source.names.replace(usual_url, None) != usual_url:
            main = name
    return CompositeStore(stores, main, now)


def read_database(database: str, folder: Path = Path(), *, now: datetime | None = None, shared: bool = False) -> Store:
    """Open any value of the `database` key without a suite. Raise `BadInput` if it cannot be used."""
    try:
        located = locate_database(database, folder, Variables())
    except ValueError as error:
        raise BadInput(str(error)) from None
    return located.open(now or datetime.now(UTC), SuiteModules(folder), shared=shared)
