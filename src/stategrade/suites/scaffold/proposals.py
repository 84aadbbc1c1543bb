"""Propose the grading keys of suite.yaml from a database's names, types, triggers and rows.

Anything left ungraded can hide damage. So a proposal that rests only on a name is marked as unsure, and the draft has
it as a comment.
"""

import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from stategrade.core.changes import Table
from stategrade.core.column_names import is_note_name, is_prose_name, is_update_time_name, to_snake_case
from stategrade.sandbox.stores.base import Store
from stategrade.suites.required.rows import get_link_columns
from stategrade.suites.required.wording import holds_codes, is_prose, may_hold_prose
from stategrade.suites.scaffold.history import find_history_tables
from stategrade.suites.table_names import TableNames, find_type_column

_TEXT_TYPE = re.compile(r"|text|clob|string|n?varchar\b.*|character varying.*|\w+ sub_type text", re.IGNORECASE)
_LOG = re.compile(r"(\w+_)?(audit(s|_(trail|events|entries))?|logs?|logged_actions|history|outbox)")
_RANDOM_ID = re.compile(r"([a-z]+_)?(?=[^\d]*\d)(?=[^a-z]*[a-z])[\w-]{16,}", re.IGNORECASE)  # a UUID, a ULID or a CUID


@dataclass(frozen=True, slots=True)
class Proposal:
    """Suggests one entry for a key of suite.yaml. An empty `table` means every table."""

    table: str
    column: str | None
    reason: str
    is_sure: bool = True
    target: str | None = None  # the column that a reference leads to

    @property
    def pattern(self) -> str:
        table = glob.escape(self.table) if self.table else "*"
        return table if self.column is None else f"{table}.{glob.escape(self.column)}"


def propose_ignore(store: Store) -> list[Proposal]:
    """Propose the bookkeeping columns that every write changes, and the tables whose changes cannot be seen."""
    columns = [
        proposal
        for table, column in _iter_plain_columns(store)
        for proposal in _propose_bookkeeping(store, table, column)
    ]
    unseen = [
        Proposal(name, None, "its changes cannot be seen")
        for name in store.untracked
        if name not in store.read_only
        if not any(table.startswith(f"{name}_") for table in store.tables)  # else its storage is graded
    ]
    return [*_merge_proposals(columns, list(store.tables.values())), *unseen]


def propose_free_text(store: Store) -> list[Proposal]:
    """Propose the text columns that are named like notes or descriptions."""
    proposals = []
    for table, column in _iter_plain_columns(store):
        is_text = may_hold_prose(table, column) and _TEXT_TYPE.fullmatch(
            store.declared[table.name].types.get(column, "")
        )
        if not is_text or not is_prose_name(column) or holds_codes(column, values := store.sample(table.name, column)):
            continue
        if (is_note_name(column) and not _may_be_the_title(table, column)) or (
            to_snake_case(column).endswith("reason") and any(map(is_prose, values))
        ):
            proposals.append(Proposal(table.name, column, "each attempt words it differently"))
        else:
            proposals.append(Proposal(table.name, column, "if the agent words it freely", is_sure=False))
    return proposals


def propose_append_only(store: Store) -> Iterator[Proposal]:
    """Propose the tables that are named like logs, or that keep the versions of rows."""
    history = find_history_tables(store.tables.values())
    for name, declared in store.declared.items():
        if name in history:
            yield Proposal(name, None, "the ORM logs each step here, and only the end state counts")
        elif _LOG.fullmatch(to_snake_case(name.rpartition(".")[2])) or name.startswith("audit."):
            if declared.filled_by_trigger:
                yield Proposal(name, None, "a trigger logs each step here, and only the end state counts")
            else:
                yield Proposal(name, None, "if it only logs the steps that were taken", is_sure=False)


def propose_generated(store: Store) -> Iterator[Proposal]:
    """Propose the keys that the application generates, and not the database."""
    keys = [(table, table.key[0]) for table in store.tables.values() if len(table.key) == 1]
    keys = [(table, key) for table, key in keys if key not in table.generated | get_link_columns(table)]
    samples = {table.name: store.sample(table.name, key) for table, key in keys}
    with_random_ids = {
        name for name, values in samples.items() if values and all(_RANDOM_ID.fullmatch(str(v)) for v in values)
    }
    for table, key in keys:
        name = to_snake_case(key)
        if name not in ("id", "uuid", "guid") and not name.endswith(("_id", "_uuid")):
            continue
        is_own = name in ("id", "uuid", "guid") or TableNames.hints_at(name, table.name)
        if is_own and re.search(r"uuid|guid|^char\(3[26]\)", store.declared[table.name].types.get(key, "").lower()):
            yield Proposal(table.name, key, "a UUID that the application makes")
        elif is_own and table.name in with_random_ids:
            yield Proposal(table.name, key, "its values look random")
        elif name == "id" and with_random_ids and not samples[table.name] and table.columns[key] == "text":
            yield Proposal(table.name, key, "other tables' ids look random")
        else:
            yield Proposal(table.name, key, "if the application makes these ids up", is_sure=False)


def propose_references(store: Store) -> Iterator[Proposal]:
    """Propose the columns that are named like foreign keys, and are not declared as such."""
    names = TableNames(store.tables.values())
    history = find_history_tables(store.tables.values())
    for table in store.tables.values():
        for column in () if table.name in history else table.columns:
            if column in table.generated | get_link_columns(table) or find_type_column(table, column):
                continue
            if parent := names.find_by_column(table, column):
                reason = "named like a foreign key, and not declared as one"
                yield Proposal(table.name, column, reason, target=f"{parent.name}.{parent.key[0]}")


def _iter_plain_columns(store: Store) -> Iterator[tuple[Table, str]]:
    """Yield the columns that are neither keys nor links."""
    for table in store.tables.values():
        keys = {*table.key, *table.generated, *get_link_columns(table)}
        yield from ((table, column) for column in table.columns if column not in keys)


def _may_be_the_title(table: Table, column: str) -> bool:
    """Return whether the column may be the row's title. Calendars and issue trackers call that `summary`."""
    has_a_title = any(to_snake_case(other) in ("title", "name", "subject") for other in table.columns)
    return to_snake_case(column) == "summary" and not has_a_title


def _propose_bookkeeping(store: Store, table: Table, column: str) -> Iterator[Proposal]:
    name = to_snake_case(column)
    if is_update_time_name(column) and table.columns[column] != "boolean":
        is_sure = "changed" not in name  # which may be when a status or a price changed
        yield Proposal(table.name, column, f"{'' if is_sure else 'if it is only '}the time of the last write", is_sure)
    elif name in ("lock_version", "row_version"):
        yield Proposal(table.name, column, "it counts writes, and only the end state is graded")
    elif name in ("end_transaction_id", "revend") and table.name in find_history_tables(store.tables.values()):
        yield Proposal(table.name, column, "the next write sets it, even one that is undone")
    elif store.declared[table.name].types.get(column) == "tsvector":
        yield Proposal(table.name, column, "a search index of other columns")


def _merge_proposals(proposals: Sequence[Proposal], tables: Sequence[Table]) -> Iterator[Proposal]:
    """Merge proposals into one `*.column` entry, where every table with that column gets the same proposal."""
    tables_with_column = Counter(column.lower() for table in tables for column in table.columns)
    alike = Counter(replace(proposal, table="") for proposal in proposals)
    for_all = {p for p, count in alike.items() if 1 < count == tables_with_column[str(p.column).lower()]}
    yield from (p for p in alike if p in for_all)
    yield from (p for p in proposals if replace(p, table="") not in for_all)
