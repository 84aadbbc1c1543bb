"""Register SQLite files and SQL scripts as a kind of store."""

from stategrade.core.errors import BadInput
from stategrade.core.secrets import mask_url_password
from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest
from stategrade.sandbox.stores.sqlite.dumps import advise_on_dump
from stategrade.sandbox.stores.sqlite.file import SqliteFileStore
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.template import load_template


def _open(request: StoreRequest) -> Store:
    path = request.path
    try:
        template = load_template(path, request.now, shared=request.shared, foreign_keys=request.foreign_keys)
    except BadInput as error:
        raise BadInput(advise_on_dump(path) or str(error)) from None
    if not template.tables and (advice := advise_on_dump(path)):  # SQLite reads much of a MySQL dump as comments
        raise BadInput(advice)
    return (SqliteFileStore if request.shared else SqliteStore)(template, request.folder)


def _strip_scheme(value: str) -> str:
    name = value.removeprefix("sqlite:///")
    if "://" in name or "password=" in name:
        raise ValueError(f"{mask_url_password(value)} does not name a file; write sqlite:///FILE, or only FILE")
    return name


KIND = StoreKind(_open, normalize=_strip_scheme, advise_on_folder=advise_on_dump)
