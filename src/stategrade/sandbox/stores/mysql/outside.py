"""Find the ways in which a copy could write to a database of which the attempt has no copy, without naming it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from stategrade.sandbox.stores.mysql.blueprint import Definition
from stategrade.sandbox.stores.mysql.source import SYSTEM_DATABASES, Connection
from stategrade.sandbox.stores.mysql.statements import Renamer, may_write, quote
from stategrade.sandbox.stores.run_names import find_run

# A function whose code our user may not see is taken at its word.
_FUNCTIONS = """
    select routine_schema, lower(routine_name),
        coalesce(routine_definition, if(sql_data_access in ('NO SQL', 'READS SQL DATA'), '', 'call hidden'))
    from information_schema.routines where routine_type = 'FUNCTION'
"""
_ALGORITHM = re.compile(r"\ACREATE ALGORITHM=\w+")
_CHECK_OPTION = re.compile(r" WITH \w+ CHECK OPTION\Z")


def list_other_databases(connection: Connection, source: str) -> dict[str, set[str]]:
    """Return the server's other databases, each with its functions that may write."""
    others: dict[str, set[str]] = {
        name: set() for (name,) in connection.run("show databases") if name != source and not find_run(name)
    }
    left = {row for row in connection.run(_FUNCTIONS) if row[0] not in SYSTEM_DATABASES and not find_run(row[0])}
    writers: set[str] = set()
    while found := {row for row in left if may_write(row[2], writers)}:
        left -= found
        for database, name, _ in found:
            writers.add(name)
            others.get(database, set()).add(name)
    return others


def find_outside_views(
    definitions: Sequence[Definition], source: str, others: Collection[str], ignores_case: bool
) -> dict[str, str]:
    """Return the views that use one of the other databases, directly or through views, each with that database."""
    views = [each for each in definitions if each.kind == "view"]
    found: dict[str, str] = {}
    for database in others:
        renamer = Renamer({database: f"{database}_"}, {}, ignores_case)
        found |= {view.name: database for view in views if renamer.rewrite(view.sql) != view.sql}
    unvisited = list(found)
    while unvisited:
        used = unvisited.pop()
        for view in views:
            if view.name not in found and f"{quote(source)}.{quote(used)}" in view.sql:
                found[view.name] = found[used]
                unvisited.append(view.name)
    return found


def make_read_only(definitions: Sequence[Definition], views: Mapping[str, str]) -> list[Definition]:
    """Return the definitions, with these views made into ones through which the server refuses any write."""
    return [
        replace(each, sql=_ALGORITHM.sub("CREATE ALGORITHM=TEMPTABLE", _CHECK_OPTION.sub("", each.sql)))
        if each.kind == "view" and each.name in views
        else each
        for each in definitions
    ]
