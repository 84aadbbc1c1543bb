"""Says which clocks an attempt reads, for the run's record."""

from collections.abc import Sequence
from datetime import datetime

from stategrade.sandbox.server_config import ServerConfig
from stategrade.sandbox.snapshots import SnapshotStore
from stategrade.sandbox.sqlite_memory import SqliteStore
from stategrade.sandbox.stores import Store


def clock_conditions(
    now: datetime, store: Store, servers: Sequence[ServerConfig], hands_database: bool
) -> dict[str, str]:
    """Return the suite's time, and where there is more than one clock, the words that reports show in its place.

    Call it once each server has been started, since only then is it known whose clock could be set.
    """
    conditions = {"clock": now.isoformat()}
    real = [*_real_in_servers(servers), *["the agent"] * hands_database]
    if not isinstance(store, SqliteStore):
        real.append("the backend" if isinstance(store, SnapshotStore) else "PostgreSQL")
    if not (servers or real):
        return conditions
    parts = []
    if held := [server for server in servers if server.clock_reach.is_set]:
        parts.append(f"{now.isoformat()} in {_named(held, servers)}")
    elif not (servers or hands_database):
        parts.append(f"{now.isoformat()} in db.now")
    if real:
        parts.append(f"real in {' and '.join(real)}")
    return conditions | {"clocks": ", but ".join(parts)}


def _real_in_servers(servers: Sequence[ServerConfig]) -> list[str]:
    real = []
    for is_told in (False, True):
        if unset := [s for s in servers if not s.clock_reach.is_set and s.mentions("{now}") == is_told]:
            real.append(_named(unset, servers) + " (except where {now} is used)" * is_told)
    for server in servers:
        if server.clock_reach.is_set and server.clock_reach.real_in:
            real.append(f"{', '.join(server.clock_reach.real_in)} under {_named([server], servers)}")
    return real


def _named(some: Sequence[ServerConfig], servers: Sequence[ServerConfig]) -> str:
    names = "" if len(some) == len(servers) else f" {', '.join(server.name for server in some)}"
    return f"the server{'s' * (len(some) > 1)}{names}"
