"""Compare an attempt's changes with one correct end state, and give no verdict that depends on a doubt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from stategrade.core.attempt import Finding, TimeSpan
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import InfrastructureError
from stategrade.grading.conditions import Condition
from stategrade.grading.findings import compare_changes, pair_rows
from stategrade.suites.required.rows import Doubt, RequiredRow, is_graded, must_equal

DoubtFilter = Callable[[Doubt], bool]

_MOST_DOUBTS_TO_TRY = 8  # trying one costs a match of all rows


class UndecidedVerdict(InfrastructureError):
    """Raised when the verdict depends on a doubt."""

    def __init__(self, advice: str, findings: list[Finding]) -> None:
        super().__init__("task", advice)
        self.findings = findings  # those found if every value must match exactly


@dataclass
class RequiredState:
    """Holds one correct end state, with the schema as adjusted for this task."""

    schema: Schema
    rows: Sequence[RequiredRow]

    @cached_property
    def changes(self) -> list[Change]:
        return [row.to_change(self.schema[row.table]) for row in self.rows]

    @cached_property
    def follows_a_clock(self) -> bool:
        return any(row.times for row in self.rows)

    @cached_property
    def doubts(self) -> list[Doubt]:
        return [doubt for row in self.rows for doubt in row.doubts.values()]

    def accepts(self, actual: Sequence[Change], span: TimeSpan) -> bool:
        """Return whether the attempt is correct, however the doubts are decided."""
        return self._matches(actual, self._build_changes(span, pinned=lambda doubt: doubt.is_likely))

    @cached_property
    def requires_no_change(self) -> bool:
        return not any(is_graded(self.schema[row.table], row) for row in self.rows)

    def find_certain_differences(self, actual: Sequence[Change], span: TimeSpan) -> list[Finding]:
        """Return the differences that remain, however the doubts are decided."""
        return compare_changes(self.schema, [self._build_changes(span, excused=lambda doubt: True)], actual)

    def find_wrongly_sent(self, actual: Sequence[Change]) -> list[Finding]:
        """Return the requests and mails that this end state has no place for, whatever rows may still come."""
        tables = {
            name: replace(table, foreign_keys=(), ignored=table.ignored.union(table.fields))
            for name, table in self.schema.items()
            if table.is_service
        }
        required, sent = ([c for c in changes if c.table in tables] for changes in (self.changes, actual))
        found = compare_changes(tables, [required], sent) if sent else []
        return [finding for finding in found if finding.kind != "missing"]

    def findings(self, actual: Sequence[Change], span: TimeSpan) -> list[Finding]:
        """Explain an attempt that is not accepted. Raise `UndecidedVerdict` if only a doubt keeps it from passing."""
        if found := self.find_certain_differences(actual, span):
            return found
        # If the attempt got the solution's own keys, it does not matter whether a value is a link.
        if any(doubt.parent for doubt in self.doubts) and self._matches(
            actual, self._build_changes(span, excused=lambda doubt: True, pinned=lambda doubt: True)
        ):
            literal = self._build_changes(span, excused=lambda doubt: doubt.parent is None)
            if found := compare_changes(self.schema, [literal], actual):
                return found
        found = compare_changes(self.schema, [self._build_changes(span)], actual)
        raise UndecidedVerdict(self._find_deciding_advice(actual, span, found) or self._join_advice(found), found)

    def _find_deciding_advice(
        self, actual: Sequence[Change], span: TimeSpan, findings: Sequence[Finding]
    ) -> str | None:
        """Return the advice of the only doubt that alone would let the attempt pass, if there is one.

        The findings cannot tell this, because they may pair the rows so that they point at another doubt.
        """
        tables = {finding.table for finding in findings}
        advices = {d.advice for row in self.rows if row.table in tables for d in row.doubts.values()}

        def suffices(advice: str) -> bool:
            return self._matches(actual, self._build_changes(span, excused=lambda doubt: doubt.advice == advice))

        deciding = [*filter(suffices, advices)] if 1 < len(advices) <= _MOST_DOUBTS_TO_TRY else []
        return deciding[0] if len(deciding) == 1 else None

    def _join_advice(self, findings: Sequence[Finding]) -> str:
        """Join the advice of the doubts that the findings touch, or else of all doubts that may matter."""
        differing = {(finding.table, name) for finding in findings for name in (finding.field, finding.column)}
        touched = [d for row in self.rows for column, d in row.doubts.items() if (row.table, column) in differing]
        doubts = touched or [doubt for doubt in self.doubts if differing or doubt.is_likely]
        return ". Also, ".join(dict.fromkeys(doubt.advice for doubt in doubts))

    def _matches(self, actual: Sequence[Change], required: Sequence[Change]) -> bool:
        return pair_rows(self.schema, required, actual) is not None

    def _build_changes(
        self, span: TimeSpan, excused: DoubtFilter | None = None, pinned: DoubtFilter | None = None
    ) -> list[Change]:
        """Return the required changes, with the doubts decided in one way.

        An `excused` doubt also accepts its other values. For a `pinned` doubt, the row that it may link to must have
        exactly the key that it has here.
        """
        if not self.doubts and not self.follows_a_clock:
            return self.changes
        parents = {doubt.parent for doubt in self.doubts if pinned and pinned(doubt)}
        changes: list[Change] = []
        for row in self.rows:
            table = self.schema[row.table]
            conditions = row.build_conditions(span)
            for column, doubt in row.doubts.items():
                is_excused = excused is not None and excused(doubt)
                if doubt.condition is not None:
                    conditions += [] if is_excused else [doubt.condition]
                elif is_excused:
                    strict = next((c for c in conditions if c.column == column), None)
                    conditions = [condition for condition in conditions if condition is not strict]
                    conditions.append(_widen(strict or must_equal(table, column, row.value(column)), doubt))
            if row in parents:
                conditions += [must_equal(table, column, row.value(column)) for column in table.key]
            changes.append(row.to_change(table, conditions))
        return changes


def _widen(strict: Condition, doubt: Doubt) -> Condition:
    """Return a condition that accepts what `strict` or the doubt accepts. A test of None accepts everything."""
    first, second = strict.test, doubt.test
    return Condition(strict.column, first and second and (lambda value: first(value) or second(value)), strict.shown)
