"""Stop a clone from writing to other servers through foreign tables or dblink. Reads still work."""

from contextlib import suppress

import psycopg

from stategrade.core.errors import InfrastructureError
from stategrade.sandbox.stores.postgres.cells import quote_text
from stategrade.sandbox.stores.postgres.schema import OWN_PREFIX, OWN_SCHEMA
from stategrade.sandbox.stores.postgres.source import Connection

_REFUSE = f"{OWN_PREFIX}refuse_remote"
_DBLINK = 2**32  # in the sequence, in place of a table's oid
_TABLES = "select oid::regclass::text from pg_class where relkind = 'f'"
_TRUNCATABLE = """
    select ftrelid::regclass::text, 'truncatable' in (select option_name from pg_options_to_table(ftoptions))
    from pg_foreign_table join pg_foreign_server s on s.oid = ftserver join pg_foreign_data_wrapper w on w.oid = srvfdw
    join pg_proc p on p.oid = fdwvalidator and proname = 'postgres_fdw_validator'
"""
_SERVERS = """
    select quote_ident(srvname),
        (select option_value from pg_options_to_table(srvoptions) where option_name = 'options'),
        exists (select from pg_foreign_table join pg_inherits on inhrelid = ftrelid where ftserver = s.oid)
    from pg_foreign_server s join pg_foreign_data_wrapper w on w.oid = srvfdw join pg_proc p on p.oid = fdwvalidator
    where proname in ('postgres_fdw_validator', 'dblink_fdw_validator', 'postgresql_fdw_validator')
"""
_DBLINK_FUNCTIONS = """
    select p.oid::regprocedure::text, proname::text, prosrc, probin, pg_get_function_result(p.oid),
        oidvectortypes(proargtypes), pronargs, (select count(*) from unnest(proargtypes) t where t = 'text'::regtype)
    from pg_proc p join pg_depend d on (classid, objid) = (p.tableoid, p.oid)
    join pg_extension e on e.oid = refobjid and extname = 'dblink'
    where proname in ('dblink_exec', 'dblink_send_query')
"""
_WRITE = r"(^|[;()]|\*/)\s*(insert|update|delete|merge|truncate|create|alter|drop|call|do)\M"


def block_remote_writes(template: Connection, is_superuser: bool) -> str | None:
    """Make every write to another server fail. Return None if the database cannot reach any.

    Otherwise return the name of a sequence that records the last refused write. A rollback does not undo a sequence.
    """
    with template.transaction():
        template.execute("set local search_path = pg_catalog")
        if is_superuser:  # do not fire the user's event triggers
            template.execute("set local session_replication_role = replica")
        tables = [table for (table,) in template.execute(_TABLES)]
        has_dblink = bool(template.execute(_DBLINK_FUNCTIONS).fetchall())
        _make_servers_read_only(template, has_dblink)
        if not tables and not has_dblink:
            return None
        # Tools that list objects skip information_schema, but only a superuser can create objects there.
        home = "information_schema" if is_superuser else f"{OWN_SCHEMA}_remote"
        sequence = f"{home}.{OWN_PREFIX}remote_write"
        template.execute(f"create schema if not exists {home}; create sequence {sequence}")
        _block_table_writes(template, home, sequence, tables)
        if has_dblink:
            _block_dblink_writes(template, home, sequence)
    return sequence


def require_no_remote_write(connection: Connection, sequence: str) -> None:
    """Raise `InfrastructureError` if a write was refused, because the attempt would really have ended differently."""
    for noted, table in connection.execute(f"""
        select last_value, (select oid::regclass::text from pg_class where oid::bigint = last_value)
        from {sequence} where is_called
    """):
        raise InfrastructureError(
            "task",
            f"a write {'through dblink' if noted == _DBLINK else f'to the foreign table {table}'} was refused, since "
            "it would have reached another server. To grade such writes, use a source with an ordinary table instead",
        )


def _make_servers_read_only(template: Connection, has_dblink: bool) -> None:
    """Make remote sessions read-only, to stop writes that no trigger sees, such as those of a remote function."""
    for server, options, has_partitions in template.execute(_SERVERS).fetchall():
        if has_partitions and not has_dblink:  # an update of a local partition also looks for rows to lock there
            continue
        value = quote_text(f"{options or ''} -c default_transaction_read_only=on".strip())
        # Without dblink, a role that does not own the server can reach it only through tables, which get triggers.
        tolerated = () if has_dblink else (psycopg.errors.InsufficientPrivilege,)
        with suppress(*tolerated), template.transaction():
            template.execute(f"alter server {server} options ({'add' if options is None else 'set'} options {value})")


def _block_table_writes(template: Connection, home: str, sequence: str, tables: list[str]) -> None:
    template.execute(f"""
        create function {home}.{_REFUSE}() returns trigger language plpgsql security definer as $$
        begin
            perform pg_catalog.setval('{sequence}', tg_relid::bigint);
            raise 'the foreign table % is read-only in a test', tg_table_name;
        end $$
    """)
    truncate = " or truncate" if template.info.server_version >= 160000 else ""
    if 140000 <= template.info.server_version < 160000:  # these versions can truncate a foreign table, with no trigger
        for table, is_set in template.execute(_TRUNCATABLE).fetchall():
            template.execute(f"alter foreign table {table} options ({'set' if is_set else 'add'} truncatable 'false')")
    for table in tables:
        # A partition fires only row triggers. The statement trigger fires before any row is locked on the real server.
        for level, more in (("row", ""), ("statement", truncate)):
            template.execute(f"""
                create trigger {_REFUSE}_{level} before insert or update or delete{more} on {table}
                    for each {level} execute function {home}.{_REFUSE}();
                alter table {table} enable always trigger {_REFUSE}_{level}
            """)


def _block_dblink_writes(template: Connection, home: str, sequence: str) -> None:
    """Check each statement that dblink sends, even if the server is given as a connection string.

    The function `dblink` itself cannot be wrapped, because each caller declares its columns. The read-only servers
    stop its writes.
    """
    template.execute(f"""
        create function {home}.{_REFUSE}_statement(statement text) returns text language plpgsql security definer as $$
        begin
            if statement ~* {quote_text(_WRITE)} then
                perform pg_catalog.setval('{sequence}', {_DBLINK});
                raise 'dblink is read-only in a test';
            end if;
            return statement;
        end $$
    """)
    for function, name, symbol, library, result, types, count, texts in template.execute(_DBLINK_FUNCTIONS).fetchall():
        original = f"{home}.{OWN_PREFIX}{name}"
        arguments = ", ".join(
            f"{home}.{_REFUSE}_statement(${n})" if n == texts else f"${n}" for n in range(1, count + 1)
        )
        template.execute(f"""
            create function {original}({types}) returns {result} language c strict
                as {quote_text(library)}, {quote_text(symbol)};
            create or replace function {function} returns {result} language sql as $$ select {original}({arguments}) $$
        """)
