"""Compares what two plays left, by the suite's own rules of grading."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, ColumnType, Schema, Table
from stategrade.core.errors import InfrastructureError
from stategrade.grading.findings import findings_for


@dataclass(frozen=True)
class States:
    schema: Schema

    def table(self, name: str) -> Table:
        return self.schema.get(name) or Table(name, {})

    def written(self, change: Change) -> dict[str, Any]:
        """The fields that a change gives new values, without those that the suite ignores."""
        table, before = self.table(change.table), change.before or {}
        fields = (change.after or {}).items() if self._is_graded(change) else ()
        return {name: value for name, value in fields if name not in table.ignored and value != before.get(name)}

    def graded(self, changes: Iterable[Change]) -> list[Change]:
        return [c for c in changes if self._is_graded(c) and (None in (c.before, c.after) or self.written(c))]

    def _is_graded(self, change: Change) -> bool:
        table = self.table(change.table)
        return table.graded and not (table.append_only and change.before is None)

    def meaningless(self, changes: Iterable[Change]) -> Iterator[tuple[str, Any]]:
        """The columns and values written that are ignored, or are generated keys."""
        for change in changes:
            table = self.table(change.table)
            for name, value in (change.after or {}).items():
                if value != (change.before or {}).get(name) and (
                    not self._is_graded(change) or name in table.ignored | table.generated | table.free_text
                ):
                    yield name, value

    def differences(self, first: Sequence[Change], second: Sequence[Change]) -> list[Finding]:
        if first == second:
            return []
        tables = dict(self.schema)
        for name in {change.table for change in (*first, *second)}:
            if not self.table(name).columns:
                tables[name] = _described(self.table(name), [c for c in (*first, *second) if c.table == name])
        try:
            return findings_for(tables, [first], second)
        except InfrastructureError:  # too many look-alike rows to tell
            return []


def places(findings: Iterable[Finding]) -> list[str]:
    return list(dict.fromkeys(".".join(filter(None, (finding.table, finding.field))) for finding in findings))


def _described(table: Table, changes: Sequence[Change]) -> Table:
    """A table of which only its rows are known."""
    columns: dict[str, ColumnType] = {}
    for row in (row for change in changes for row in (change.before, change.after) if row):
        for name, value in row.items():
            columns[name] = "unordered" if isinstance(value, list) else columns.get(name, "any")
    keys = {tuple(change.key) for change in changes}
    return replace(table, columns=columns, key=keys.pop() if len(keys) == 1 else ())
