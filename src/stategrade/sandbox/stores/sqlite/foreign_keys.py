"""Decide whether SQLite should enforce foreign keys. Each connection chooses that, so the file does not say."""

import re
import sqlite3

DANGLING_REFERENCES = """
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
    """Return whether the data violates its foreign keys, and no cascade needs them to be enforced."""
    if connection.execute(_ACTIONS).fetchall():
        return False
    try:
        return any(connection.execute(query).fetchone() for query in (DANGLING_REFERENCES, "pragma foreign_key_check"))
    except sqlite3.OperationalError as error:
        return bool(_REFUSED.search(str(error)))


def parse_foreign_keys_pragma(statement: str) -> bool | None:
    """Return the value that a `pragma foreign_keys = …` sets, or None for any other statement."""
    found = _SWITCH.match(statement)
    return found[1].lower() in ("on", "yes", "true", "1") if found else None


def format_foreign_key_advice(error: str) -> str:
    """Return advice to append to SQLite's error if a foreign key caused it, or else ""."""
    advice = "; if the application runs with foreign keys off, add `foreign_keys: false` to suite.yaml"
    return advice if _REFUSED.search(error) else ""
