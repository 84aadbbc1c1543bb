"""Finds what a dump has to leave out because only a superuser can create it."""

import logging

import psycopg

from stategrade.core.errors import BadInput
from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.source import Connection, Source

logger = logging.getLogger(__name__)

# All that depends on an extension. A view depends through its rule, which is a part of it.
_DEPENDENTS = """
    with recursive needs (catalogue, oid) as (
        select tableoid, oid from pg_extension where extname = %s
        union
        select step.* from needs, lateral (
            select classid, objid from pg_depend where (refclassid, refobjid) = (catalogue, needs.oid)
            union all select 'pg_class'::regclass::oid, ev_class from pg_rewrite w
                where (w.tableoid, w.oid) = (catalogue, needs.oid) and rulename = '_RETURN'
        ) step
    )
    select catalogue, oid, o.type, o.identity,
        exists (select from pg_depend where (classid, objid) = (catalogue, needs.oid) and deptype in ('e', 'i'))
    from needs, pg_identify_object(catalogue, oid, 0) o order by 3 desc, 4
"""
_HOLD_NO_STATE = ("extension", "view", "function", "procedure", "aggregate")


def beyond_our_rights(source: Source, original: Connection, copy: Connection) -> set[tuple[int, int]]:
    """Return the catalogue and the oid of each object to leave out. Raises `BadInput` if a table needs one."""
    left_out = set(original.execute("select tableoid, oid from pg_event_trigger"))
    for (extension,) in original.execute("select extname from pg_extension order by oid").fetchall():
        try:
            with copy.transaction(force_rollback=True):
                copy.execute(f"create extension if not exists {quote(extension)} cascade")
        except psycopg.errors.InsufficientPrivilege:
            for catalogue, oid, kind, name, is_a_part in original.execute(_DEPENDENTS, [extension]):
                if not is_a_part and kind not in _HOLD_NO_STATE:
                    raise BadInput(
                        f"{source.shown}: the {kind} {name} needs the extension {extension}, which only a superuser "
                        "can create. Connect as one, or as the database's owner while nothing else is connected to it"
                    ) from None
                left_out.add((catalogue, oid))
            logger.warning("%s: clones lack the extension %s, which takes a superuser", source.shown, extension)
    return left_out
