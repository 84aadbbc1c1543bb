"""Compare the changes of two plays by the suite's own grading rules."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stategrade.audit.stamps import find_stamps
from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, ColumnType, Schema, Table
from stategrade.core.column_names import is_write_time_name
from stategrade.core.errors import InfrastructureError
from stategrade.grading.conditions import ConditionalChange
from stategrade.grading.findings import compare_changes
from stategrade.suites.required.varying import Column
from stategrade.suites.sent_values import FieldPath, iter_sent_fields


@dataclass(frozen=True)
class StateComparer:
    """This tells which changes a suite grades, and how two sets of changes differ."""

    schema: Schema
    unsteady: set[FieldPath] = field(default_factory=set)  # a service, and a field that differs in each play
    clock_columns: Collection[Column] = ()  # those that grading lets follow a clock

    def table(self, name: str) -> Table:
        return self.schema.get(name) or Table(name, {})

    def ignore(self, columns: Iterable[Column]) -> "StateComparer":
        """Return a comparer that ignores these columns too."""
        tables = dict(self.schema)
        for name, column in columns:
            table = tables.get(name) or self.table(name)
            tables[name] = replace(table, ignored=table.ignored | {column})
        return replace(self, schema=tables)

    def written_fields(self, change: Change) -> dict[str, Any]:
        """Return the fields to which a change gives new values, without those that the suite ignores."""
        table, before = self.table(change.table), change.before or {}
        fields = (change.after or {}).items() if self._is_graded(change) else ()
        return {name: value for name, value in fields if name not in table.ignored and value != before.get(name)}

    def graded_changes(self, changes: Iterable[Change]) -> list[Change]:
        """Return the changes that the suite does not ignore."""
        return [c for c in changes if self._is_graded(c) and (None in (c.before, c.after) or self.written_fields(c))]

    def _is_graded(self, change: Change) -> bool:
        table = self.table(change.table)
        return table.graded and not (table.append_only and change.before is None)

    def find_ungraded_values(self, changes: Iterable[Change]) -> Iterator[tuple[str, Any]]:
        """Yield each written column and value that is ignored, a generated key or free text."""
        for change in changes:
            table = self.table(change.table)
            for name, value in (change.after or {}).items():
                if value != (change.before or {}).get(name) and (
                    not self._is_graded(change) or name in table.ignored | table.generated | table.free_text
                ):
                    yield name, value

    def learn_unsteady_fields(self, first: Sequence[Change], second: Sequence[Change]) -> None:
        """Note which fields of requests differ in two plays of one solution, such as a nonce. Grading frees those."""
        one, other = (
            Counter(
                pair for c in play if self.table(c.table).is_service for pair in iter_sent_fields((c.table,), c.after)
            )
            for play in (first, second)
        )
        self.unsteady.update(path for path, _ in (one - other) + (other - one))

    def _drop_unsteady(self, change: Change) -> Change:
        def keep_steady(path: FieldPath, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: keep_steady((*path, key), item) for key, item in value.items()}
            if isinstance(value, list):
                return [keep_steady((*path, str(n)), item) for n, item in enumerate(value)]
            return None if path in self.unsteady or is_write_time_name(path[-1]) else value

        is_sent = self.table(change.table).is_service
        return replace(change, after=keep_steady((change.table,), change.after)) if is_sent else change

    def differences(self, first: Sequence[Change], second: Sequence[Change]) -> list[Finding]:
        """Return the findings that `second` would get if `first` were required."""
        if first == second:
            return []
        stamps = find_stamps(first, second, [0]).intersection(self.clock_columns) if self.clock_columns else ()
        tables = dict(self.ignore(stamps).schema)
        for name in {change.table for change in (*first, *second)}:
            if not self.table(name).columns:
                tables[name] = _infer_table(
                    tables.get(name) or self.table(name), [c for c in (*first, *second) if c.table == name]
                )
        if not any(isinstance(change, ConditionalChange) for change in first):  # else it says itself what is free
            first, second = ([*map(self._drop_unsteady, changes)] for changes in (first, second))
        try:
            return compare_changes(tables, [first], second)
        except InfrastructureError:  # Too many rows look alike to match them.
            return []


def list_fields(findings: Iterable[Finding]) -> list[str]:
    """Return the distinct places of the findings, each as `table` or `table.field`."""
    return list(dict.fromkeys(".".join(filter(None, (finding.table, finding.field))) for finding in findings))


def _infer_table(table: Table, changes: Sequence[Change]) -> Table:
    """Infer the columns and the key of a table that has no schema from its changed rows."""
    columns: dict[str, ColumnType] = {}
    for row in (row for change in changes for row in (change.before, change.after) if row):
        for name, value in row.items():
            columns[name] = "unordered" if isinstance(value, list) else columns.get(name, "any")
    keys = {tuple(change.key) for change in changes}
    return replace(table, columns=columns, key=keys.pop() if len(keys) == 1 else ())
