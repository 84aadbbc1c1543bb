"""Load a suite's SQLite database, from a database file or a SQL script."""

import hashlib
import re
import sqlite3
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.io.text import SQLITE_HEADER, digest, read_text
from stategrade.core.limits import MAX_DATA_SIZE
from stategrade.sandbox.stores import disk
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.net_changes import subtract_streams
from stategrade.sandbox.stores.sqlite.collations import (
    EmulatedCollations,
    Order,
    find_matching_orders,
    list_candidate_orders,
)
from stategrade.sandbox.stores.sqlite.foreign_keys import DANGLING_REFERENCES, runs_without_foreign_keys
from stategrade.sandbox.stores.sqlite.schema import (
    Layout,
    StoredTable,
    as_stored_table,
    read_layout,
    read_tables,
)
from stategrade.sandbox.stores.sqlite.snapshot import LARGEST_IN_MEMORY, measure_size, take_snapshot
from stategrade.sandbox.stores.sqlite.tokens import COMMENT
from stategrade.sandbox.stores.sqlite.virtual_changes import VirtualTables
from stategrade.sandbox.stores.sqlite.virtual_tables import read_virtual_tables

# Each function, and the position of the argument that names a time.
_FUNCTIONS = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


_OLDEST_SQLITE = (3, 37)
_WAL_VERSIONS = b"\2\2"  # at byte 18 of the header
_COMMENTS = re.compile(rf"(?:\s++|{COMMENT})*+", re.DOTALL)
_QUOTED = r"""'[^']*+'?|"[^"]*+"?|`[^`]*+`?|\[[^\]]*+\]?"""
_UP_TO_A_SEMICOLON = re.compile(rf"""(?:[^;'"`\[/-]++|{_QUOTED}|{COMMENT}|[/-])*+;?""", re.DOTALL)
_NO_BREAK_SPACE = re.compile(rf"{_QUOTED}|{COMMENT}|(\xa0)", re.DOTALL)


@dataclass(frozen=True)
class Template:
    """This is the database that every attempt starts from. Nothing writes to it."""

    connection: sqlite3.Connection
    ordinary: Mapping[str, StoredTable]
    virtual: VirtualTables
    unreadable: Sequence[str]  # virtual tables that need the application's own code
    layout: Layout
    collations: Mapping[str, Sequence[Order]]  # the candidate orders for each of the application's collations
    foreign_keys: bool
    tools_choose_foreign_keys: bool
    now: datetime
    path: Path
    is_script: bool
    uses_wal: bool
    file: Path | None  # what `connection` has open, unless the database is small enough to be in memory

    @property
    def file_name(self) -> str:
        return f"{self.path.stem}.db" if self.is_script else self.path.name

    @cached_property
    def tables(self) -> Mapping[str, StoredTable]:
        return {**self.ordinary, **{name: as_stored_table(v.table) for name, v in self.virtual.tables.items()}}

    def compute_digest(self) -> str:
        """Digest the pages, without the header, which holds SQLite's own version."""
        if self.file is None:
            return digest(self.connection.serialize()[100:] if self.tables else b"")  # with no table it has no pages
        with self.file.open("rb") as file:
            file.seek(100)
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def has_own_collation(self, table: str) -> bool:
        """Return whether the table's definition names one of the application's collations."""
        return bool(self.collations and list_candidate_orders(self.layout.definitions[table, "table"]))


def load_template(path: Path, now: datetime, *, shared: bool = False, foreign_keys: bool | None = None) -> Template:
    """Load a database file or a SQL script. Set `shared` if the application itself will open the copies."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise BadInput(f"this Python has SQLite {sqlite3.sqlite_version}, and stategrade needs 3.37 or later")
    name = f"sqlite {shared} {path.resolve()}"
    disk.prepared_files.pop(name, None)
    with ExitStack() as cleanup:
        template = _load(path, now, shared, foreign_keys, (disk.inherited_files or {}).get(name), cleanup)
        if template.file:
            if not template.collations:  # otherwise its indexes may have been rebuilt, which would mislead a worker
                disk.prepared_files[name] = template.file
            weakref.finalize(template, cleanup.pop_all().close)
    return template


def _load(
    path: Path, now: datetime, shared: bool, foreign_keys: bool | None, file: Path | None, cleanup: ExitStack
) -> Template:
    """Load the template from its source, or from the `file` that the run's driver has made of it."""
    try:
        with path.open("rb") as opened:
            header = opened.read(20)
        is_script = not header.startswith(SQLITE_HEADER)
        uses_wal = not is_script and header.endswith(_WAL_VERSIONS)
        if file and file.exists():
            connection = connect(now, f"{file.as_uri()}?immutable=1")
        else:
            with closing(connect(now) if is_script else _open_source(path.resolve(), uses_wal)) as source:
                if is_script:
                    script = read_text(path, MAX_DATA_SIZE)
                    _run_script(source, script, path, shared)
                    if foreign_keys is not False:
                        _refuse_dangling_references(source, script, path)
                file = take_snapshot(source, path, cleanup) if measure_size(source) > LARGEST_IN_MEMORY else None
                connection = connect(now, file or ":memory:")
                if file is None:
                    source.backup(connection)
        collations = _set_up_collations(connection, shared)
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
            path=path,
            is_script=is_script,
            uses_wal=uses_wal,
            file=file,
        )
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    except sqlite3.Error as error:
        raise BadInput(f"{path}: {error}") from None


def list_changed_tables(template: Template, path: Path) -> list[str]:
    """Describe how each table of the file differs from the template that was loaded from it."""

    def rows(connection: sqlite3.Connection, table: str) -> Iterator[int]:
        with suppress(sqlite3.Error):
            yield from map(hash, connection.execute(f"select * from {quote(table)}"))

    with closing(connect(template.now, "")) as current:  # a temporary file, so that the source's lock is soon released
        try:
            with closing(_open_source(path, template.uses_wal)) as source:
                source.backup(current)
        except sqlite3.Error:  # it is locked, or gone
            return []
        changes = []
        for name in template.ordinary:
            signed = subtract_streams(rows(current, name), rows(template.connection, name))
            removed, added = (-signed).total(), (+signed).total()
            counts = {"added": added - removed, "changed": min(removed, added), "deleted": removed - added}
            if words := [f"{count:,} {verb}" for verb, count in counts.items() if count > 0]:
                changes.append(f"{name} ({', '.join(words)})")
        return changes


def connect(now: datetime, path: Path | str = ":memory:", timeout: float = 5) -> sqlite3.Connection:
    """Open a connection whose clock is fixed at `now`."""
    connection = sqlite3.connect(
        path, timeout, isolation_level=None, check_same_thread=False, uri=isinstance(path, str)
    )
    _fix_clock(connection, now)
    return connection


def _fix_clock(connection: sqlite3.Connection, now: datetime) -> None:
    """Replace SQLite's date functions, so that defaults, triggers and queries agree with `db.now`."""
    moment = now.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    for name in _FUNCTIONS:
        connection.create_function(name, -1, partial(_call_date_function, name, moment), deterministic=True)
    for keyword, name in _KEYWORDS.items():
        connection.create_function(keyword, 0, partial(_call_date_function, name, moment), deterministic=True)


def _call_date_function(name: str, moment: str, *given: Any) -> Any:
    arguments, position = list(given), _FUNCTIONS[name]
    named = str(arguments[position]).lower() if len(arguments) > position else "now"
    if named in ("now", "subsec", "subsecond"):
        arguments[position : position + 1] = [moment] if named == "now" else [moment, named]
    return _get_plain_connection().execute(f"select {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]


@cache
def _get_plain_connection() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


def _open_source(path: Path, uses_wal: bool) -> sqlite3.Connection:
    # Even a reader creates two files beside a WAL database. If they are absent, nothing has it open.
    mode = "immutable=1" if uses_wal and not Path(f"{path}-wal").exists() else "mode=ro"
    with ExitStack() as stack:
        source = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)))
        source.execute("select count(*) from sqlite_schema").fetchall()  # a backup would wait for a lock for ever
        stack.pop_all()
    return source


def _set_up_collations(connection: sqlite3.Connection, shared: bool) -> Mapping[str, Sequence[Order]]:
    """Register emulations of the application's collations, and return the candidate orders of each."""
    orders = find_matching_orders(connection)
    EmulatedCollations(orders, shares_order=shared).register(connection)
    # If only we read the indexes, an index in an unknown order can be rebuilt in an order that we know.
    for name in [name for name, matching in orders.items() if not matching and not shared]:
        (usual,) = list_candidate_orders(f"collate {quote(name)}").values()
        for count in range(len(usual), 0, -1):
            orders[name] = usual[:count]
            with suppress(sqlite3.IntegrityError):  # this order treats two different keys as equal
                connection.execute(f"reindex {quote(name)}")
                break
    return orders


def _drop_unusable_indexes(connection: sqlite3.Connection) -> None:
    """Drop the non-unique indexes that call the application's own functions. They would make every write fail."""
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
    emulated = EmulatedCollations(list_candidate_orders(script), shares_order=shared).register(connection)
    for line, statement in _split_statements(script):
        if "\xa0" in statement:
            _refuse_no_break_space(statement, path, line)
        try:
            connection.execute(statement).fetchall()
        except sqlite3.Error as error:
            raise BadInput(f"{path}:{line}: {error}") from None
        if emulated.doubt:
            raise BadInput(f"{path}:{line}: {emulated.doubt}; name a database file that the application has made")
    connection.commit()
    connection.execute("pragma writable_schema = reset")  # a dump writes its virtual tables straight into the schema


def _refuse_dangling_references(connection: sqlite3.Connection, script: str, path: Path) -> None:
    """Raise `BadInput` if a foreign key refers to a table or a column that does not exist.

    SQLite would notice only when a row is written, and grading would not link the rows.
    """
    if not (dangling := connection.execute(DANGLING_REFERENCES).fetchone()):
        return
    definition, table, column = dangling
    named = [name for (name,) in connection.execute("select name from pragma_table_info(?)", [table])]
    tables = (name for (name,) in connection.execute("select name from sqlite_schema where type = 'table'"))
    cause = describe_unknown(f"column of {table}", column, named) if named else describe_unknown("table", table, tables)
    # SQLite keeps a definition as it was written, from the table's name on.
    start = max(script.find(definition.removeprefix("CREATE TABLE ")), 0)
    reference = re.compile(rf"references\W+{re.escape(table)}\b", re.IGNORECASE).search(script, start)
    line = script.count("\n", 0, reference.start() if reference else start) + 1
    raise BadInput(f"{path}:{line}: a foreign key refers to the {cause}")


def _refuse_no_break_space(statement: str, path: Path, line: int) -> None:
    """Raise `BadInput` for a no-break space outside quotes and comments.

    SQLite treats it as a letter, so a column's type and constraints would become part of its name.
    """
    for token in _NO_BREAK_SPACE.finditer(statement):
        if token[1]:
            line += statement.count("\n", 0, token.start())
            raise BadInput(f"{path}:{line}: this line has a no-break space (U+00A0); type an ordinary one")


def _split_statements(script: str) -> Iterator[tuple[int, str]]:
    """Yield each statement with the line that it starts on, in one pass over the script."""
    line, start, opening = 1, 0, ""
    for piece in _UP_TO_A_SEMICOLON.finditer(script):
        # Only a trigger has several semicolons, and its last piece alone shows whether it is complete.
        if piece.end() < len(script) and not sqlite3.complete_statement(opening + piece[0]):
            opening = "create trigger t;"
            continue
        first = comments.end() if (comments := _COMMENTS.match(script, start)) else start
        yield line + script.count("\n", start, first), script[first : piece.end()]
        line, start, opening = line + script.count("\n", start, piece.end()), piece.end(), ""
