"""Compare an attempt's net changes with the required changes, and report the differences as findings."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from typing import Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Schema
from stategrade.grading.conditions import Condition, get_conditions, parse_json_cell
from stategrade.grading.graph import Marker, Node, applies_to, build_graphs, drop_ignored_columns
from stategrade.grading.matcher import find_exact_pairing
from stategrade.grading.nested import find_differences, parse_document
from stategrade.grading.values import differ_only_in_order


def compare_changes(schema: Schema, end_states: Sequence[Sequence[Change]], actual: Sequence[Change]) -> list[Finding]:
    """Return an empty list if `actual` matches an accepted end state, and otherwise the fewest findings for one."""
    failures = []
    for required in end_states:
        graphs = build_graphs(schema, required, actual)
        rows_agree = find_exact_pairing(graphs.want, graphs.have) is not None
        if rows_agree and not graphs.deletion_findings:
            return []
        failures.append((graphs, rows_agree))
    explanations = (
        graphs.deletion_findings + ([] if rows_agree else list(_explain(graphs.want, graphs.have)))
        for graphs, rows_agree in failures
    )
    return min(explanations, key=len)


def pair_rows(schema: Schema, required: Sequence[Change], actual: Sequence[Change]) -> dict[Node, Node] | None:
    """Return the actual row that matches each required row, or None if `actual` is not this end state."""
    graphs = build_graphs(schema, required, actual)
    return None if graphs.deletion_findings else find_exact_pairing(graphs.want, graphs.have)


def _explain(want: list[Node], have: list[Node]) -> Iterator[Finding]:
    """Yield the findings of the nearest pairing, for rows that have no exact pairing."""
    # Imported here because SciPy is slow to load, and a run with no failure never needs it.
    from stategrade.grading.nearest import (
        find_differing_columns,
        find_nearest_pairing,
        find_unmet_conditions,
        is_different_row,
    )

    pairing = find_nearest_pairing(want, have)
    explained = set()
    for node in want:
        partner = pairing[node]
        columns = find_differing_columns(node, partner, pairing) if partner else []
        unmet = find_unmet_conditions(node, partner) if partner else []
        if partner is None or is_different_row(node, partner, len(columns) + len(unmet)):
            yield _report_absent_row(node)
            continue
        explained.add(partner)
        for column in columns:
            if column in node.inner_keys:
                # Its column may differ too, and then says more.
                if not any(column.startswith((f"{other}.", f"{other}[")) for other in node.documents.keys() & columns):
                    linked = pairing[node.links[column]]
                    expected = linked and linked.row[linked.table.key[0]]
                    actual = partner.inner_keys.get(column)
                    yield Finding("wrong", node.table.name, column, expected, actual, _identify_row(partner))
                continue
            # For a link, show the key that the linked row was given in this attempt.
            expected = node.row[column]
            if column in node.links and (parent := pairing[node.links[column]]) is not None:
                key = next(k for k in node.table.foreign_keys if column in k.columns and applies_to(k, node.row))
                expected = parent.row.get(key.targets[key.columns.index(column)])
            elif column in node.links:
                expected = f"the key of the missing {node.links[column].table.name} row"
            kind = _classify_difference(node, partner, column)
            inner = find_differences(column, _read_document(node, column), _read_document(partner, column))
            for path, wanted, actual in inner or [(column, expected, partner.row.get(column))]:
                yield Finding(kind, node.table.name, path, wanted, actual, _identify_row(partner))
        for condition in _join_reordered(unmet, partner):
            is_unchanged = partner.origin == "kept" or partner.values.get(condition.column) is Marker.UNCHANGED
            kind = "missing" if is_unchanged else "wrong"
            actual = condition.actual(partner.row)
            yield Finding(kind, node.table.name, condition.field, condition.shown, actual, _identify_row(partner))
    yield from (_report_surplus_row(node) for node in have if node not in explained)


def _join_reordered(unmet: Sequence[Condition], have: Node) -> Iterator[Condition]:
    """Replace the conditions on a column's fields with one on the column, if only the order in its lists is wrong."""
    for column, group in groupby(unmet, attrgetter("column")):
        conditions = list(group)
        if len(conditions) > 1:
            with suppress(LookupError, TypeError, ValueError):  # a field is missing, so more is wrong
                wanted = json.loads(json.dumps(parse_json_cell(have.row[column])))
                for condition in conditions:
                    level, (*outer, last) = wanted, condition.path
                    for name in outer:
                        level = level[int(name) if isinstance(level, list) else name]
                    level[int(last) if isinstance(level, list) else last] = condition.shown
                if differ_only_in_order(wanted, have.row[column]):
                    conditions = [Condition(column, None, wanted)]
        yield from conditions


def _read_document(node: Node, column: str) -> object:
    return node.documents.get(column) or parse_document(node.row.get(column), node.table.columns[column])


def _classify_difference(want: Node, have: Node, column: str) -> Literal["wrong", "missing", "extra"]:
    if want.origin == "kept" or want.values[column] is Marker.UNCHANGED:
        return "extra"
    if have.origin == "kept" or have.values.get(column) is Marker.UNCHANGED:
        return "missing"
    return "wrong"


def _identify_row(node: Node) -> dict[str, object]:
    """Return the row's key. If its table has no key, return its graded columns instead."""
    return node.table.extract_key(node.row) if node.table.key else drop_ignored_columns(node.table, node.row)


def _report_absent_row(node: Node) -> Finding:
    """Report a required row that has no actual partner. For a "kept" row, that means an extra delete."""
    table = node.table
    row = {
        column: value
        for column, value in drop_ignored_columns(table, node.row).items()
        if column not in table.generated
    }
    for condition in get_conditions(node.change):
        row.pop(condition.column, None)
    row |= {condition.field: condition.shown for condition in node.conditions}
    if node.origin == "kept":
        return Finding("extra", table.name, None, row, None, _identify_row(node))
    return Finding("missing", table.name, None, row, None, table.extract_key(row))


def _report_surplus_row(node: Node) -> Finding:
    """Report an actual row that has no required partner. For a "kept" row, that means a missing delete."""
    kind: Literal["missing", "extra"] = "missing" if node.origin == "kept" else "extra"
    row = {c: value for c, value in drop_ignored_columns(node.table, node.row).items() if c not in node.table.fields}
    return Finding(kind, node.table.name, None, None, row, _identify_row(node))
