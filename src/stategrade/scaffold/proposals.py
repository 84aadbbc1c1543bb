"""Proposes what a suite should say about a database's tables, from their names, types, triggers and rows.

What is left ungraded can hide damage. So a proposal that rests on a name alone is marked as unsure, and is not applied.
"""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stategrade.core.changes import Table
from stategrade.core.names import is_note_name, is_prose_name, is_update_time_name, snake_case
from stategrade.sandbox.sqlite_memory import SqliteStore
from stategrade.sandbox.stores import Store
from stategrade.suites.required.rows import linking_columns
from stategrade.suites.required.wording import holds_codes, is_prose, may_hold_prose
from stategrade.suites.table_names import TableNames, type_column_of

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
