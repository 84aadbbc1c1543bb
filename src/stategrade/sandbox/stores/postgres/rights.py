"""Handle privileges and row-level security, so that tools meet the source's rules and grading sees every row.

Tools and grading log in as the same role, so the template gets a policy that applies only in grading's connections.
If a role that is not a superuser restored the template, it also gets back the source's owners and restrictions.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.schema import OWN_PREFIX, RELATIONS
from stategrade.sandbox.stores.postgres.source import GRADING_SETTING, Connection, Source

SEES_ALL = f"{OWN_PREFIX}sees_all"
_SECURED = "select oid, oid::regclass::text from pg_class where relrowsecurity and oid >= 16384"
_RESTRICTIONS = """
    select polname, pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid) from pg_policy
    where polrelid = %s and not polpermissive
"""
_LOCK_WAIT = "2s"


# An index, a row type and a column's sequence follow their table.
_OWNERS = """
    select o.type, o.identity, owner::regrole::text, pg_has_role(owner, 'usage'), (parse_ident(o.schema))[1] from (
        select tableoid, oid, nspowner from pg_namespace
        union all select tableoid, oid, relowner from pg_class where relkind in ('r', 'p', 'f', 'v', 'm', 'S')
        union all select tableoid, oid, proowner from pg_proc
        union all select t.tableoid, t.oid, typowner from pg_type t left join pg_class c on c.oid = typrelid
            where typtype in ('d', 'e', 'r') or relkind = 'c'
    ) objects (catalogue, oid, owner), pg_identify_object(catalogue, objects.oid, 0) o
    where objects.oid >= 16384 and coalesce(o.schema, o.identity) !~ '^pg_'
        and not exists (select from pg_depend where (classid, objid, deptype) = (catalogue, objects.oid, 'e'))
    order by o.type = 'sequence', o.type = 'schema'
"""
_GRANTED_AS = {"schema": "schema", "sequence": "sequence", "type": "type", "composite type": "type"} | dict.fromkeys(
    ("function", "procedure", "aggregate"), "routine"
)
_THROUGH_A_VIEW = """
    select from pg_depend join pg_rewrite w on (classid, objid) = (w.tableoid, w.oid)
    where refobjid = c.oid and ev_class <> c.oid and has_table_privilege(ev_class, action)
"""
# Each kind of write to each table of another role: whether our role may make it, and which columns it may not set.
_WRITES = f"""
    select c.oid::regclass::text, action, case
        when action in ('insert', 'update') then has_any_column_privilege(c.oid, action)
        else has_table_privilege(c.oid, action) end or action <> 'truncate' and exists ({_THROUGH_A_VIEW}),
        (select string_agg(quote_ident(attname), ', ') from pg_attribute where attrelid = c.oid and attnum > 0
            and action = 'update' and attgenerated = '' and not attisdropped
            and not has_column_privilege(c.oid, attnum, 'update') and not exists ({_THROUGH_A_VIEW}))
    from pg_class c, unnest(array['insert', 'update', 'delete', 'truncate']) action
    where relkind in ('r', 'p') and c.oid >= 16384 and relpersistence <> 't' and not pg_has_role(relowner, 'usage')
        and not exists (select from pg_depend where (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
"""
_WITHHELD = f"""
    select format('%s on %s', action, c.oid::regclass) from {RELATIONS},
        unnest(array['select', 'insert', 'update', 'delete']) action
    where pg_has_role(c.relowner, 'usage') and not has_table_privilege(c.oid, action)
"""


@dataclass(frozen=True)
class Rights:
    """This records who owns each object of the source, and which writes our role may not make there."""

    owners: list[tuple[str, str, str, bool, str | None]]
    forbidden: list[tuple[str, str]]  # a table, and an event of a trigger

    @classmethod
    def read(cls, source: Connection) -> Rights:
        """Read the rights from the source. The search path must be empty, so that names are qualified."""
        writes = source.execute(_WRITES).fetchall()
        forbidden = [
            (table, f"{action} of {columns}" if is_allowed else action)
            for table, action, is_allowed, columns in writes
            if columns or not is_allowed
        ]
        # A role that may write nothing is meant for reading the source. It is not the application's role.
        is_a_reader = (
            not any(is_allowed for _, _, is_allowed, _ in writes)
            and not source.execute(f"select from {RELATIONS} where pg_has_role(c.relowner, 'usage') limit 1").fetchall()
        )
        return cls(source.execute(_OWNERS).fetchall(), [] if is_a_reader else forbidden)

    def restore_owners(self, copy: Connection) -> None:
        """Give each object to its owner. If our role may not do that, keep it and grant the owner every privilege."""
        copy.execute("set search_path = ''")
        owners_now = {(kind, name): owner for kind, name, owner, *_ in copy.execute(_OWNERS)}
        for kind, name, owner, may_give, schema in self.owners:
            if owners_now.get((kind, name), owner) == owner:
                continue
            if not may_give:
                copy.execute(f"grant all on {_GRANTED_AS.get(kind, 'table')} {name} to {owner}")
                continue
            # The new owner has to be able to create it.
            level, target = ("schema", schema) if schema else ("database", copy.info.dbname)
            place, query = f"{level} {quote(target)}", f"select has_{level}_privilege(%s::regrole, %s, 'create')"
            with copy.transaction():
                ((had,),) = copy.execute(query, [owner, target])
                copy.execute("" if had else f"grant create on {place} to {owner}")
                copy.execute(f"alter {kind.removeprefix('composite ')} {name} owner to {owner}")
                copy.execute("" if had else f"revoke create on {place} from {owner}")

    def forbid_writes(self, template: Connection, home: str) -> None:
        """Add triggers that refuse the writes which the source denies our role, in the tables that we now own.

        Revoking the privileges would also stop cascades and foreign key checks, which run as the owner.
        """
        if not self.forbidden:
            return
        template.execute(f"""
            create function {home}.{OWN_PREFIX}forbid() returns trigger language plpgsql as $$
            declare callers text;
            begin
                get diagnostics callers = pg_context;
                if not exists (
                    select from pg_catalog.pg_proc where oid >= 16384 and prosecdef
                    and (strpos(callers, proname || '(') > 0 or strpos(callers, '"' || proname || '"') > 0)
                ) then
                    raise insufficient_privilege using message = 'permission denied for table ' || tg_table_name;
                end if;
                return null;
            end $$
        """)
        for table, event in self.forbidden:
            template.execute(f"""
                create trigger {OWN_PREFIX}forbid_{event.split()[0]} before {event} on {table} for each statement
                when (pg_trigger_depth() = 0 and not {home}.{SEES_ALL}()) execute function {home}.{OWN_PREFIX}forbid()
            """)


def find_revoked_rights(connection: Connection) -> list[str]:
    """Return the rights that our role has revoked from itself on its own tables."""
    return [right for (right,) in connection.execute(_WITHHELD)]


@contextmanager
def grant_temporarily(connection: Connection, rights: list[str]) -> Iterator[None]:
    """Grant our role the privileges during the block, inside the current transaction."""
    for right in rights:
        connection.execute(f"grant {right} to current_user")
    yield
    for right in rights:
        connection.execute(f"revoke {right} from current_user")


def acts_as_another_role(connection: Connection) -> bool:
    """Return whether a view or a function would put even a superuser's query under a policy."""
    found = connection.execute(f"""
        select from pg_roles where not rolsuper and not rolbypassrls and exists ({_SECURED}) and oid in (
            select relowner from pg_class where relkind = 'v' union all select proowner from pg_proc where prosecdef
        )
    """)
    return bool(found.fetchall())


def exempt_grading_from_policies(connection: Connection, home: str) -> None:
    """Add a function that recognizes grading's connections, and make every policy let those connections through."""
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


def find_restricted_tables(connection: Connection) -> list[str]:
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
def bypass_forced_policies(connection: Connection, tables: list[str]) -> Iterator[None]:
    """Exempt the tables' owner from their policies during the block, and roll everything back afterwards."""
    if not tables:
        yield
        return
    with connection.transaction(force_rollback=True):
        for table in tables:
            connection.execute(f"alter table {table} no force row level security")
        yield


@contextmanager
def bypass_source_policies(source: Source, connection: Connection, table: str) -> Iterator[None]:
    """Bypass a source table's policies, to read all its rows. The table is locked meanwhile; nothing is committed."""
    remedy = "connect as a superuser, or as a role with `bypassrls`"
    connection.execute(f"set lock_timeout = '{_LOCK_WAIT}'; set row_security = off")
    try:
        with bypass_forced_policies(connection, [table]):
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
