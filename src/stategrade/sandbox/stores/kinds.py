"""Define a kind of store, and find the installed kind that takes a value of the `database` key."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePath
from types import ModuleType

from stategrade.core.registry import Registry
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.stores.base import Store

_SCHEME = re.compile(r"([a-z][a-z\d.-]*)(\+\w+)?://", re.IGNORECASE)  # it may name a driver after a plus sign
_ANY_FILE = ".*"


@dataclass(frozen=True)
class StoreRequest:
    """This is what a store is opened with."""

    location: str = field(repr=False)  # a URL, which may hold a password, or the path of an existing file
    folder: Path  # the suite's, where a relative path in a URL should start
    now: datetime  # the suite's time
    shared: bool  # a server or the agent connects to the copies itself
    foreign_keys: bool | None  # the key of suite.yaml
    load_module: Callable[[Path], tuple[ModuleType, str]]  # imports a file of the suite, and also returns its digest
    # The key of suite.yaml, by table.column. It tells a store without a schema of fields that no row has yet.
    types: Mapping[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        """Return the source's file. Raise ValueError if the source is a URL."""
        if is_url(self.location):
            raise ValueError("a URL has no `path`; read `location`")
        return Path(self.location)


@dataclass(frozen=True)
class StoreKind:
    """This is what an entry point of `stategrade.stores` names.

    The entry point's name says which values the kind takes: a URL scheme such as `mysql`, or a file suffix such as
    `.json`. The name `.*` takes all other files.
    """

    open: Callable[[StoreRequest], Store]  # raises `BadInput`
    # Returns the value as the store wants it: a URL, or the name of a file. Raises ValueError.
    normalize: Callable[[str], str] = lambda value: value
    advise_on_folder: Callable[[Path], str | None] = lambda folder: None  # for a value that names a folder
    password_source: str | None = None  # where the driver finds a password that the URL leaves out


STORES = Registry[StoreKind]("stategrade.stores")


def is_url(value: str) -> bool:
    return bool(_SCHEME.match(value))


def find_store_kind(value: str) -> StoreKind:
    """Import the kind that takes this URL or file name, and no other kind. Raises ValueError."""
    if scheme := _SCHEME.match(value):
        candidates = [scheme[1].lower()]
    elif "://" in value or "password=" in value:  # connection settings, which no message may show as a file's name
        candidates = []
    else:
        candidates = [PurePath(value).suffix, _ANY_FILE]
    installed = STORES.names()
    for name in candidates:
        if name in installed:
            return STORES.load(name)
    taken = ", ".join(f"*{name} files" if name[0] == "." else f"{name}://" for name in installed if name != _ANY_FILE)
    if not taken:
        raise ValueError("no store is installed, not even stategrade's own; install stategrade again")
    raise ValueError(
        f"no installed store takes {mask_url_password(value)}. The installed ones take SQLite files, .sql scripts, "
        f"{taken}. For any other backend, install a store for it, or name a .py file with a reset and a snapshot "
        "function"
    )
