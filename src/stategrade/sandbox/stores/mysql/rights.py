"""Check that our user may copy the source, and give its other users the same rights in a copy."""

import re
from collections.abc import Sequence
from contextlib import suppress

import pymysql

from stategrade.core.errors import BadInput
from stategrade.sandbox.stores.mysql.source import Connection, Source
from stategrade.sandbox.stores.mysql.statements import quote

# Without one of these the server lists fewer objects, and gives no error.
_TO_READ = ("SELECT", "SHOW VIEW", "TRIGGER", "EVENT", "EXECUTE")
_GRANT = re.compile(r"GRANT (.*?) ON (?:\*|`((?:[^`]|``)*)`)\.\* TO ")
_GRANTS = """
    select grantee, privilege_type, '', '*' from information_schema.schema_privileges where {0} like table_schema;
    select grantee, privilege_type, '', table_name from information_schema.table_privileges where table_schema = {0};
    select grantee, privilege_type, column_name, table_name from information_schema.column_privileges
    where table_schema = {0}
"""

Grant = tuple[str, str, str]  # the account, the privilege and the table, as SQL


def require_read_rights(source: Source, connection: Connection) -> None:
    """Raise `BadInput` unless our user sees all of the source."""
    held: set[str] = set()
    for (line,) in connection.run("show grants"):
        if (grant := _GRANT.match(line)) and connection.run("select %s like %s", source.name, grant[2] or "%") == [
            ("1",)
        ]:
            held.update(_TO_READ if grant[1] == "ALL PRIVILEGES" else re.split(r",\s*", grant[1]))
    if missing := [right.lower() for right in _TO_READ if right not in held]:
        raise BadInput(
            f"{source.shown}: this user cannot see all tables, views, triggers, events and routines, so a copy would "
            f"lack them; run: grant {', '.join(missing)} on {quote(source.name)}.* to {source.account}"
        )


def advise_on_routines(source: Source) -> str:
    return f"grant {'select on mysql.proc' if source.is_mariadb else 'show_routine on *.*'} to {source.account}"


def advise_on_copies(source: Source, code: int) -> str | None:
    """Return the statement that gives our user the right whose lack has this error code."""
    if code in (1418, 1419):  # creating a trigger or a function while the binary log is on
        return "set global log_bin_trust_function_creators = 1"
    return rf"grant all on `stategrade\_%`.* to {source.account}" if code in (1044, 1142, 1370) else None


def read_grants(source: Source, connection: Connection, database: str) -> list[Grant]:
    """Return the other accounts' rights in a database, as far as our user may see them."""
    return [
        (
            account.removesuffix("@''"),  # a role of MariaDB
            f"{privilege} ({quote(column)})" if column else privilege,
            table if table == "*" else quote(table),
        )
        for account, privilege, column, table in connection.run(_GRANTS.format(connection.escape(database)))
        if account != source.account
    ]


def change_grants(connection: Connection, database: str, grants: Sequence[Grant], *, revoke: bool = False) -> None:
    """Grant or revoke rights in a copy, if our user may. Otherwise the relay reports the login that fails."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for account, privilege, table in grants:
        grouped.setdefault((account, table), []).append(privilege)
    verb, word = ("revoke", "from") if revoke else ("grant", "to")
    for (account, table), privileges in grouped.items():
        with suppress(pymysql.OperationalError, pymysql.ProgrammingError):
            connection.run(f"{verb} {', '.join(privileges)} on {quote(database)}.{table} {word} {account}")
