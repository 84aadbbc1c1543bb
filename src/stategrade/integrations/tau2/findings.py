"""Explain field by field why two states differ. Values are compared as exactly as τ²-bench's hash compares them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Row
from stategrade.integrations.tau2.host.databases import to_text

Kind = Literal["wrong", "missing", "extra"]


def explain_changes(expected: Sequence[Change], actual: Sequence[Change]) -> list[Finding]:
    """Return the differences between two sets of changes that start from the same state."""
    wanted, made = ({(c.table, *c.key.values()): c for c in changes} for changes in (expected, actual))
    surplus = [change for row, change in made.items() if row not in wanted]
    findings: list[Finding] = []
    for row, change in wanted.items():
        if (partner := made.get(row)) is None and (partner := _find_similar_insert(change, surplus)):
            surplus.remove(partner)
        found = _compare_rows(partner or change, change.after, partner.after if partner else change.before)
        # Rows that differ only in keys which they do not hold are still two rows.
        if partner and not found and partner.key != change.key:
            found = _compare_rows(change, change.after, None) + _compare_rows(partner, None, partner.after)
        findings += found
    return findings + [finding for change in surplus for finding in _compare_rows(change, change.before, change.after)]


def _find_similar_insert(wanted: Change, surplus: Sequence[Change]) -> Change | None:
    """Return the new row that has most of a wanted new row's values. A key may be a hash of the wrong value."""
    if wanted.before is not None or not (row := wanted.after):
        return None

    def count_equal(change: Change) -> int:
        return sum(value == (change.after or {}).get(name) for name, value in row.items())

    best = max((c for c in surplus if c.table == wanted.table and c.before is None), key=count_equal, default=None)
    return best if best and 2 * count_equal(best) >= len(row) else None


def _compare_rows(change: Change, expected: Row | None, actual: Row | None) -> list[Finding]:
    if expected is None and actual is None:
        return []
    if expected is None or actual is None:
        kind = _classify(change.before, expected, actual)
        return [Finding(kind, change.table, None, expected, actual, change.key)]
    return [
        Finding("wrong" if change.before is None else kind, change.table, path or None, want, have, change.key)
        for kind, path, want, have in _compare_values("", change.before, expected, actual)
    ]


def _compare_values(path: str, start: Any, expected: Any, actual: Any) -> Iterator[tuple[Kind, str, Any, Any]]:
    """Yield the innermost values that differ. A list is entered only if it holds records, and equally many."""
    if to_text(expected) == to_text(actual):
        return
    inner = []
    are_records = isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual)
    if (are_records and isinstance(expected[0], dict)) or (isinstance(expected, dict) and isinstance(actual, dict)):
        first, wanted, made = map(_index_parts, (start, expected, actual))
        for name in wanted | made:
            inner += list(
                _compare_values(f"{path}.{name}" if path else name, first.get(name), wanted.get(name), made.get(name))
            )
    yield from inner or [(_classify(start, expected, actual), path, expected, actual)]


def _index_parts(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(position): item for position, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _classify(start: Any, expected: Any, actual: Any) -> Kind:
    if to_text(actual) == to_text(start):
        return "missing"
    return "extra" if to_text(expected) == to_text(start) else "wrong"
