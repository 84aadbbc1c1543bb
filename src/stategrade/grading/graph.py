"""Turn the required changes and the actual changes into two graphs of rows, which the matcher then pairs.

Throughout this package, `want` is the required side and `have` is the actual side. A foreign key to a new row becomes a
link to that row's node, so that grading does not depend on the values of generated keys.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from typing import Any, Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Field, ForeignKey, Row, Schema, Table
from stategrade.core.column_names import is_id_name
from stategrade.grading.conditions import ABSENT, Condition, ConditionalChange, get_conditions
from stategrade.grading.nested import parse_document, replace_texts
from stategrade.grading.values import canonicalize

LONG_KEY = 16  # characters; a key this long, such as a UUID or an ObjectId, equals nothing by chance


class Marker(Enum):
    """Takes the place of a value that is not compared literally."""

    UNCHANGED = auto()  # the column still has its starting value
    GENERATED = auto()  # any generated value matches any other
    LINK = auto()  # a key of another new row; `Node.links` says which


@dataclass(eq=False, slots=True)
class Node:
    """One row in the end state of one side. A required node has no `values` for columns that may hold anything."""

    table: Table
    row: Row
    # "new" is an inserted row, and "start" is a row that existed at the start.
    # "kept" is a row of a table with no key that this side left alone and the other side removed.
    origin: Literal["new", "start", "kept"]
    before: Row | None = None
    identity: Hashable = None  # if set, this node can pair only with the node that has the same identity
    values: dict[str, Hashable] = field(default_factory=dict)  # each graded column's canonical value, or a marker
    links: dict[str, "Node"] = field(default_factory=dict)  # the new row that each foreign key column refers to
    change: Change | None = None  # the change that produced the row
    inner_keys: dict[str, str] = field(default_factory=dict)  # the new rows' keys inside JSON, by their paths
    documents: dict[str, Any] = field(default_factory=dict)  # the columns that hold such keys, without them

    @property
    def conditions(self) -> list[Condition]:
        return [c for c in get_conditions(self.change) if c.test and c.column not in self.table.ignored]

    @property
    def is_graded(self) -> bool:
        return self.table.graded and not (self.table.append_only and self.origin == "new")

    @property
    def group(self) -> Hashable:
        """Return a key that is equal for the nodes that may be paired with each other."""
        return (self.table.name, self.identity)


@dataclass(slots=True)
class RowGraphs:
    """The graded rows of both sides, and the findings that are certain without any pairing."""

    want: list[Node] = field(default_factory=list)
    have: list[Node] = field(default_factory=list)
    deletion_findings: list[Finding] = field(default_factory=list)  # for starting rows that only one side deleted


def build_graphs(schema: Schema, required: Sequence[Change], actual: Sequence[Change]) -> RowGraphs:
    graphs = RowGraphs()
    want_changes = _group_by_table(schema, required)
    have_changes = _group_by_table(schema, actual)
    for table in [schema[name] for name in want_changes if schema[name].routes_inserts]:
        _reclaim_routed_rows(schema, table, want_changes, have_changes)
    for name in dict.fromkeys([*want_changes, *have_changes]):
        add = _add_keyed_table if schema[name].key else _add_keyless_table
        add(graphs, schema[name], want_changes[name], have_changes[name])
    short = {node.table.name for node in graphs.have if (key := _get_new_key(node)) and not is_long_key(key)}
    for nodes in (graphs.want, graphs.have):
        _fill_values(schema, nodes)
        _link_inner_keys(nodes, short)
        nodes[:] = [node for node in nodes if node.is_graded]
    graphs.deletion_findings = [finding for finding in graphs.deletion_findings if schema[finding.table].graded]
    return graphs


def is_long_key(key: Any) -> bool:
    return isinstance(key, str) and len(key) >= LONG_KEY


def drop_ignored_columns(table: Table, row: Row) -> Row:
    """Return the row without its ignored columns."""
    return {column: value for column, value in row.items() if column not in table.ignored}


def holds_generated_keys(
    schema: Schema, table: Table, column: str, seen: frozenset[tuple[str, str]] = frozenset()
) -> bool:
    """Return whether a column holds generated keys: its own, or another table's through foreign keys."""
    if column in table.generated:
        return True
    here = (table.name, column)
    return here not in seen and any(
        holds_generated_keys(schema, schema[key.table], key.targets[key.columns.index(column)], seen | {here})
        for key in table.foreign_keys
        if column in key.columns
    )


def canonicalize_columns(table: Table, row: Row, columns: Iterable[str]) -> tuple[Hashable, ...]:
    """Return the canonical values of some columns of a row."""
    return tuple(canonicalize(row.get(column), table.columns[column]) for column in columns)


def applies_to(key: ForeignKey, row: Row) -> bool:
    """Return whether a foreign key applies to a row. A polymorphic link applies only if the row has its type."""
    return key.when is None or str(row.get(key.when[0])) == key.when[1]


def _read_field(row: Row, inner: Field) -> str | None:
    """Return a field as text, since a key may be sent as a number or as text."""
    if (value := Condition(inner.path[0], None, None, inner.path[1:]).actual(row)) is None:
        return None
    if inner.pattern is None:
        return str(value)
    match = re.fullmatch(inner.pattern, str(value), re.DOTALL)
    return match[1] if match else None


def _group_by_table(schema: Schema, changes: Sequence[Change]) -> defaultdict[str, list[Change]]:
    """Group the changes, and add the key and the fields to each row that a service received."""
    tables = defaultdict(list)
    for change in changes:
        if schema[change.table].is_service and change.after and not isinstance(change, ConditionalChange):
            fields = {name: _read_field(change.after, inner) for name, inner in schema[change.table].fields.items()}
            change = replace(change, after=change.key | change.after | fields)
        tables[change.table].append(change)
    return tables


def _reclaim_routed_rows(
    schema: Schema, table: Table, want_changes: dict[str, list[Change]], have_changes: dict[str, list[Change]]
) -> None:
    """Count rows that were inserted into an inheriting table, such as a partition, as rows of `table`.

    This applies only if the task requires an insert into `table`, and none into the inheriting table.
    """
    if any(change.before is None for change in want_changes[table.name]):
        for child in have_changes.keys() & set(table.child_tables):
            is_named = any(change.before is None for change in want_changes.get(child, ()))
            if not is_named and schema[child].columns == table.columns:
                have_changes[table.name] += (change for change in have_changes[child] if change.before is None)
                have_changes[child] = [change for change in have_changes[child] if change.before is not None]


def _add_keyed_table(graphs: RowGraphs, table: Table, required: list[Change], actual: list[Change]) -> None:
    want_old, want_new = _split_old_and_new(table, required)
    have_old, have_new = _split_old_and_new(table, actual)
    want_rejoined = _rejoin_reused_keys(table, want_old, want_new, have_old)
    have_rejoined = _rejoin_reused_keys(table, have_old, have_new, want_old)

    for key, change in (have_old | want_old).items():
        untouched = Change(table.name, change.key, change.before, change.before)
        want = want_rejoined.get(key) or want_old.get(key, untouched)
        have = have_rejoined.get(key) or have_old.get(key, untouched)
        if want.after is not None and have.after is not None:
            graphs.want.append(Node(table, want.after, "start", change.before, ("start", key), change=want))
            graphs.have.append(Node(table, have.after, "start", change.before, ("start", key), change=have))
        elif have.after is not None:
            graphs.deletion_findings.append(
                Finding("missing", table.name, None, None, drop_ignored_columns(table, have.after), change.key)
            )
        elif want.after is not None:
            graphs.deletion_findings.append(
                Finding("extra", table.name, None, drop_ignored_columns(table, want.after), None, change.key)
            )

    # A natural key identifies its row, so two new rows with the same natural key are the same row.
    meaningless = table.generated | table.ignored | {column for key in table.foreign_keys for column in key.columns}
    meaningless |= {condition.column for change in want_new for condition in get_conditions(change)}
    shared: set[tuple[Hashable, ...]] = set()
    if meaningless.isdisjoint(table.key):
        want_keys = Counter(canonicalize_columns(table, change.after or {}, table.key) for change in want_new)
        have_keys = Counter(canonicalize_columns(table, change.after or {}, table.key) for change in have_new)
        shared = {key for key, count in want_keys.items() if count == have_keys[key] == 1 and None not in key}
    for nodes, new in ((graphs.want, want_new), (graphs.have, have_new)):
        for change in new:
            row = change.after or {}
            key = canonicalize_columns(table, row, table.key)
            nodes.append(Node(table, row, "new", identity=("new", key) if key in shared else None, change=change))


def _split_old_and_new(table: Table, changes: list[Change]) -> tuple[dict[Hashable, Change], list[Change]]:
    # Starting rows are identified by their keys as stored, so two spellings of one instant are two rows.
    old: dict[Hashable, Change] = {_stored_key(table, c.before): c for c in changes if c.before is not None}
    return old, [change for change in changes if change.before is None and change.after is not None]


def _stored_key(table: Table, row: Row) -> Hashable:
    key = tuple(canonicalize(row.get(column), "any") for column in table.key)
    return canonicalize(row, "any") if None in key else key  # SQLite lets many rows have a null key


def _rejoin_reused_keys(
    table: Table, old: dict[Hashable, Change], new: list[Change], other_side: dict[Hashable, Change]
) -> dict[Hashable, Change]:
    """Treat a delete and an insert with the same key as an update, which leaves the same state.

    Remove those inserts from `new`, and return them by key. They stay a delete and an insert if the other side deletes
    that row too, or if the new row has free columns and the other side never touched the old row.
    """
    deleted = {key for key, change in old.items() if change.after is None}
    deleted -= {key for key, change in other_side.items() if change.after is None}
    if not deleted:
        return {}
    rejoined = {}
    for change in list(new):
        row = change.after or {}
        key = _stored_key(table, row)
        if key in deleted and (key in other_side or row.keys() >= table.columns.keys()):
            rejoined[key] = change
            new.remove(change)
    return rejoined


def _add_keyless_table(graphs: RowGraphs, table: Table, required: list[Change], actual: list[Change]) -> None:
    """Add the rows of a table with no key. They are a multiset, so equal rows are counted."""
    graded = [column for column in table.columns if column not in table.ignored]
    for nodes, own, other in ((graphs.want, required, actual), (graphs.have, actual, required)):
        nodes.extend(Node(table, change.after, "new", change=change) for change in own if change.after is not None)
        removed_here = Counter(
            canonicalize_columns(table, change.before, graded) for change in own if change.before is not None
        )
        for change in other:
            if change.before is None:
                continue
            content = canonicalize_columns(table, change.before, graded)
            removed_here[content] -= 1
            if removed_here[content] < 0:
                nodes.append(Node(table, change.before, "kept"))


def _fill_values(schema: Schema, nodes: list[Node]) -> None:
    """Set the `values` and `links` of one side's nodes."""
    new_rows: dict[tuple[str, tuple[str, ...]], dict[Hashable, Node]] = {}

    def find_parent(node: Node, key: ForeignKey) -> Node | None:
        parent = schema[key.table]
        if (key.table, key.targets) not in new_rows:
            rows = (
                other
                for other in nodes
                if other.table.name in (key.table, *parent.child_tables) and other.origin == "new"
            )
            new_rows[key.table, key.targets] = {
                canonicalize_columns(parent, other.row, key.targets): other for other in rows
            }
        pairs = zip(key.columns, key.targets, strict=True)
        values = tuple(canonicalize(node.row.get(column), parent.columns[target]) for column, target in pairs)
        return None if None in values else new_rows[key.table, key.targets].get(values)

    for node in nodes:
        table = node.table
        conditional = {condition.column for condition in get_conditions(node.change)}
        for column, value in drop_ignored_columns(table, node.row).items():
            if column in conditional:
                continue
            canonical_value = canonicalize(value, table.columns[column])
            if node.before is not None and canonical_value == canonicalize(
                node.before.get(column), table.columns[column]
            ):
                canonical_value = Marker.UNCHANGED
            elif column in table.generated and value is not None:
                canonical_value = Marker.GENERATED
            node.values[column] = canonical_value
        for key in table.foreign_keys:
            if not applies_to(key, node.row) or (parent := find_parent(node, key)) is None:
                continue
            for column, target in zip(key.columns, key.targets, strict=True):
                # An unchanged number can still refer to a new row, if the type column of a polymorphic link changed.
                changed = node.values.get(column, Marker.UNCHANGED) is not Marker.UNCHANGED
                if (changed or (key.when and column in node.values)) and holds_generated_keys(
                    schema, parent.table, target
                ):
                    node.values[column] = Marker.LINK if parent.is_graded else Marker.GENERATED
                    if parent.is_graded:
                        node.links[column] = parent


def _get_new_key(node: Node) -> Any:
    """Return the generated key of a graded new row, or None."""
    key = node.table.key
    is_generated = len(key) == 1 and key[0] in node.table.generated and not node.table.is_service
    return node.row.get(key[0]) if is_generated and node.origin == "new" and node.is_graded else None


def _link_inner_keys(nodes: list[Node], with_short_keys: set[str]) -> None:
    """Turn each long key of a new row that stands inside JSON into a link, which is named by its path."""
    parents = {
        key: node
        for node in nodes
        if isinstance(key := _get_new_key(node), str) and node.table.name not in with_short_keys
    }

    def link(node: Node, path: str, text: str) -> str:
        if (parent := parents.get(text)) is None:
            return text
        name = re.sub(r"\[\d+\]", "", path).rpartition(".")[2]
        if not (is_long_key(text) or is_id_name(name) or parent.table.name.endswith((name, f"{name}s"))):
            return text  # a short label in `expect` may also be an ordinary word
        node.values[path], node.links[path], node.inner_keys[path] = Marker.LINK, parent, text
        return f"the key of a new row of {parent.table.name}"

    for node in nodes if parents else ():
        for column, value in list(node.values.items()):
            if isinstance(value, Marker) or column in node.table.unlinked or node.table.is_service:
                continue
            document = parse_document(node.row[column], node.table.columns[column])
            if document is not ABSENT and (without := replace_texts(column, document, partial(link, node))) != document:
                node.documents[column], node.values[column] = without, canonicalize(without, "json")
