"""The files of a suite for a database that exists. The database is only read."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import yaml

from stategrade.core.changes import Table
from stategrade.core.errors import BadInput
from stategrade.core.names import is_note_name, is_prose_name, is_update_time_name, snake_case
from stategrade.core.secrets import url_passwords, without_password
from stategrade.sandbox.stores.base import DeclaredTable, Store
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.suites.databases import locate, read_database
from stategrade.suites.references import Variables
from stategrade.suites.required.rows import linking_columns
from stategrade.suites.required.wording import holds_codes, is_prose, may_hold_prose
from stategrade.suites.table_names import TableNames, type_column_of

# MERGED: Proposes what a suite should say about a database's tables, from their names, types, triggers and rows.
#
# What is left ungraded can hide damage. So a proposal that rests on a name alone is marked as unsure, and is not applied.
_TEXT_TYPE = re.compile(r"|text|clob|string|n?varchar\b.*|character varying.*|\w+ sub_type text", re.IGNORECASE)
_LOG = re.compile(r"(\w+_)?(audit(s|_(trail|events|entries))?|logs?|logged_actions|history|outbox)")
_MADE_UP = re.compile(r"([a-z]+_)?(?=[^\d]*\d)(?=[^a-z]*[a-z])[\w-]{16,}", re.IGNORECASE)  # a UUID, a ULID or a CUID


@dataclass(frozen=True, slots=True)
class Proposal:
    table: str
    column: str | None
    reason: str
    is_sure: bool = True
    target: str | None = None  # of a reference

    @property
    def pattern(self) -> str:
        table = glob.escape(self.table) if self.table else "*"
        return table if self.column is None else f"{table}.{glob.escape(self.column)}"


def to_ignore(store: Store) -> list[Proposal]:
    """Propose the columns that every write of a row changes, and that say nothing about the business."""
    columns = [proposal for table, column in _own_columns(store) for proposal in _as_bookkeeping(store, table, column)]
    unseen = [
        Proposal(name, None, "its changes cannot be seen")
        for name in (store.untracked if isinstance(store, SqliteStore) else ())  # a foreign table takes no writes
        if not any(table.startswith(f"{name}_") for table in store.tables)  # else its storage is graded
    ]
    return [*_merged(columns, list(store.tables.values())), *unseen]


def free_text(store: Store) -> list[Proposal]:
    proposals = []
    for table, column in _own_columns(store):
        is_text = may_hold_prose(table, column) and _TEXT_TYPE.fullmatch(
            store.declared[table.name].types.get(column, "")
        )
        if not is_text or not is_prose_name(column) or holds_codes(column, values := store.sample(table.name, column)):
            continue
        if (is_note_name(column) and not _may_be_the_title(table, column)) or (
            snake_case(column).endswith("reason") and any(map(is_prose, values))
        ):
            proposals.append(Proposal(table.name, column, "no two attempts word it alike"))
        else:
            proposals.append(Proposal(table.name, column, "if the agent words it freely", is_sure=False))
    return proposals


def append_only(store: Store) -> Iterator[Proposal]:
    for name, declared in store.declared.items():
        if _LOG.fullmatch(snake_case(name.rpartition(".")[2])) or name.startswith("audit."):
            if declared.filled_by_trigger:
                yield Proposal(name, None, "a trigger logs the path here, and only the end state counts")
            else:
                yield Proposal(name, None, "if it only logs the path that was taken", is_sure=False)


def generated_keys(store: Store) -> Iterator[Proposal]:
    """Propose the keys that the application makes up, since the database does not."""
    keys = [(table, table.key[0]) for table in store.tables.values() if len(table.key) == 1]
    keys = [(table, key) for table, key in keys if key not in table.generated | linking_columns(table)]
    samples = {table.name: store.sample(table.name, key) for table, key in keys}
    made_up = {name for name, values in samples.items() if values and all(_MADE_UP.fullmatch(str(v)) for v in values)}
    for table, key in keys:
        name = snake_case(key)
        if name not in ("id", "uuid", "guid") and not name.endswith(("_id", "_uuid")):
            continue
        is_own = name in ("id", "uuid", "guid") or TableNames.hints_at(name, table.name)
        if is_own and re.search(r"uuid|guid|^char\(3[26]\)", store.declared[table.name].types.get(key, "").lower()):
            yield Proposal(table.name, key, "a UUID that the application makes")
        elif is_own and table.name in made_up:
            yield Proposal(table.name, key, "its values look random")
        elif name == "id" and made_up and not samples[table.name] and table.columns[key] == "text":
            yield Proposal(table.name, key, "other tables' ids look random")
        else:
            yield Proposal(table.name, key, "if the application makes these ids up", is_sure=False)


def undeclared_references(store: Store) -> Iterator[Proposal]:
    names = TableNames(store.tables.values())
    for table in store.tables.values():
        for column in table.columns:
            if column in table.generated | linking_columns(table) or type_column_of(table, column):
                continue
            if parent := names.of_column(table, column):
                reason = "named like a foreign key, and not declared as one"
                yield Proposal(table.name, column, reason, target=f"{parent.name}.{parent.key[0]}")


def _own_columns(store: Store) -> Iterator[tuple[Table, str]]:
    for table in store.tables.values():
        keys = {*table.key, *table.generated, *linking_columns(table)}
        yield from ((table, column) for column in table.columns if column not in keys)


def _may_be_the_title(table: Table, column: str) -> bool:
    """Calendars and issue trackers call a title `summary`."""
    has_a_title = any(snake_case(other) in ("title", "name", "subject") for other in table.columns)
    return snake_case(column) == "summary" and not has_a_title


def _as_bookkeeping(store: Store, table: Table, column: str) -> Iterator[Proposal]:
    name = snake_case(column)
    if is_update_time_name(column) and table.columns[column] != "boolean":
        is_sure = "changed" not in name  # which may be when a status or a price changed
        yield Proposal(table.name, column, f"{'' if is_sure else 'if it is only '}the time of the last write", is_sure)
    elif name in ("lock_version", "row_version"):
        yield Proposal(table.name, column, "it counts writes, and the path does not count")
    elif store.declared[table.name].types.get(column) == "tsvector":
        yield Proposal(table.name, column, "a search index of other columns")


def _merged(proposals: Sequence[Proposal], tables: Sequence[Table]) -> Iterator[Proposal]:
    """One entry for a column that several tables have, if the same is proposed for all of them."""
    having = Counter(column.lower() for table in tables for column in table.columns)
    alike = Counter(replace(proposal, table="") for proposal in proposals)
    for_all = {p for p, count in alike.items() if 1 < count == having[str(p.column).lower()]}
    yield from (p for p in alike if p in for_all)
    yield from (p for p in proposals if replace(p, table="") not in for_all)


_POLICY = """\
You are the service desk's agent. Help the user with your tools, and change only what their request needs.
"""
_TOOLS = """\
# With neither `server` nor `tools`, your own agent brings its tools and is handed each attempt's database.
# server:
#   command: [node, server.js]  # any MCP server, started in this folder for each attempt
#   env: {{{variable}: "{{{placeholder}}}"}}  # under the name that your server reads
# tools: tools.py  # or Python functions
"""
_TASK = """\
# Delete this task once you have your own: doing nothing passes it, which `stategrade audit` calls an error.
# It needs no change, so any write fails it. For a task that does, list every change, as in:
# expect:
#   - {{update: {table}, where: {{{key}: ...}}, values: {{{column}: ...}}}}
#   - {{insert: {table}, values: {{{column}: ...}}}}
request: What can you help me with? Please do not change anything yet.
expect: []
solution:
  - say: I can look up your records and change them. What do you need?
"""


def draft_files(database: str, folder: Path) -> dict[str, str]:
    """`database` is as the command line gives it, and `folder` is where the suite will be."""
    store = read_database(database)
    tables = list(store.declared.values())
    if not tables:
        raise BadInput(f"{without_password(database)}: there is no table to grade")
    location = locate(database, Path(), Variables())
    is_file = isinstance(location, Path) and location.suffix != ".py"
    variable, placeholder = ("DATABASE_FILE", "database_path") if is_file else ("DATABASE_URL", "database_url")
    parts = [
        f"policy: policy.md\n{_database_line(database, location, folder)}\n",
        _TOOLS.format(variable=variable, placeholder=placeholder),
        _section("ignore", "Stored and shown, but never graded", to_ignore(store)),
        _section("free_text", "Any wording will do where a task writes these; other changes count", free_text(store)),
        _section("append_only", "New rows are not graded; deleting or changing one counts", append_only(store)),
        _section("generated", "Keys whose values mean nothing, beside those the database fills", generated_keys(store)),
        _section("references", "Renamed keys are followed through these", undeclared_references(store)),
    ]
    return {
        "suite.yaml": "\n".join(filter(None, parts)),
        "policy.md": _POLICY,
        "tasks/changes-nothing.yaml": _first_task(tables),
    }


def _database_line(given: str, location: Path | str, folder: Path) -> str:
    note = "only ever read"
    holding = [name for name, value in os.environ.items() if value == given and re.fullmatch(r"[A-Z]\w*", name)]
    if isinstance(location, Path):
        named = re.sub(r"^(?=~)", "./", os.path.relpath(location.resolve(), folder.resolve())).replace("${", "$${")
    elif "${" in given and not any(url_passwords(given)):
        named = given
    elif holding:
        named = f"${{{min(holding, key=lambda name: (name != 'DATABASE_URL', name))}}}"
    elif (named := _without_credential(location)) != location:
        note += "; the password comes from PGPASSWORD or ~/.pgpass"
    return f"database: {_scalar(named)}  # {note}"


def _without_credential(url: str) -> str:
    for password in sorted(url_passwords(url), key=len, reverse=True):
        url = url.replace(f":{password}@", "@", 1)
    place, _, query = url.partition("?")
    kept = "&".join(pair for pair in query.split("&") if not pair.partition("=")[0].endswith("password"))
    return f"{place}?{kept}" if kept else place


def _section(key: str, heading: str, proposals: Iterable[Proposal]) -> str:
    entries = [(_entry(proposal), proposal.reason) for proposal in sorted(proposals, key=lambda p: not p.is_sure)]
    if not entries:
        return ""
    width = min(max(len(entry) for entry, _ in entries), 48)
    return f"# {heading}:\n{key}:\n" + "".join(f"  {entry:{width}}  # {reason}\n" for entry, reason in entries)


def _entry(proposal: Proposal) -> str:
    if proposal.target is not None:
        return f"{_scalar(proposal.pattern)}: {_scalar(proposal.target)}"
    return f"{'' if proposal.is_sure else '# '}- {_scalar(proposal.pattern)}"


def _first_task(tables: Sequence[DeclaredTable]) -> str:
    table = max((declared.table for declared in tables), key=lambda table: (bool(table.key), len(table.columns)))
    columns = [*table.key, *(column for column in table.columns if column not in table.key)] or ["id"]
    changed = next((column for column in columns if column in ("status", "state")), columns[-1])
    return _TASK.format(table=_scalar(table.name), key=_scalar(columns[0]), column=_scalar(changed))


def _scalar(text: str) -> str:
    """On one line, so that it may stand in a comment too."""
    if re.fullmatch(r"[\w./][\w./-]*", text, re.ASCII) and text.lower() != "null":
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).strip()
