"""A new row with many wrong fields is found as a missing and an extra one, but to a reader it is one mistake."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stategrade.core.attempt import Finding
from stategrade.core.changes import Row


@dataclass(frozen=True, slots=True)
class Askew:
    """The fields that differ. Both are empty where a table has several such rows, which may pair up in any way."""

    expected: Row
    actual: Row


def askew_rows(findings: Iterable[Finding]) -> dict[str, Askew]:
    """By table, for those whose findings about whole rows are as many absent as surplus ones."""
    by_table = defaultdict[str, list[Finding]](list)
    for finding in findings:
        if finding.field is None:
            by_table[finding.table].append(finding)
    askew = {}
    for table, rows in by_table.items():
        absent = [row.expected for row in rows if row.kind == "missing" and row.actual is None]
        surplus = [row.actual for row in rows if row.kind == "extra" and row.expected is None]
        if len(absent) == len(surplus) == len(rows) / 2:
            askew[table] = _differing(absent[0], surplus[0]) if len(rows) == 2 else Askew({}, {})
    return askew


def _differing(expected: object, actual: object) -> Askew:
    if not (isinstance(expected, dict) and isinstance(actual, dict)):  # imported results may give anything
        return Askew({}, {})
    fields = [name for name in expected if name in actual and expected[name] != actual[name]]
    return Askew({name: expected[name] for name in fields}, {name: actual[name] for name in fields})
