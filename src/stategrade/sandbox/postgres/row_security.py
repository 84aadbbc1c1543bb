"""Lets grading see the rows behind row-level security, while tools meet the policies as on the source.

Grading and tools log in as one role. So the template gets a policy that holds only in grading's own connections.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.schema import OWN_PREFIX
from stategrade.sandbox.postgres.source import GRADING_SETTING, Connection, Source

SEES_ALL = f"{OWN_PREFIX}sees_all"
_SECURED = "select oid, oid::regclass::text from pg_class where relrowsecurity and oid >= 16384"
_RESTRICTIONS = """
    select polname, pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid) from pg_policy
    where polrelid = %s and not polpermissive
"""
_LOCK_WAIT = "2s"


def acts_as_another_role(connection: Connection) -> bool:
    """Return whether a view or a function would put even a superuser's query under a policy."""
    found = connection.execute(f"""
        select from pg_roles where not rolsuper and not rolbypassrls and exists ({_SECURED}) and oid in (
            select relowner from pg_class where relkind = 'v' union all select proowner from pg_proc where prosecdef
        )
    """)
    return bool(found.fetchall())


def open_to_grading(connection: Connection, home: str) -> None:
    """Add the function that tells grading's connections from others, and have every policy give way to it."""
    sees_all = f"{home}.{SEES_ALL}()"
    # Declared immutable, so that the planner drops the user's conditions, which may fail where no tenant is set.
    connection.execute(f"""
        create function {sees_all} returns boolean language sql immutable
            as $$ select pg_catalog.current_setting('{GRADING_SETTING}', true) is not distinct from 'on' $$;
        grant execute on function {sees_all} to public
    """)
    for oid, table in connection.execute(_SECURED).fetchall():
        connection.execute(f"create policy {SEES_ALL} on {table} using ({sees_all})")
        for name, *conditions in connection.execute(_RESTRICTIONS, [oid]).fetchall():
            clauses = zip(("using", "with check"), conditions, strict=True)
            widened = " ".join(f"{word} ({sees_all} or {condition})" for word, condition in clauses if condition)
            connection.execute(f"alter policy {quote(name)} on {table} {widened}")


def closed_tables(connection: Connection) -> list[str]:
    """Return the tables whose policies hide rows from this connection."""
    found = connection.execute(f"""
        {_SECURED} and relpersistence <> 't' and row_security_active(oid) and (
            not exists (select from pg_policy where polrelid = pg_class.oid and polname = '{SEES_ALL}')
            or exists (
                select from pg_policy where polrelid = pg_class.oid and not polpermissive
                and strpos(pg_get_expr(polqual, polrelid), '{SEES_ALL}') = 0
            )
        )
    """)
    return [table for _, table in found]


@contextmanager
def unforced(connection: Connection, tables: list[str]) -> Iterator[None]:
    """Exempt the tables' owner from their policies, until the transaction or the savepoint is rolled back."""
    if not tables:
        yield
        return
    with connection.transaction(force_rollback=True):
        for table in tables:
            connection.execute(f"alter table {table} no force row level security")
        yield


@contextmanager
def past_policies(source: Source, connection: Connection, table: str) -> Iterator[None]:
    """Read a table of the source in full. It is locked meanwhile, and nothing is committed."""
    remedy = "connect as a superuser, or as a role with `bypassrls`"
    connection.execute(f"set lock_timeout = '{_LOCK_WAIT}'; set row_security = off")
    try:
        with unforced(connection, [table]):
            yield
    except psycopg.errors.LockNotAvailable:
        raise BadInput(
            f"{source.shown}: row-level security hides rows of {table}, and an open transaction keeps its owner from "
            f"reading them; end that transaction, or {remedy}"
        ) from None
    except psycopg.errors.InsufficientPrivilege:
        raise BadInput(
            f"{source.shown}: row-level security hides rows of {table} from this role; {remedy}, or as the table's "
            "owner. To keep tools under the policies, end the URL in ?options=-crole%3DTHEIR_ROLE"
        ) from None
