"""Gives a copy the source's owners and rights, where a role that is no superuser has restored it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.row_security import SEES_ALL
from stategrade.sandbox.postgres.schema import OWN_PREFIX, RELATIONS
from stategrade.sandbox.postgres.source import Connection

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
    """What the source says about who owns each object, and about what our role may not write."""

    owners: list[tuple[str, str, str, bool, str | None]]
    forbidden: list[tuple[str, str]]  # a table, and an event of a trigger

    @classmethod
    def read(cls, source: Connection) -> "Rights":
        """The search path has to be empty, so that names are in full."""
        writes = source.execute(_WRITES).fetchall()
        forbidden = [
            (table, f"{action} of {columns}" if is_allowed else action)
            for table, action, is_allowed, columns in writes
            if columns or not is_allowed
        ]
        # A role that may write nothing is there to read the source, and is not the one that the application has.
        is_a_reader = (
            not any(is_allowed for _, _, is_allowed, _ in writes)
            and not source.execute(f"select from {RELATIONS} where pg_has_role(c.relowner, 'usage') limit 1").fetchall()
        )
        return cls(source.execute(_OWNERS).fetchall(), [] if is_a_reader else forbidden)

    def restore_owners(self, copy: Connection) -> None:
        """Give each object to its owner. Where our role may not, it stays ours and the owner gets every right."""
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
        """Refuse what the source refuses our role, in the tables that have become ours.

        Revoking it would also stop cascades and the checks of foreign keys, which run as the owner.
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


def withheld_rights(connection: Connection) -> list[str]:
    """Return the rights that our role has revoked from itself on its own tables."""
    return [right for (right,) in connection.execute(_WITHHELD)]


@contextmanager
def lent(connection: Connection, rights: list[str]) -> Iterator[None]:
    """Hold the rights for a part of a transaction."""
    for right in rights:
        connection.execute(f"grant {right} to current_user")
    yield
    for right in rights:
        connection.execute(f"revoke {right} from current_user")
