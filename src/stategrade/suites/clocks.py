"""Describe which clocks of a suite start at its `now`, and which are real."""

from collections.abc import Sequence
from datetime import datetime

from stategrade.sandbox.stores.base import Store
from stategrade.sandbox.tools.app.config import AppConfig
from stategrade.sandbox.tools.launch import ProcessConfig


def describe_clocks(
    now: datetime, store: Store, servers: Sequence[ProcessConfig], gives_database_access: bool
) -> dict[str, str]:
    """Describe the clocks that an attempt reads, for the run's record.

    `clock` is the suite's time. If there are other clocks, `clocks` is the text that reports show instead. Call this
    after each server has started once, since only then is it known whether its clock can be set.
    """
    conditions = {"clock": now.isoformat()}
    real = list_real_clocks(servers)
    if gives_database_access:
        real.append("the agent")
    if store.real_clock_in:
        real.append(store.real_clock_in)
    if not (servers or real):
        return conditions
    parts = []
    if with_set_clock := [server for server in servers if server.clock_status.is_set]:
        parts.append(f"{now.isoformat()} in {_name_servers(with_set_clock, servers)}")
    elif not (servers or gives_database_access):
        parts.append(f"{now.isoformat()} in db.now")
    if real:
        parts.append(f"real in {' and '.join(real)}")
    return conditions | {"clocks": ", but ".join(parts)}


def list_real_clocks(servers: Sequence[ProcessConfig]) -> list[str]:
    real = []
    for is_given_now in (False, True):
        if unset := [s for s in servers if not s.clock_status.is_set and s.mentions("{now}") == is_given_now]:
            real.append(_name_servers(unset, servers) + (" (except where {now} is used)" if is_given_now else ""))
    for server in servers:
        if server.clock_status.is_set and server.clock_status.real_clock_programs:
            real.append(
                f"{', '.join(server.clock_status.real_clock_programs)} under {_name_servers([server], servers)}"
            )
    return real


def _name_servers(subset: Sequence[ProcessConfig], servers: Sequence[ProcessConfig]) -> str:
    if any(isinstance(server, AppConfig) for server in subset):
        return " and ".join(server.title for server in subset)
    names = "" if len(subset) == len(servers) else f" {', '.join(server.name for server in subset)}"
    return f"the server{'s' if len(subset) > 1 else ''}{names}"
