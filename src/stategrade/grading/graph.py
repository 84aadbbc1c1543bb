"""Turns the required and the actual changes into two sets of rows that can be paired.

A foreign key to a new row becomes a link to that row, which is what frees grading from generated keys.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, ForeignKey, Row, Schema, Table
from stategrade.grading.conditions import Condition, conditions_of
from stategrade.grading.values import canonical


class Token(Enum):
    UNCHANGED = auto()
    GENERATED = auto()
    LINK = auto()


@dataclass(eq=False, slots=True)
class Node:
    """A row at the end, on one side. A required node leaves its free columns out of `values`."""

    table: Table
    row: Row
    # "kept" is a row of a table with no key that this side left alone and the other side removed.
    origin: Literal["new", "start", "kept"]
    before: Row | None = None
    identity: Hashable = None  # when set, the node pairs only with the one of that identity
    values: dict[str, Hashable] = field(default_factory=dict)
    links: dict[str, "Node"] = field(default_factory=dict)
    change: Change | None = None  # that gave it its row

    @property
    def conditions(self) -> list[Condition]:
        return [c for c in conditions_of(self.change) if c.test and c.column not in self.table.ignored]

    @property
    def is_graded(self) -> bool:
        return self.table.graded and not (self.table.append_only and self.origin == "new")

    @property
    def group(self) -> Hashable:
        return (self.table.name, self.identity)


@dataclass(slots=True)
class Sides:
    want: list[Node] = field(default_factory=list)
    have: list[Node] = field(default_factory=list)
    settled: list[Finding] = field(default_factory=list)  # rows from the start that only one side deleted


def build_sides(schema: Schema, required: Sequence[Change], actual: Sequence[Change]) -> Sides:
    sides = Sides()
    wanted, had = _by_table(required), _by_table(actual)
    for table in [schema[name] for name in wanted if schema[name].routes_inserts]:
        _take_back_routed_rows(schema, table, wanted, had)
    for name in dict.fromkeys([*wanted, *had]):
        add = _add_keyed if schema[name].key else _add_multiset
        add(sides, schema[name], wanted[name], had[name])
    for nodes in (sides.want, sides.have):
        _fill_values(schema, nodes)
        nodes[:] = [node for node in nodes if node.is_graded]
    sides.settled = [finding for finding in sides.settled if schema[finding.table].graded]
    return sides


def graded_part(table: Table, row: Row) -> Row:
    return {column: value for column, value in row.items() if column not in table.ignored}


def is_renamable(schema: Schema, table: Table, column: str, seen: frozenset[tuple[str, str]] = frozenset()) -> bool:
    """Whether the column holds generated keys: its own, or another table's through foreign keys."""
    if column in table.generated:
        return True
    here = (table.name, column)
    return here not in seen and any(
        is_renamable(schema, schema[key.table], key.targets[key.columns.index(column)], seen | {here})
        for key in table.foreign_keys
        if column in key.columns
    )


def values_of(table: Table, row: Row, columns: Iterable[str]) -> tuple[Hashable, ...]:
    return tuple(canonical(row.get(column), table.columns[column]) for column in columns)


def _by_table(changes: Sequence[Change]) -> defaultdict[str, list[Change]]:
    tables = defaultdict(list)
    for change in changes:
        tables[change.table].append(change)
    return tables


def _take_back_routed_rows(
    schema: Schema, table: Table, wanted: dict[str, list[Change]], had: dict[str, list[Change]]
) -> None:
    """A row that is required of a table may have been put into one that inherits from it, as into a partition."""
    if any(change.before is None for change in wanted[table.name]):
        for heir in had.keys() & set(table.heirs):
            is_named = any(change.before is None for change in wanted.get(heir, ()))
            if not is_named and schema[heir].columns == table.columns:
                had[table.name] += (change for change in had[heir] if change.before is None)
                had[heir] = [change for change in had[heir] if change.before is not None]


def _add_keyed(sides: Sides, table: Table, required: list[Change], actual: list[Change]) -> None:
    want_old, want_new = _old_and_new(table, required)
    have_old, have_new = _old_and_new(table, actual)
    want_rejoined = _rejoin_reused_keys(table, want_old, want_new, have_old)
    have_rejoined = _rejoin_reused_keys(table, have_old, have_new, want_old)

    for key, change in (have_old | want_old).items():
        untouched = Change(table.name, change.key, change.before, change.before)
        want, have = (
            rejoined.get(key) or old.get(key, untouched)
            for rejoined, old in ((want_rejoined, want_old), (have_rejoined, have_old))
        )
        if want.after is not None and have.after is not None:
            sides.want.append(Node(table, want.after, "start", change.before, ("start", key), change=want))
            sides.have.append(Node(table, have.after, "start", change.before, ("start", key), change=have))
        elif have.after is not None:
            sides.settled.append(Finding("missing", table.name, None, None, graded_part(table, have.after), change.key))
        elif want.after is not None:
            sides.settled.append(Finding("extra", table.name, None, graded_part(table, want.after), None, change.key))

    # A key that means something names its row, so new rows that share one are the same row.
    meaningless = table.generated | table.ignored | {column for key in table.foreign_keys for column in key.columns}
    meaningless |= {condition.column for change in want_new for condition in conditions_of(change)}
    shared: set[tuple[Hashable, ...]] = set()
    if meaningless.isdisjoint(table.key):
        want_keys, have_keys = (
            Counter(values_of(table, change.after or {}, table.key) for change in new) for new in (want_new, have_new)
        )
        shared = {key for key, count in want_keys.items() if count == have_keys[key] == 1 and None not in key}
    for nodes, new in ((sides.want, want_new), (sides.have, have_new)):
        for change in new:
            key = values_of(table, row := change.after or {}, table.key)
            nodes.append(Node(table, row, "new", identity=("new", key) if key in shared else None, change=change))


def _old_and_new(table: Table, changes: list[Change]) -> tuple[dict[Hashable, Change], list[Change]]:
    # Rows from the start are named by their keys as stored: two spellings of one instant are two rows.
    old: dict[Hashable, Change] = {_stored_key(table, c.before): c for c in changes if c.before is not None}
    return old, [change for change in changes if change.before is None and change.after is not None]


def _stored_key(table: Table, row: Row) -> Hashable:
    key = tuple(canonical(row.get(column), "any") for column in table.key)
    return canonical(row, "any") if None in key else key  # SQLite lets many rows have a null key


def _rejoin_reused_keys(
    table: Table, old: dict[Hashable, Change], new: list[Change], other_side: dict[Hashable, Change]
) -> dict[Hashable, Change]:
    """Take out of `new` the rows that got a deleted row's key, since that leaves the same state as an update.

    It stays a delete and an insert only where the other side deletes that row too, or where the new row has free
    columns and the other side never touched the old one.
    """
    deleted = {key for key, change in old.items() if change.after is None}
    deleted -= {key for key, change in other_side.items() if change.after is None}
    rejoined = {}
    for change in list(new) if deleted else ():
        key = _stored_key(table, row := change.after or {})
        if key in deleted and (key in other_side or row.keys() >= table.columns.keys()):
            rejoined[key] = change
            new.remove(change)
    return rejoined


def _add_multiset(sides: Sides, table: Table, required: list[Change], actual: list[Change]) -> None:
    graded = [column for column in table.columns if column not in table.ignored]
    for nodes, own, other in ((sides.want, required, actual), (sides.have, actual, required)):
        nodes.extend(Node(table, change.after, "new", change=change) for change in own if change.after is not None)
        removed_here = Counter(values_of(table, change.before, graded) for change in own if change.before is not None)
        for change in other:
            if change.before is None:
                continue
            content = values_of(table, change.before, graded)
            removed_here[content] -= 1
            if removed_here[content] < 0:
                nodes.append(Node(table, change.before, "kept"))


def _fill_values(schema: Schema, nodes: list[Node]) -> None:
    new_rows: dict[tuple[str, tuple[str, ...]], dict[Hashable, Node]] = {}

    def parent_of(node: Node, key: ForeignKey) -> Node | None:
        parent = schema[key.table]
        if (key.table, key.targets) not in new_rows:
            rows = (
                other for other in nodes if other.table.name in (key.table, *parent.heirs) and other.origin == "new"
            )
            new_rows[key.table, key.targets] = {values_of(parent, other.row, key.targets): other for other in rows}
        pairs = zip(key.columns, key.targets, strict=True)
        values = tuple(canonical(node.row.get(column), parent.columns[target]) for column, target in pairs)
        return None if None in values else new_rows[key.table, key.targets].get(values)

    for node in nodes:
        table, conditional = node.table, {condition.column for condition in conditions_of(node.change)}
        for column, value in graded_part(table, node.row).items():
            if column in conditional:
                continue
            form = canonical(value, table.columns[column])
            if node.before is not None and form == canonical(node.before.get(column), table.columns[column]):
                form = Token.UNCHANGED
            elif column in table.generated and value is not None:
                form = Token.GENERATED
            node.values[column] = form
        for key in table.foreign_keys:
            if not applies_to(key, node.row) or (parent := parent_of(node, key)) is None:
                continue
            for column, target in zip(key.columns, key.targets, strict=True):
                # The number may be as it was and still name a new row, where a polymorphic link got another type.
                changed = node.values.get(column, Token.UNCHANGED) is not Token.UNCHANGED
                if (changed or (key.when and column in node.values)) and is_renamable(schema, parent.table, target):
                    node.values[column] = Token.LINK if parent.is_graded else Token.GENERATED
                    if parent.is_graded:
                        node.links[column] = parent


def applies_to(key: ForeignKey, row: Row) -> bool:
    return key.when is None or str(row.get(key.when[0])) == key.when[1]


# MERGED: Colour refinement: rows get the same colour when they, and the rows linked to them, look alike.
Colouring = dict[Node, int]
Neighbours = dict[Node, list[tuple[Hashable, Node]]]  # each with a label for the link's column and direction


class Likeness:
    """Looks only at the columns that no required row leaves free, so a right pairing always keeps colours."""

    def __init__(self, want: list[Node], have: list[Node]) -> None:
        self._nodes = want + have
        self._fixed: dict[Hashable, set[str]] = {}
        for node in want:
            self._fixed.setdefault(node.group, set(node.values)).intersection_update(node.values)
        self.neighbours: Neighbours = defaultdict(list)
        for node in self._nodes:
            for column, parent in node.links.items():
                if column in self._fixed.get(node.group, ()):
                    self.neighbours[node].append((("to", column), parent))
                    self.neighbours[parent].append((("from", node.table.name, column), node))

    def colourings(self) -> Iterator[Colouring]:
        """By a row's own values first, then by one more step of links each time, until nothing more is told apart."""
        colours = _numbered({node: self._own_look(node) for node in self._nodes})
        while True:
            yield colours
            finer = _numbered({node: (colours[node], self._surroundings(node, colours)) for node in self._nodes})
            if len(set(finer.values())) == len(set(colours.values())):
                return
            colours = finer

    def cluster_sizes(self) -> dict[Node, int]:
        """How many rows each is linked with. Colours alone cannot tell one large ring from two small ones."""
        sizes: dict[Node, int] = {}
        for first in self._nodes:
            if first not in sizes:
                cluster, waiting = {first}, [first]
                while waiting:
                    found = {other for _, other in self.neighbours[waiting.pop()]} - cluster
                    cluster |= found
                    waiting.extend(found)
                sizes.update(dict.fromkeys(cluster, len(cluster)))
        return sizes

    def _own_look(self, node: Node) -> Hashable:
        return node.group, frozenset((column, node.values.get(column)) for column in self._fixed.get(node.group, ()))

    def _surroundings(self, node: Node, colours: Colouring) -> Hashable:
        counts: dict[Hashable, int] = defaultdict(int)
        for label, other in self.neighbours[node]:
            counts[label, colours[other]] += 1
        return frozenset(counts.items())


def _numbered(looks: dict[Node, Hashable]) -> Colouring:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(look, len(numbers)) for node, look in looks.items()}
