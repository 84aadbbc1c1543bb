"""Decides whether SQLite enforces foreign keys, which is each connection's choice and is not kept in the file."""

import re
import sqlite3

DANGLING = """
    select child.sql, link."table", link."to" from sqlite_schema child, pragma_foreign_key_list(child.name) link
    where child.type = 'table' and child.rootpage and not exists (
        select 1 from pragma_table_xinfo(link."table") where link."to" is null or name = link."to" collate nocase
    )
"""
_ACTIONS = """
    select 1 from sqlite_schema child, pragma_foreign_key_list(child.name) link
    where child.type = 'table' and child.rootpage
        and (on_delete not in ('NO ACTION', 'RESTRICT') or on_update not in ('NO ACTION', 'RESTRICT'))
"""
_SWITCH = re.compile(r"""\s*pragma\s+(?:\w+\.)?foreign_keys\s*[=(]\s*['"]?(\w+)""", re.IGNORECASE)
_REFUSED = re.compile(r"FOREIGN KEY constraint failed|foreign key mismatch")


def runs_without_foreign_keys(connection: sqlite3.Connection) -> bool:
    """Return whether the database breaks its foreign keys, and has no cascade that would need them."""
    if connection.execute(_ACTIONS).fetchall():
        return False
    try:
        return any(connection.execute(query).fetchone() for query in (DANGLING, "pragma foreign_key_check"))
    except sqlite3.OperationalError as error:
        return bool(_REFUSED.search(str(error)))


def asked_for(statement: str) -> bool | None:
    """Return what a `pragma foreign_keys = …` asks for, or None for any other statement."""
    found = _SWITCH.match(statement)
    return found[1].lower() in ("on", "yes", "true", "1") if found else None


def foreign_key_advice(error: str) -> str:
    """Return the words to add to SQLite's error, if a foreign key was the cause."""
    advice = "; if the application runs with foreign keys off, add `foreign_keys: false` to suite.yaml"
    return advice if _REFUSED.search(error) else ""
