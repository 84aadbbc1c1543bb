"""Register PostgreSQL as a kind of store. This module loads without the driver, so that it can ask for the extra."""

from importlib.util import find_spec

from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest


def _open(request: StoreRequest) -> Store:
    from stategrade.sandbox.stores.postgres.store import PostgresStore

    return PostgresStore(request.location, request.now, shared=request.shared)


def _normalize(url: str) -> str:
    if find_spec("psycopg") is None:
        raise ValueError("PostgreSQL needs an extra; in stategrade's folder, run: pip install '.[postgres]'")
    return f"postgresql://{url.partition('://')[2]}"


KIND = StoreKind(_open, normalize=_normalize, password_source="PGPASSWORD or ~/.pgpass")
