"""Asks PostgreSQL whether it has restarted, and how many more clients it takes."""

from stategrade.core.errors import Fault
from stategrade.sandbox.postgres.source import Connection

# After the crash of one backend the server's own process lives on, but recovery resets the statistics.
_UPTIME = """
select extract(epoch from now() - greatest(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time()))
"""
_FREE_CONNECTIONS = """
select least(
    current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - (select count(*) from pg_stat_activity where datid is not null),
    (select rolconnlimit - (select count(*) from pg_stat_activity where usesysid = pg_roles.oid)
     from pg_roles where rolname = session_user and rolconnlimit > 0 and not rolsuper)
)
"""


def require_no_restart_within(connection: Connection, seconds: float) -> None:
    """Raise `Fault` after a restart, since an application may hide the writes that it lost behind any message."""
    ((uptime,),) = connection.execute(_UPTIME)
    if uptime < seconds:
        raise Fault("sandbox", "PostgreSQL restarted during the attempt")


def free_connections(connection: Connection) -> int:
    ((free,),) = connection.execute(_FREE_CONNECTIONS)
    return int(free)
