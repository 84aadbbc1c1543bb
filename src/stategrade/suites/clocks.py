"""Says which clocks an attempt reads, for the run's record."""

from collections.abc import Sequence
from datetime import datetime

from stategrade.sandbox.server_config import ServerConfig
from stategrade.sandbox.stores import Store


def clock_conditions(
    now: datetime, store: Store, servers: Sequence[ServerConfig], hands_database: bool
) -> dict[str, str]:
    return {"clock": now.isoformat()}
