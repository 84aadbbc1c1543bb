"""Writes a random scene as a schema, as statements and as a task file."""

import json
import re
from datetime import UTC, datetime

from support.random_work import NUMBERED, VALUES

_DIALECTS = ("sqlite", "postgres", "mysql")  # in the order of the types below
_TYPES = {
    "integer": ("bigint", "bigint", "bigint"),
    "decimal": ("decimal(20, 10)", "numeric", "decimal(20, 10)"),
    "float": ("real", "float8", "double"),
    "text": ("text", "text", "varchar(40)"),
    "boolean": ("boolean", "boolean", "boolean"),
    "json": ("json", "jsonb", "json"),
    "array": (None, "integer[]", None),
    "instant": ("datetime", "timestamptz", "datetime(6)"),
    "bytes": ("blob", "bytea", "blob"),
}
_KEYS = {
    "assigned": ("integer", "serial", "integer auto_increment"),
    "chosen": ("integer", "serial", "integer auto_increment"),
    "text": ("text", "text", "varchar(40)"),
    "uuid": (
        "text default (lower(hex(randomblob(16))))",
        "uuid default gen_random_uuid()",
        "varchar(40) default (uuid())",
    ),
}


class Writer:
    def __init__(self, scene, dialect, random):
        self._scene, self._dialect, self._random = scene, _DIALECTS.index(dialect), random
        self._postgres, self._mysql = dialect == "postgres", dialect == "mysql"

    def schema(self):
        tables = list(self._scene.tables.values())
        statements = [statement for table in tables for statement in self._create(table)]
        if any(link.style == "django" for table in tables for link in table.links):
            types = ", ".join(f"({self._type_number(t.name)}, 'shop', '{t.noun}')" for t in tables if not t.inherits)
            statements[:0] = [
                "create table django_content_type (id integer primary key, app_label text, model text)",
                f"insert into django_content_type values {types}",
            ]
        statements += [self._insert(row, self._scene.rows, with_key=True) for row in self._scene.rows.values()]
        if self._postgres:
            numbered = (table for table in tables if table.key in NUMBERED and not table.inherits)
            statements += [f"select setval('{t.name}_id_seq', max(id)) from {t.name}" for t in numbered]
        if self._mysql:  # which has no index on text
            statements = [
                re.sub(r"(?<=\w) text\b", " varchar(40)", s) if s.startswith("create") else s for s in statements
            ]
        return ";\n".join(statements) + ";\n"

    def statements(self, work):
        rows = {step.row.label: step.row for step in work} | self._scene.rows
        written = []
        for step in work:
            row, only = step.row, "only " * (self._postgres and not self._scene.tables[step.row.table].partitioned)
            if step.action == "insert":
                written.append(self._insert(row, rows, with_key=False))
            elif step.action == "update":
                cells = ", ".join(f"{name} = {sql}" for name, sql in self._cells(row, rows, as_sql=True).items())
                written.append(f"update {only}{row.table} set {cells} where code = '{row.code}'")
            else:
                written.append(f"delete from {only}{row.table} where code = '{row.code}'")
        return written

    def task(self, given_by):
        work = self._scene.work
        inserts = [step.row for step in work if step.action == "insert"]
        # The user names the keys that the agent has to choose.
        chosen = (row for row in inserts if self._scene.tables[row.table].key not in ("assigned", "uuid"))
        named = [value for row in chosen for value in self._key(row, "").values()]
        text = f"request: Please do it. {' and '.join(named)}\n"
        if given_by != "solution":
            entries = [self._entry(step, has_solution=given_by == "both") for step in work]
            text += "expect:\n" + "".join(f"- {entry}\n" for entry in self._random.sample(entries, len(entries)))
        if given_by != "expect":
            text += "solution:\n" + "".join(f"- sql: {{statement: {json.dumps(s)}}}\n" for s in self.statements(work))
        return text

    def _create(self, table):
        if table.inherits:
            return [f"create table {table.name} () inherits ({table.inherits})"]
        parts = ["code text"]
        if table.key != "none":
            is_composite = table.key == "composite"
            parts += ["site text, seat integer"] if is_composite else [f"id {_KEYS[table.key][self._dialect]}"]
        for column in table.columns:
            default = "" if column.default is None else f" default ({self._value(column, column.default, True)})"
            parts.append(f"{column.name} {_TYPES[column.type][self._dialect]}{default}")
        constraints = []
        for link in table.links:
            target = self._scene.tables[link.targets[0]]
            if link.style == "rails":
                parts.append("owner_type text, owner_id integer")
            elif link.style == "django":
                parts.append("content_type_id integer, object_id integer")
                constraints.append("foreign key (content_type_id) references django_content_type (id)")
            else:
                types = {
                    "composite": ("text", "integer"),
                    "text": ("text",),
                    "uuid": (("text", "uuid")[self._postgres],),
                }
                names = [f"{link.name}_{name}" for name in self._key_columns(target)]
                parts += map(" ".join, zip(names, types.get(target.key, ("integer",)), strict=True))
                targets = f" ({', '.join(self._key_columns(target))})" * self._mysql
                constraints.append(f"foreign key ({', '.join(names)}) references {target.name}{targets}")
        key = [*self._key_columns(table), *["code"] * table.partitioned] if table.key != "none" else []
        parts += [f"primary key ({', '.join(key)})"] * bool(key)
        if not table.partitioned:
            return [f"create table {table.name} ({', '.join(parts + constraints)})"]
        return [
            f"create table {table.name} ({', '.join(parts)}) partition by hash (code)",
            *(
                f"create table {table.name}_{n} partition of {table.name} "
                f"{f'({chr(44).join(constraints)})' * bool(constraints)} for values with (modulus 2, remainder {n})"
                for n in range(2)
            ),
        ]

    def _insert(self, row, rows, *, with_key):
        is_given = with_key or self._scene.tables[row.table].key not in ("assigned", "uuid")
        cells = {"code": f"'{row.code}'"} | (self._key(row, "'") if is_given else {}) | self._cells(row, rows, True)
        return f"insert into {row.table} ({', '.join(cells)}) values ({', '.join(cells.values())})"

    def _entry(self, step, has_solution):
        row, table = step.row, self._scene.tables[step.row.table]
        rows = {other.row.label: other.row for other in self._scene.work} | self._scene.rows
        cells = self._cells(row, rows, as_sql=False)
        if step.action == "insert":
            is_linked = any(row.label in self._scene.links_of(other.row) for other in self._scene.work)
            left_out = [column.name for column in table.columns if has_solution and self._random.random() < 0.4]
            key = self._key(row, '"') if is_linked or table.key not in ("assigned", "uuid") else {}
            cells = key | {"code": row.code} | {name: cell for name, cell in cells.items() if name not in left_out}
        where = "" if step.action == "insert" else f", where: {{code: {row.code}}}"
        values = ", ".join(f"{name}: {cell}" for name, cell in cells.items())
        return f"{{{step.action}: {row.table}{where}{f', values: {{{values}}}' * (step.action != 'delete')}}}"

    def _key_columns(self, table):
        return {"none": (), "composite": ("site", "seat")}.get(table.key, ("id",))

    def _key(self, row, mark):
        """Return the row's key. For a new row that the database gives one, it is a label."""
        is_old = row.label in self._scene.rows
        match self._scene.tables[row.table].key:
            case "none":
                return {}
            case "composite":
                return {"site": f"{mark}north{mark}", "seat": str(row.number)}
            case "text":
                return {"id": f"{mark}K-{row.number}{mark}"}
            case "uuid":
                return {"id": f"{mark}00000000-0000-4000-8000-{row.number:012}{mark}" if is_old else f"the-{row.label}"}
            case "assigned" if not is_old:
                return {"id": str(row.number + 700)}
        return {"id": str(row.number)}

    def _cells(self, row, rows, as_sql):
        table, cells, mark = self._scene.tables[row.table], {}, "'" if as_sql else '"'
        for column in (column for column in table.columns if column.name in row.cells):
            cells[column.name] = self._value(column, row.cells[column.name], as_sql)
        for link in (link for link in table.links if link.name in row.cells):
            target = rows.get(row.cells[link.name])
            parent = self._scene.tables[target.table if target else link.targets[0]]
            key = self._key(target, mark) if target else dict.fromkeys(self._key_columns(parent), "null")
            if as_sql and target and parent.key in ("assigned", "uuid") and target.label not in self._scene.rows:
                found = f"select id from {parent.name} where code = '{target.code}'"
                # MySQL reads the table that it writes only through a derived one.
                key = {"id": f"(select id from ({found} limit 1) found)" if self._mysql else f"({found})"}
            if link.style == "rails":
                cells |= {
                    "owner_type": f"{mark}{parent.noun.title()}{mark}" if target else "null",
                    "owner_id": key["id"],
                }
            elif link.style == "django":
                cells |= {
                    "content_type_id": self._type_number(parent.name) if target else "null",
                    "object_id": key["id"],
                }
            else:
                cells |= {f"{link.name}_{name}": value for name, value in key.items()}
        return cells

    def _type_number(self, table):
        return str(1 + list(self._scene.tables).index(table))

    def _value(self, column, position, as_sql):
        if position is None:
            return "null"
        in_a_task, *spellings = VALUES[column.type][position]
        if not as_sql:
            return in_a_task
        sql = self._random.choice(spellings)
        if self._mysql and column.type == "instant":  # MariaDB takes no zone
            return f"'{datetime.fromisoformat(sql[1:-1]).astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}'"
        sql = sql.replace("double precision", "double") if self._mysql else sql
        return f"'\\x{sql[2:]}" if self._postgres and column.type == "bytes" else sql
