"""Register MySQL and MariaDB as a kind of store. This module loads without the driver, so it can ask for the extra."""

from importlib.util import find_spec

from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest


def _open(request: StoreRequest) -> Store:
    from stategrade.sandbox.stores.mysql.store import MysqlStore

    return MysqlStore(request.location, request.now, shared=request.shared)


def _normalize(url: str) -> str:
    if find_spec("pymysql") is None:
        raise ValueError("MySQL and MariaDB need an extra; in stategrade's folder, run: pip install '.[mysql]'")
    return f"mysql://{url.partition('://')[2]}"


KIND = StoreKind(_open, normalize=_normalize, password_source="MYSQL_PWD or ~/.my.cnf")
