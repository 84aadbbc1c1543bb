"""Track what any connection commits to a copy, without reading the unchanged rows.

Triggers log the keys of the rows that are written, and those rows are compared with the template's. Comparing more
rows than have changed is harmless, so a collation that ignores case cannot hide a change.

Two kinds of write fire no trigger. A cascade is followed through the foreign keys, and a table that it may reach from
another database is compared in full. After any `truncate` or `alter table` on the server, or a change to the copy's
schema, the other rows are verified by checksum.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from time import monotonic

import pymysql
from pymysql.cursors import SSCursor

from stategrade.core.changes import ForeignKey
from stategrade.core.errors import InfrastructureError
from stategrade.sandbox.stores.mysql.blueprint import OWN_PREFIX, list_objects, read_definitions
from stategrade.sandbox.stores.mysql.cells import (
    Cell,
    decode_row,
    format_cell,
    format_digest,
    format_select_list,
    format_stored,
)
from stategrade.sandbox.stores.mysql.schema import Relation
from stategrade.sandbox.stores.mysql.source import Connection, Source
from stategrade.sandbox.stores.mysql.statements import name_sources, quote
from stategrade.sandbox.stores.net_changes import (
    SCHEMA_TABLE,
    ChangeLedger,
    Counts,
    Definitions,
    Shape,
    diff_schemas,
    subtract_streams,
)

_WRITTEN, _MAY_CASCADE, _GIVEN_KEY = "0", "1", "2"  # the kinds of entry in the log
_MAX_VALUES = 2000  # in a condition; past this the whole table is compared
_MAX_IDENTITY = 8  # columns, for a table without a key
_ALL_ROWS = "true"
_COUNTERS = (
    "show global status where variable_name in"
    " ('Com_truncate', 'Com_alter_table', 'Com_rename_table', 'Com_create_index', 'Com_drop_index', 'Uptime')"
)
_PART = re.compile(r"  (?:(CONSTRAINT|[A-Z ]*KEY) )?`((?:[^`]|``)*)`|  (PRIMARY KEY)")

Literals = Mapping[str, str]  # some of a row's values, as SQL
Marks = dict[tuple[str, ...], set[tuple[str, ...]]]  # for some columns, the values of the rows that may have changed


def list_logs(template: str, copy: str) -> list[str]:
    """Return a copy's log for tables that roll back, and the one for those that do not. Its sessions list neither."""
    return [f"{template}.{OWN_PREFIX}{kind}_{copy.rpartition('_')[2]}" for kind in ("log", "myisam_log")]


def read_checksum(connection: Connection, database: str, relation: Relation, where: str = _ALL_ROWS) -> object:
    digest, table = format_digest(relation.columns.values()), f"{quote(database)}.{quote(relation.table.name)}"
    return connection.run(f"select count(*), sum({digest}) from {table} where {where}")


class Tracking:
    """This holds what the trackers of a run share."""

    def __init__(
        self, source: Source, template: str, relations: Mapping[str, Relation], linked: Collection[str]
    ) -> None:
        self.source, self.template, self.relations = source, template, relations
        self.checksums: dict[str, object] = {}  # of the template's tables
        self.schema: tuple[Shape, Definitions] | None = None  # of a fresh copy
        self.children: dict[str, list[tuple[str, ForeignKey]]] = defaultdict(list)
        for name, relation in relations.items():
            for link in relation.cascades:
                self.children[link.table].append((name, link))
        self.unlogged: set[str] = set()  # the tables that a cascade from a linked database may reach
        reached = {n for n, r in relations.items() for key in r.outside_keys if key.cascades and key.database in linked}
        while reached:
            self.unlogged |= reached
            reached = {child for name in reached for child, _ in self.children[name]} - self.unlogged

    @cached_property
    def identities(self) -> dict[str, tuple[str, ...]]:
        """Return the columns by which each table's rows are found. They need not be unique."""

        def choose(relation: Relation) -> tuple[str, ...]:
            moved = {column for link in relation.cascades for column in link.columns}
            key = relation.table.key or [column for column in relation.columns if column not in moved]
            return self.keep_plain(relation.table.name, key)[:_MAX_IDENTITY]

        return {name: choose(relation) for name, relation in self.relations.items()}

    @cached_property
    def logged(self) -> dict[str, tuple[str, ...]]:
        """Return the columns that each table's triggers log."""
        targets = {name: [c for _, link in self.children[name] for c in link.targets] for name in self.relations}
        return {name: self.keep_plain(name, [*own, *targets[name]]) for name, own in self.identities.items()}

    def keep_plain(self, table: str, names: Iterable[str]) -> tuple[str, ...]:
        columns = self.relations[table].columns
        return tuple(name for name in dict.fromkeys(names) if name in columns and columns[name].is_plain)

    def install(self, connection: Connection, copy: str) -> list[str]:
        """Create the logs and their triggers, before the user's triggers, which may fail. Return the logs."""
        logs = dict(zip(("InnoDB", "MyISAM"), list_logs(self.template, copy), strict=True))
        engines = {name: "InnoDB" if r.engine == "InnoDB" else "MyISAM" for name, r in self.relations.items()}
        columns = "id serial primary key, source int, kind tinyint, cells mediumtext"
        statements = [f"create table {logs[engine]} ({columns}) engine {engine}" for engine in {*engines.values()}]
        for number, name in enumerate(self.relations):
            statements += self._format_triggers(number, name, logs[engines[name]])
        if statements:
            connection.run(";".join(statements))
        return [logs[engine] for engine in sorted({*engines.values()})]

    def _format_triggers(self, number: int, name: str, log: str) -> Iterator[str]:
        relation = self.relations[name]

        def format_entry(kind: str, row: str) -> str:
            def encode(column: str) -> str:
                described = relation.columns[column]
                cell = format_cell(described, row)
                return f"ifnull(hex({cell if described.kind == 'bytes' else f'convert({cell} using utf8mb4)'}), '-')"

            return f"({number}, {kind}, concat_ws(',', {', '.join(map(encode, self.logged[name])) or 'null'}))"

        links = [c for _, link in self.children[name] for c in link.targets]
        links += (c for link in relation.cascades for c in link.columns if links)
        kept = " and ".join(f"cast(old.{c} as binary) <=> cast(new.{c} as binary)" for c in map(quote, links))
        updated = f"if({kept or 'true'}, {_WRITTEN}, {_MAY_CASCADE})"
        insert = f"insert into {log} (source, kind, cells) values"
        bodies = {
            "after insert": f"{insert} {format_entry(_MAY_CASCADE, 'new.')}",
            "after update": f"{insert} {format_entry(updated, 'old.')}, {format_entry(updated, 'new.')}",
            "after delete": f"{insert} {format_entry(_MAY_CASCADE, 'old.')}",
        }
        if relation.counter:  # it is still 0 here, unless the writer gave a value
            key = f"new.{quote(relation.counter)}"
            bodies["before insert"] = f"if {key} <> 0 then {insert} ({number}, {_GIVEN_KEY}, {key}); end if"
        for event, body in bodies.items():
            yield (  # the handler lets writes go on after a column was dropped or renamed
                f"create trigger {OWN_PREFIX}{number}_{event.replace(' ', '_')} {event} on {quote(name)} for each row"
                f" begin declare continue handler for 1054 begin end; {body}; end"
            )


class Tracker:
    """This tracks the changes to one copy."""

    def __init__(
        self, tracking: Tracking, connection: Connection, copies: Mapping[str, str], logs: Sequence[str]
    ) -> None:
        """`copies` has the name of each of the attempt's copies on the server, by that of its source."""
        self._tracking, self._relations, self._logs = tracking, tracking.relations, logs
        self._copies, self._copy = copies, copies[tracking.source.name]
        self.ledger = ChangeLedger({name: relation.table for name, relation in self._relations.items()})
        self._first_listing = self._list_objects(connection)
        self._first_schema = self._schema = tracking.schema = tracking.schema or self._read_schema(connection)
        self._whole = set(tracking.unlogged)  # the tables that may have changed without their triggers
        self._entries = 0
        self.differences: dict[str, Counts] = {}  # from the template

    def start(self, connection: Connection) -> None:
        """Note the server's state, just before the copy is first used."""
        self._started = monotonic()
        self._first_counters = self._counters = self._read_counters(connection)

    def refresh(self, connection: Connection, *, is_final: bool = False) -> None:
        """Read what was committed, and update the ledger."""
        counters = self._read_counters(connection)
        # A statement is counted when it starts, so the last look cannot rely on an earlier one.
        is_suspect = counters != (self._first_counters if is_final else self._counters)
        is_suspect |= self._list_objects(connection) != self._first_listing or self._schema != self._first_schema
        self._counters = counters
        if is_suspect:
            self._schema = self._read_schema(connection)
            self.ledger.set(SCHEMA_TABLE.name, diff_schemas(*self._schema, *self._first_schema))
        connection.run("start transaction with consistent snapshot")
        entries = self._read_log(connection, f"kind <> {_GIVEN_KEY}")
        if is_suspect or self._tracking.unlogged or len(entries) != self._entries:
            shape, first_shape = self._schema[0], self._first_schema[0]
            self._whole |= {name for name in self._relations if not set(first_shape[name]) <= set(shape.get(name, ()))}
            conditions = self._find_written_rows(connection, entries)
            if is_suspect:
                self._whole |= {n for n in self._relations if not self._is_rest_unchanged(connection, n, conditions)}
            conditions |= dict.fromkeys(self._whole, _ALL_ROWS)
            for name, where in sorted(conditions.items()):
                self.differences[name] = self._compare(connection, name, where)
                self.ledger.set(name, self.differences[name])
            self._entries = len(entries)
        connection.run("commit")
        self._release_logs(connection)

    def _release_logs(self, connection: Connection) -> None:
        """Clear the mark that reading leaves on a log. With it, MariaDB fails the triggers under `lock tables`."""
        for log in self._logs if self._tracking.source.is_mariadb else ():
            with suppress(pymysql.OperationalError):  # a writer has a transaction open
                connection.run(f"lock tables {log} read nowait; unlock tables")

    @property
    def has_new_schema(self) -> bool:
        return self._schema != self._first_schema

    def find_log_ends(self, connection: Connection) -> list[str]:
        return [connection.run(f"select coalesce(max(id), 0) from {log}")[0][0] for log in self._logs]

    def rewind(self, connection: Connection, ends: Sequence[str]) -> None:
        """Go on with a copy whose rows have been put back to when the logs had these ends, which remade triggers."""
        self._first_listing = self._list_objects(connection)
        self.start(connection)
        self.refresh(connection)
        for log, end in zip(self._logs, ends, strict=True):
            connection.run(f"delete from {log} where id > {end}")
        self._release_logs(connection)
        self._entries = -1
        self.ledger.mark_start()

    def list_given_keys(self, connection: Connection, table: str) -> set[str]:
        """Return the values that writers gave the table's counter column."""
        where = f"kind = {_GIVEN_KEY} and source = {list(self._relations).index(table)}"
        return {cells for _, _, cells in self._read_log(connection, where)}

    def _read_log(self, connection: Connection, where: str) -> list[tuple[str, str, str]]:
        return [
            row for log in self._logs for row in connection.run(f"select source, kind, cells from {log} where {where}")
        ]

    def _find_written_rows(self, connection: Connection, entries: Iterable[tuple[str, str, str]]) -> dict[str, str]:
        """Return, for each table that was written, a condition that every changed row meets before and after."""
        tracking, names = self._tracking, list(self._relations)
        marks: dict[str, Marks] = defaultdict(lambda: defaultdict(set))
        parents: dict[str, list[Literals]] = defaultdict(list)

        def mark(table: str, cells: Sequence[Cell], *, may_cascade: bool) -> None:
            columns, identity = self._relations[table].columns, tracking.identities[table]
            row = {c: format_stored(columns[c], cell) for c, cell in zip(tracking.logged[table], cells, strict=False)}
            marks[table][identity].add(tuple(row[column] for column in identity))
            if may_cascade and tracking.children[table]:
                parents[table].append(row)

        for number, kind, cells in set(entries):
            table = names[int(number)]
            logged = zip(tracking.logged[table], cells.split(","), strict=False)
            columns = self._relations[table].columns
            mark(
                table,
                [_decode_hex(text, columns[c].kind == "bytes") for c, text in logged],
                may_cascade=kind == _MAY_CASCADE,
            )
        followed: set[tuple[str, tuple[str, ...], tuple[str, ...]]] = set()
        while parents:
            parent, rows = parents.popitem()
            for child, link in tracking.children[parent]:
                plain = tracking.keep_plain(child, link.columns)
                pairs = {c: t for c, t in zip(link.columns, link.targets, strict=True) if c in plain and t in rows[0]}
                own = tuple(pairs)
                values = {tuple(row[target] for target in pairs.values()) for row in rows}
                values = {value for value in values if "null" not in value and (child, own, value) not in followed}
                followed.update((child, own, value) for value in values)
                marks[child][own] |= values
                for found in self._read_children(connection, child, own, values):
                    mark(child, found, may_cascade=True)
        return {table: where for table, own in marks.items() if (where := _format_condition(own))}

    def _read_children(
        self, connection: Connection, table: str, columns: tuple[str, ...], values: Iterable[tuple[str, ...]]
    ) -> Iterator[tuple[Cell, ...]]:
        listed = format_select_list(self._relations[table].columns[c] for c in self._tracking.logged[table]) or "1"
        remaining = iter(values)
        while batch := set(islice(remaining, _MAX_VALUES)):
            for database in [self._tracking.template, *([] if table in self._whole else [self._copy])]:
                where = _format_condition({columns: batch})
                yield from connection.run(f"select {listed} from {database}.{quote(table)} where {where}")

    def _is_rest_unchanged(self, connection: Connection, name: str, conditions: Mapping[str, str]) -> bool:
        """Return whether the rows that were not written are as in the template."""
        if name in self._whole or conditions.get(name) == _ALL_ROWS:
            return True
        relation = self._relations[name]
        if name not in conditions:
            return read_checksum(connection, self._copy, relation) == self._tracking.checksums[name]
        rest = f"({conditions[name]}) is not true"
        now, before = (
            read_checksum(connection, each, relation, rest) for each in (self._copy, self._tracking.template)
        )
        return now == before

    def _compare(self, connection: Connection, name: str, where: str) -> Counts:
        """Return how the rows that meet the condition differ from the template's."""
        columns, present = self._relations[name].columns.values(), self._schema[0].get(name)

        def read(through: Connection, database: str, present: Collection[str] | None) -> Iterator[tuple[Cell, ...]]:
            with through.cursor(SSCursor) as cursor:
                cursor.execute(
                    f"select {format_select_list(columns, present)} from {database}.{quote(name)} where {where}"
                )
                yield from cursor.fetchall_unbuffered()

        now = () if present is None else read(connection, self._copy, present)
        if where == _ALL_ROWS:  # side by side, so that neither is held in memory
            with self._tracking.source.connect() as other:
                differing = subtract_streams(now, read(other, self._tracking.template, None))
        else:
            differing = subtract_streams([*now], read(connection, self._tracking.template, None))
        counts: Counts = Counter()
        for cells, count in differing.items():
            counts[json.dumps(decode_row(columns, cells))] += count
        return counts

    def _read_counters(self, connection: Connection) -> dict[str, str]:
        elapsed, counters = monotonic() - self._started, dict(connection.run(_COUNTERS))
        if int(counters.pop("Uptime")) + 1 < elapsed:  # an application may have lost writes, with any message
            raise InfrastructureError("sandbox", "MySQL restarted during the attempt")
        return counters

    def _list_objects(self, connection: Connection) -> object:
        views = "select table_name, view_definition, check_option, security_type from information_schema.views"
        return list_objects(connection, self._copy), connection.run(f"{views} where table_schema = %s", self._copy)

    def _read_schema(self, connection: Connection) -> tuple[Shape, Definitions]:
        """Read each table's columns, and all definitions with the source's name in place of the copy's."""
        shape: dict[str, list[str]] = {}
        definitions = {}
        for each in read_definitions(connection, self._copy, list_objects(connection, self._copy)):
            text = name_sources(each.sql, self._copies)
            if each.kind != "table":
                name = each.kind if each.table == each.name else f"{each.kind} {each.name}"
                definitions[each.table, name] = text
                continue
            shape[each.name], rest = [], []
            for line in re.sub(r"(?m)^(\).*?) AUTO_INCREMENT=\d+", r"\1", text).split("\n")[1:]:
                if not (part := _PART.match(line)):
                    rest.append(line.strip(" ),"))
                    continue
                kind = "column" if not (part[1] or part[3]) else "constraint" if part[1] == "CONSTRAINT" else "index"
                name = (part[2] or "PRIMARY").replace("``", "`")
                shape[each.name] += [name] * (kind == "column")
                definitions[each.name, f"{kind} {name}"] = line.strip(" ,")
            definitions[each.name, "table"] = " ".join(rest)
        return shape, definitions


def _decode_hex(text: str, is_bytes: bool) -> Cell:
    if text == "-":
        return None
    return bytes.fromhex(text) if is_bytes else bytes.fromhex(text).decode(errors="replace")


def _format_condition(marks: Marks) -> str:
    """Return SQL for the rows that have any of the marked values, or "" if there are none."""
    if marks.get(()) or sum(map(len, marks.values())) > _MAX_VALUES:
        return _ALL_ROWS
    tests = []
    for columns, values in marks.items():
        names = [*map(quote, columns)]
        if len(names) == 1 and (present := [value for (value,) in values if value != "null"]):
            tests.append(f"{names[0]} in ({', '.join(present)})")
            values = values & {("null",)}
        tests += (" and ".join(map(" <=> ".join, zip(names, row, strict=True))) for row in values)
    return " or ".join(tests)
