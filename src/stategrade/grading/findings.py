"""The grader: an attempt's net changes against the required ones."""

from collections.abc import Iterator, Sequence
from typing import Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Schema
from stategrade.grading.conditions import conditions_of
from stategrade.grading.graph import Node, Token, applies_to, build_sides, graded_part
from stategrade.grading.matcher import exact_pairing


def findings_for(schema: Schema, end_states: Sequence[Sequence[Change]], actual: Sequence[Change]) -> list[Finding]:
    """None if `actual` is one of the right end states. Else the fewest that explain how it differs from one."""
    failures = []
    for required in end_states:
        sides = build_sides(schema, required, actual)
        rows_agree = exact_pairing(sides.want, sides.have) is not None
        if rows_agree and not sides.settled:
            return []
        failures.append((sides, rows_agree))
    explanations = (
        sides.settled + ([] if rows_agree else list(_explain(sides.want, sides.have))) for sides, rows_agree in failures
    )
    return min(explanations, key=len)


def paired_rows(schema: Schema, required: Sequence[Change], actual: Sequence[Change]) -> dict[Node, Node] | None:
    """Return the actual row that each required one stands for, or None if `actual` is not this end state."""
    sides = build_sides(schema, required, actual)
    return None if sides.settled else exact_pairing(sides.want, sides.have)


def _explain(want: list[Node], have: list[Node]) -> Iterator[Finding]:
    # SciPy takes a while to load, and a run of passes never needs it.
    from stategrade.grading.nearest import differing_columns, is_another_row, nearest_pairing, unmet_conditions

    pairing = nearest_pairing(want, have)
    explained = set()
    for node in want:
        partner = pairing[node]
        columns = differing_columns(node, partner, pairing) if partner else []
        unmet = unmet_conditions(node, partner) if partner else []
        if partner is None or is_another_row(node, partner, len(columns) + len(unmet)):
            yield _absent_row(node)
            continue
        explained.add(partner)
        for column in columns:
            # A link is shown as the key that its row was given in this attempt.
            expected = node.row[column]
            if column in node.links and (parent := pairing[node.links[column]]) is not None:
                key = next(k for k in node.table.foreign_keys if column in k.columns and applies_to(k, node.row))
                expected = parent.row.get(key.targets[key.columns.index(column)])
            elif column in node.links:
                expected = f"the key of the missing {node.links[column].table.name} row"
            kind = _kind(node, partner, column)
            yield Finding(kind, node.table.name, column, expected, partner.row.get(column), _name_of(partner))
        for condition in unmet:
            is_as_it_was = partner.origin == "kept" or partner.values.get(condition.column) is Token.UNCHANGED
            kind, actual = "missing" if is_as_it_was else "wrong", condition.actual(partner.row)
            yield Finding(kind, node.table.name, condition.field, condition.shown, actual, _name_of(partner))
    yield from (_surplus_row(node) for node in have if node not in explained)


def _kind(want: Node, have: Node, column: str) -> Literal["wrong", "missing", "extra"]:
    if want.origin == "kept" or want.values[column] is Token.UNCHANGED:
        return "extra"
    if have.origin == "kept" or have.values.get(column) is Token.UNCHANGED:
        return "missing"
    return "wrong"


def _name_of(node: Node) -> dict[str, object]:
    """A row of a table with no key is named by what it holds."""
    return node.table.key_of(node.row) if node.table.key else graded_part(node.table, node.row)


def _absent_row(node: Node) -> Finding:
    table = node.table
    row = {column: value for column, value in graded_part(table, node.row).items() if column not in table.generated}
    for condition in conditions_of(node.change):
        row.pop(condition.column, None)
    row |= {condition.field: condition.shown for condition in node.conditions}
    if node.origin == "kept":
        return Finding("extra", table.name, None, row, None, _name_of(node))
    return Finding("missing", table.name, None, row, None, table.key_of(row))


def _surplus_row(node: Node) -> Finding:
    kind: Literal["missing", "extra"] = "missing" if node.origin == "kept" else "extra"
    return Finding(kind, node.table.name, None, None, graded_part(node.table, node.row), _name_of(node))
