"""Read a PostgreSQL database's schema as text. An object that is dropped and recreated alike gives the same text."""

from stategrade.sandbox.stores.net_changes import Definitions
from stategrade.sandbox.stores.postgres.rights import SEES_ALL
from stategrade.sandbox.stores.postgres.schema import OWN_PREFIX, OWN_SCHEMA
from stategrade.sandbox.stores.postgres.source import Connection, fetch_prepared

_FIRST_OID = 16384  # the first oid of objects that `initdb` did not create
_THIS_DATABASE = "(select oid from pg_database where datname = current_database())"
# In these catalogues, a row without its oid can serve as the definition.
_OTHERS = (
    *("pg_cast", "pg_collation", "pg_conversion", "pg_operator", "pg_opclass", "pg_ts_config", "pg_ts_dict"),
    *("pg_event_trigger", "pg_foreign_server", "pg_publication", "pg_publication_rel"),
)
_WATCHED = {
    **dict.fromkeys(("pg_class", "pg_constraint", "pg_trigger", "pg_rewrite", "pg_policy", "pg_proc"), "oid"),
    **dict.fromkeys(("pg_type", "pg_attrdef", "pg_enum", "pg_default_acl", "pg_statistic_ext", *_OTHERS), "oid"),
    "pg_attribute": "attrelid",
    "pg_index": "indexrelid",
    "pg_inherits": "inhrelid",
    "pg_sequence": "seqrelid",
    "pg_description": "objoid",
    "pg_foreign_table": "ftrelid",
}
# Any change to a definition adds, rewrites or removes one of these rows.
_FINGERPRINT = "select count(*), sum(hashtext(version)) from ({}) versions (version)".format(
    " union all ".join(
        [
            *(f"select xmin::text from {name} where {column} >= {_FIRST_OID}" for name, column in _WATCHED.items()),
            "select xmin::text from pg_namespace union all select xmin::text from pg_extension",
            "select concat(datdba, datacl) from pg_database where datname = current_database()",
            f"select concat(setrole, setconfig) from pg_db_role_setting where setdatabase = {_THIS_DATABASE}",
        ]
    )
)


def _describe_rights(acl: str, kind: str, owner: str) -> str:
    """Return SQL that describes an object's owner and grants."""
    items = f'unnest(coalesce({acl}, acldefault(({kind})::"char", {owner})))::text'
    return f"'owner ' || {owner}::regrole || ', ' || array(select {items} order by 1)::text"


def _is_user_object(catalogue: str, oid: str) -> str:
    """Return a SQL condition that an object is the user's, and not part of an extension."""
    member = f"select from pg_depend where (classid, objid, deptype) = ('{catalogue}'::regclass, {oid}, 'e')"
    return f"not exists ({member})"


_DEFINITIONS = (
    f"""
    with spaces as (
        select *, case nspname when 'public' then '' else nspname || '.' end as prefix from pg_namespace
        where nspname !~ '^pg_' and nspname not in ('information_schema', '{OWN_SCHEMA}')
    ), relations as (
        select c.*, prefix || relname as name from pg_class c join spaces n on n.oid = relnamespace
        where {_is_user_object("pg_class", "c.oid")}
    ), routines as (
        select p.*, 'function ' || prefix || proname || '(' || pg_get_function_identity_arguments(p.oid) || ')' as name
        from pg_proc p join spaces n on n.oid = pronamespace
        where p.oid >= {_FIRST_OID} and {_is_user_object("pg_proc", "p.oid")}
    )
    select name,
        case relkind when 'v' then 'view' when 'm' then 'materialized view' when 'c' then 'type' else 'table' end,
        concat_ws(' ',
            case relpersistence when 'u' then 'unlogged' end,
            case when relkind in ('v', 'm') then pg_get_viewdef(r.oid) end,
            case when not relispopulated then 'with no data' end,
            'partition by ' || pg_get_partkeydef(r.oid),
            (select 'of ' || string_agg(inhparent::regclass::text, ', ' order by inhseqno) from pg_inherits
                where inhrelid = r.oid),
            pg_get_expr(relpartbound, r.oid),
            case when relrowsecurity then 'row level security' end,
            case when relforcerowsecurity then 'forced' end,
            'replica identity ' || nullif(nullif(relreplident, 'd'), 'n')::text,
            (select 'server ' || srvname || ' ' || coalesce(ftoptions::text, '') from pg_foreign_table
                join pg_foreign_server s on s.oid = ftserver where ftrelid = r.oid),
            'with ' || nullif(array(select unnest(reloptions) order by 1)::text, '{{}}'))
    from relations r where relkind in ('r', 'p', 'f', 'v', 'm', 'c')
    union all select name, 'rights',
        {_describe_rights("relacl", "case relkind when 'S' then 's' else 'r' end", "relowner")}
    from relations where relkind in ('r', 'p', 'f', 'v', 'm', 'S')
    union all select name, 'column ' || attname, concat_ws(' ',
        format_type(atttypid, atttypmod),
        'collate ' || nullif(nullif(attcollation, 0), 100)::regcollation,
        case when attnotnull then 'not null' end,
        case attidentity when 'a' then 'always identity' when 'd' then 'identity' end,
        case attgenerated when '' then 'default ' else 'generated as ' end || pg_get_expr(adbin, adrelid),
        nullif(array(select unnest(attacl)::text order by 1)::text, '{{}}'))
    from relations r join pg_attribute on attrelid = r.oid and attnum > 0 and not attisdropped
    left join pg_attrdef on (adrelid, adnum) = (r.oid, attnum) where relkind in ('r', 'p', 'f', 'c') or relkind = 'v'
        and (attacl is not null or atthasdef)
    union all select name, 'sequence', format('%s start %s increment %s from %s to %s cycle %s',
        seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcycle)
    from relations r join pg_sequence on seqrelid = r.oid
    union all select name, 'constraint ' || conname, pg_get_constraintdef(k.oid) || case when exists (
        select from pg_trigger where tgconstraint = k.oid and tgenabled <> 'O' and tgisinternal
    ) then ' disabled' else '' end
    from relations r join pg_constraint k on conrelid = r.oid and contype not in ('t', 'n')
    union all select name, 'index ' || (select relname from pg_class where oid = indexrelid),
        pg_get_indexdef(indexrelid) || case when indisvalid then '' else ' invalid' end
    from relations r join pg_index on indrelid = r.oid
    where not exists (select from pg_constraint where conindid = indexrelid and contype in ('p', 'u', 'x'))
    union all select name, 'trigger ' || tgname, pg_get_triggerdef(t.oid) || {{enabled}}
    from relations r join pg_trigger t on tgrelid = r.oid and (not tgisinternal or tgconstraint = 0)
        and not starts_with(tgname, '{OWN_PREFIX}'), lateral (select tgenabled) state (enabled)
    union all select name, 'rule ' || rulename, pg_get_ruledef(w.oid) || {{enabled}}
    from relations r join pg_rewrite w on ev_class = r.oid and rulename <> '_RETURN',
        lateral (select ev_enabled) state (enabled)
    union all select name, 'policy ' || polname, concat_ws(' ',
        case when not polpermissive then 'restrictive' end,
        'for', case polcmd when 'r' then 'select' when 'a' then 'insert' when 'w' then 'update' when 'd' then 'delete'
            else 'all' end,
        'to', array(select coalesce(nullif(role, 0)::regrole::text, 'public') from unnest(polroles) role order by 1),
        'using ' || regexp_replace(pg_get_expr(polqual, polrelid), {{widened}}, '\\1'),
        'with check ' || regexp_replace(pg_get_expr(polwithcheck, polrelid), {{widened}}, '\\1'))
    from relations r join pg_policy on polrelid = r.oid and not starts_with(polname, '{OWN_PREFIX}')
    union all select name, 'statistics ' || stxname, pg_get_statisticsobjdef(s.oid)
    from relations r join pg_statistic_ext s on stxrelid = r.oid
    union all select '', name, case prokind when 'a' then (
        select concat_ws(' ', aggtransfn, aggfinalfn, agginitval) from pg_aggregate where aggfnoid = p.oid
    ) else pg_get_functiondef(p.oid) end from routines p
    union all select '', 'rights of ' || name, {_describe_rights("proacl", "'f'", "proowner")} from routines
    union all select '', 'type ' || prefix || typname, concat_ws(' ',
        format_type(nullif(typbasetype, 0), typtypmod), case when typnotnull then 'not null' end,
        'default ' || typdefault,
        (select array_agg(enumlabel order by enumsortorder) from pg_enum where enumtypid = t.oid),
        (select string_agg(pg_get_constraintdef(oid), ' ' order by conname) from pg_constraint where contypid = t.oid),
        (select 'range of ' || rngsubtype::regtype from pg_range where rngtypid = t.oid),
        {_describe_rights("typacl", "'T'", "typowner")})
    from pg_type t join spaces n on n.oid = typnamespace
    where typtype in ('d', 'e', 'r') and {_is_user_object("pg_type", "t.oid")}
    union all select '', 'schema ' || nspname, {_describe_rights("nspacl", "'n'", "nspowner")} from spaces
    union all select '', 'extension ' || extname, extversion || ' in ' || extnamespace::regnamespace from pg_extension
    union all select '', pg_describe_object(tableoid, oid, 0), array(select unnest(defaclacl)::text order by 1)::text
    from pg_default_acl
    union all select '', 'comment on ' || pg_describe_object(classoid, objoid, objsubid), description
    from pg_description where objoid >= {_FIRST_OID} and classoid <> 'pg_extension'::regclass
        and (pg_identify_object(classoid, objoid, objsubid)).identity !~ '\\mpg_temp'
        and not exists (select from pg_depend where (classid, objid, deptype) = (classoid, objoid, 'e'))
    union all select '', 'rights of the database', {_describe_rights("datacl", "'d'", "datdba")}
    from pg_database where datname = current_database()
    union all select '', concat_ws(' for ', 'setting ' || split_part(setting, '=', 1), nullif(setrole, 0)::regrole),
        setting
    from pg_db_role_setting, unnest(setconfig) setting where setdatabase = {_THIS_DATABASE}
""".replace(
        "{enabled}",
        "case enabled when 'D' then ' disabled' when 'R' then ' replica' when 'A' then ' always' else '' end",
    ).replace("{widened}", rf"'^\(\w+\.{SEES_ALL}\(\) OR (.*)\)$'")
    + "".join(
        f" union all select '', pg_describe_object(tableoid, oid, 0), (to_jsonb(o) - 'oid')::text from {catalogue} o"
        f" where oid >= {_FIRST_OID} and {_is_user_object(catalogue, 'o.oid')}"
        for catalogue in _OTHERS
    )
)


def read_fingerprint(connection: Connection) -> object:
    """Return a value that changes whenever a definition changes, and is far cheaper to read than the definitions."""
    return fetch_prepared(connection, _FINGERPRINT)


def read_definitions(connection: Connection) -> Definitions:
    """Read the definitions, except ours and temporary ones. The search path must be empty, so names are qualified."""
    return {(table, name): text or "" for table, name, text in connection.execute(_DEFINITIONS)}
