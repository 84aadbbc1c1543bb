"""Reads a suite's SQLite database into memory, from a database file or a SQL script."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import SQLITE_HEADER, read_text
from stategrade.core.limits import LARGEST_DATA
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.sqlite.collations import Order, StandIns, fitting_orders, usual_orders
from stategrade.sandbox.stores.sqlite.foreign_keys import DANGLING, runs_without_foreign_keys
from stategrade.sandbox.stores.sqlite.schema import (
    COMMENT,
    Layout,
    StoredTable,
    as_stored_table,
    read_layout,
    read_tables,
)
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualTables
from stategrade.sandbox.stores.sqlite.virtual_tables import read_virtual_tables

# MERGED: Holds SQLite's own clock, so that defaults, triggers and queries agree with `db.now`.
# Each function, and the position of the argument that names a time.
_FUNCTIONS = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


def hold_clock(connection: sqlite3.Connection, now: datetime) -> None:
    moment = now.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    for name in _FUNCTIONS:
        connection.create_function(name, -1, partial(_evaluate, name, moment), deterministic=True)
    for keyword, name in _KEYWORDS.items():
        connection.create_function(keyword, 0, partial(_evaluate, name, moment), deterministic=True)


@cache
def _unpatched() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


def _evaluate(name: str, moment: str, *given: Any) -> Any:
    arguments, position = list(given), _FUNCTIONS[name]
    named = str(arguments[position]).lower() if len(arguments) > position else "now"
    if named in ("now", "subsec", "subsecond"):
        arguments[position : position + 1] = [moment] if named == "now" else [moment, named]
    return _unpatched().execute(f"select {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]


_OLDEST_SQLITE = (3, 37)
_WAL_VERSIONS = b"\2\2"  # at byte 18 of the header
_COMMENTS = re.compile(rf"(?:\s++|{COMMENT})*+", re.DOTALL)
_QUOTED = r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?"""
_UP_TO_A_SEMICOLON = re.compile(rf"""(?:[^;'"`\[/-]++|{_QUOTED}|{COMMENT}|[/-])*+;?""", re.DOTALL)
_NO_BREAK_SPACE = re.compile(rf"{_QUOTED}|{COMMENT}|(\xa0)", re.DOTALL)


@dataclass(frozen=True)
class Template:
    """The database that every attempt starts from. It is only ever read."""

    connection: sqlite3.Connection
    ordinary: Mapping[str, StoredTable]
    virtual: VirtualTables
    unreadable: Sequence[str]  # virtual tables that need the application's own code
    layout: Layout
    collations: Mapping[str, Sequence[Order]]  # the application's own, and what each may be
    foreign_keys: bool
    tools_choose_foreign_keys: bool
    now: datetime
    file_name: str
    uses_wal: bool

    @cached_property
    def tables(self) -> Mapping[str, StoredTable]:
        return {**self.ordinary, **{name: as_stored_table(v.table) for name, v in self.virtual.tables.items()}}

    def has_own_collation(self, table: str) -> bool:
        """Return whether the table's definition names one of the application's collations."""
        return bool(self.collations and usual_orders(self.layout.definitions[table, "table"]))


def connect(now: datetime, path: Path | str = ":memory:", timeout: float = 5) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout, isolation_level=None, check_same_thread=False, uri=isinstance(path, str)
    )
    hold_clock(connection, now)
    return connection


def load_template(path: Path, now: datetime, *, shared: bool = False, foreign_keys: bool | None = None) -> Template:
    """Read a file or a script. `shared` says that the application itself opens the copies."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise BadInput(f"this Python has SQLite {sqlite3.sqlite_version}, and stategrade needs 3.37 or later")
    connection = connect(now)
    try:
        with path.open("rb") as file:
            header = file.read(20)
        is_script = not header.startswith(SQLITE_HEADER)
        uses_wal = not is_script and header.endswith(_WAL_VERSIONS)
        if is_script:
            script = read_text(path, LARGEST_DATA)
            _run_script(connection, script, path, shared)
            if foreign_keys is not False:
                _refuse_dangling_references(connection, script, path)
        else:
            _copy_file(connection, path.resolve(), uses_wal)
        collations = _collations(connection, shared)
        if not shared:
            _drop_unusable_indexes(connection)
        readable, unreadable = read_virtual_tables(connection)
        ordinary = read_tables(connection, {name for table in readable.values() for name in table.storage})
        virtual = VirtualTables(connection, readable, ordinary)
        return Template(
            connection,
            ordinary,
            virtual,
            unreadable,
            read_layout(connection, storage=virtual.storage),
            collations,
            foreign_keys=not runs_without_foreign_keys(connection) if foreign_keys is None else foreign_keys,
            tools_choose_foreign_keys=not foreign_keys,
            now=now,
            file_name=f"{path.stem}.db" if is_script else path.name,
            uses_wal=uses_wal,
        )
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    except sqlite3.Error as error:
        raise BadInput(f"{path}: {error}") from None


def list_changed_tables(template: Template, path: Path) -> list[str]:
    """Say how each table of the file differs from the template that was read from it."""

    def rows(connection: sqlite3.Connection, table: str) -> Counter[int]:
        try:
            return Counter(map(hash, connection.execute(f"select * from {quote(table)}")))
        except sqlite3.Error:
            return Counter()

    with closing(connect(template.now)) as current:
        try:
            _copy_file(current, path, template.uses_wal)
        except sqlite3.Error:  # it is locked, or gone
            return []
        changes = []
        for name in template.ordinary:
            old, new = rows(template.connection, name), rows(current, name)
            went, came = (old - new).total(), (new - old).total()
            counts = {"added": came - went, "changed": min(went, came), "deleted": went - came}
            if words := [f"{count:,} {verb}" for verb, count in counts.items() if count > 0]:
                changes.append(f"{name} ({', '.join(words)})")
        return changes


def _copy_file(connection: sqlite3.Connection, path: Path, uses_wal: bool) -> None:
    # Even a reader leaves two files beside a WAL database. Where they are absent, nothing has it open.
    mode = "immutable=1" if uses_wal and not Path(f"{path}-wal").exists() else "mode=ro"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as source:
        source.execute("select count(*) from sqlite_schema").fetchall()  # a backup would wait for a lock for ever
        source.backup(connection)


def _collations(connection: sqlite3.Connection, shared: bool) -> Mapping[str, Sequence[Order]]:
    orders = fitting_orders(connection)
    StandIns(orders, shares_order=shared).register(connection)
    # Where only we read the indexes, those in an order that we do not know can be sorted again.
    for name in [name for name, fitting in orders.items() if not fitting and not shared]:
        (usual,) = usual_orders(f"collate {quote(name)}").values()
        for count in range(len(usual), 0, -1):
            orders[name] = usual[:count]
            with suppress(sqlite3.IntegrityError):  # it takes two of the keys for one
                connection.execute(f"reindex {quote(name)}")
                break
    return orders


def _drop_unusable_indexes(connection: sqlite3.Connection) -> None:
    """Drop those that only speed up queries and call the application's own functions: they would stop each write."""
    on_expressions = connection.execute(
        "select distinct i.name from sqlite_schema t, pragma_index_list(t.name) i, pragma_index_info(i.name) c"
        """ where t.type = 'table' and t.rootpage and not i."unique" and (i.partial or c.name is null)"""
    )
    for (index,) in on_expressions.fetchall():
        try:
            connection.execute(f"explain reindex main.{quote(index)}").fetchall()
        except sqlite3.OperationalError:
            connection.execute(f"drop index {quote(index)}")


def _run_script(connection: sqlite3.Connection, script: str, path: Path, shared: bool) -> None:
    stand_ins = StandIns(usual_orders(script), shares_order=shared).register(connection)
    for line, statement in _statements(script):
        if "\xa0" in statement:
            _refuse_no_break_space(statement, path, line)
        try:
            connection.execute(statement).fetchall()
        except sqlite3.Error as error:
            raise BadInput(f"{path}:{line}: {error}") from None
        if stand_ins.doubt:
            raise BadInput(f"{path}:{line}: {stand_ins.doubt}; name a database file that the application has made")
    connection.commit()
    connection.execute("pragma writable_schema = reset")  # a dump writes its virtual tables straight into the schema


def _refuse_dangling_references(connection: sqlite3.Connection, script: str, path: Path) -> None:
    """SQLite notices one only when a row is written, and grading would not link the rows."""
    if not (dangling := connection.execute(DANGLING).fetchone()):
        return
    definition, table, column = dangling
    named = [name for (name,) in connection.execute("select name from pragma_table_info(?)", [table])]
    tables = (name for (name,) in connection.execute("select name from sqlite_schema where type = 'table'"))
    cause = unknown(f"column of {table}", column, named) if named else unknown("table", table, tables)
    # SQLite keeps a definition as it was written, from the table's name on.
    start = max(script.find(definition.removeprefix("CREATE TABLE ")), 0)
    reference = re.compile(rf"references\W+{re.escape(table)}\b", re.IGNORECASE).search(script, start)
    line = script.count("\n", 0, reference.start() if reference else start) + 1
    raise BadInput(f"{path}:{line}: a foreign key refers to the {cause}")


def _refuse_no_break_space(statement: str, path: Path, line: int) -> None:
    """SQLite takes one for a letter, so that a column's type and constraints would become part of its name."""
    for token in _NO_BREAK_SPACE.finditer(statement):
        if token[1]:
            line += statement.count("\n", 0, token.start())
            raise BadInput(f"{path}:{line}: this line has a no-break space (U+00A0); type an ordinary one")


def _statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with the line that it starts on. Each piece of the script is looked at once."""
    line, start, opening = 1, 0, ""
    for piece in _UP_TO_A_SEMICOLON.finditer(script):
        # Only a trigger has several pieces, and whether it is over depends on the last alone.
        if piece.end() < len(script) and not sqlite3.complete_statement(opening + piece[0]):
            opening = "create trigger t;"
            continue
        first = comments.end() if (comments := _COMMENTS.match(script, start)) else start
        yield line + script.count("\n", start, first), script[first : piece.end()]
        line, start, opening = line + script.count("\n", start, piece.end()), piece.end(), ""
