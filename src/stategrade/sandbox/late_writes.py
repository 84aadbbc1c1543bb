"""What the sandboxes of one suite share about the writes that land after a reply."""

from dataclasses import dataclass

from stategrade.sandbox.database import Database

# The tighter of the server's limit and the role's. Every role may count the rows of pg_stat_activity.
_SHARE_OF_CONNECTIONS = """
select greatest(
    (select count(*) from pg_stat_activity where datid is not null)::float / current_setting('max_connections')::int,
    (select count(*)::float / max(rolconnlimit) from pg_stat_activity join pg_roles on pg_roles.oid = usesysid
     where rolname = session_user and rolconnlimit > 0)
) as used
"""


@dataclass
class LateWrites:
    settle_time: float = 0  # none where nothing else can write
    on_postgres: bool = False
    seen_in_a_solution: bool = False


async def has_spare_connections(db: Database) -> bool:
    """Return whether half of PostgreSQL's connections are free. A late write that finds none would be lost."""
    row = db.one(_SHARE_OF_CONNECTIONS)
    return row is not None and row["used"] < 0.5
