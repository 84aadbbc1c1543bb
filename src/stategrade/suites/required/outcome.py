"""Holds an attempt's changes against the right end states, and refuses to guess where they leave a doubt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from stategrade.core.attempt import Finding, Span
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import Fault
from stategrade.grading.conditions import Condition
from stategrade.grading.findings import findings_for, paired_rows
from stategrade.suites.required.rows import Doubt, RequiredRow, equal_to, is_graded

Choice = Callable[[Doubt], bool]

_MOST_DOUBTS_TO_TRY = 8  # each costs a match of all rows


class Undecided(Fault):
    """The verdict depends on a doubt."""

    def __init__(self, advice: str, findings: list[Finding]) -> None:
        super().__init__("task", advice)
        self.findings = findings  # if every value is taken to the letter


@dataclass
class Outcome:
    """One right end state, with the schema as this task has to read it."""

    schema: Schema
    rows: Sequence[RequiredRow]

    @cached_property
    def changes(self) -> list[Change]:
        return [row.as_change(self.schema[row.table]) for row in self.rows]

    @cached_property
    def follows_a_clock(self) -> bool:
        return any(row.times for row in self.rows)

    @cached_property
    def doubts(self) -> list[Doubt]:
        return [doubt for row in self.rows for doubt in row.doubts.values()]

    def accepts(self, actual: Sequence[Change], span: Span) -> bool:
        """Return whether the attempt is right however the doubts are decided."""
        return self._fits(actual, self._required(span, pinned=lambda doubt: doubt.is_likely))

    @cached_property
    def requires_no_change(self) -> bool:
        return not any(is_graded(self.schema[row.table], row) for row in self.rows)

    def sure_findings(self, actual: Sequence[Change], span: Span) -> list[Finding]:
        """Return the differences that are there however the doubts are decided."""
        return findings_for(self.schema, [self._required(span, excused=lambda doubt: True)], actual)

    def findings(self, actual: Sequence[Change], span: Span) -> list[Finding]:
        """Explain an attempt that is not accepted. Raises `Undecided` if a doubt is all that stands in its way."""
        if found := self.sure_findings(actual, span):
            return found
        # With the solution's own keys, a value is right or wrong whether it is a link or not.
        if any(doubt.parent for doubt in self.doubts) and self._fits(
            actual, self._required(span, excused=lambda doubt: True, pinned=lambda doubt: True)
        ):
            literal = self._required(span, excused=lambda doubt: doubt.parent is None)
            if found := findings_for(self.schema, [literal], actual):
                return found
        found = findings_for(self.schema, [self._required(span)], actual)
        raise Undecided(self._sufficient_advice(actual, span, found) or self._advice(found), found)

    def _sufficient_advice(self, actual: Sequence[Change], span: Span, findings: Sequence[Finding]) -> str | None:
        """Return the one doubt that decides, if one does. Findings may pair the rows so that they show another."""
        tables = {finding.table for finding in findings}
        advices = {d.advice for row in self.rows if row.table in tables for d in row.doubts.values()}

        def suffices(advice: str) -> bool:
            return self._fits(actual, self._required(span, excused=lambda doubt: doubt.advice == advice))

        deciding = [*filter(suffices, advices)] if 1 < len(advices) <= _MOST_DOUBTS_TO_TRY else []
        return deciding[0] if len(deciding) == 1 else None

    def _advice(self, findings: Sequence[Finding]) -> str:
        differing = {(finding.table, finding.field) for finding in findings}
        met = [d for row in self.rows for column, d in row.doubts.items() if (row.table, column) in differing]
        doubts = met or [doubt for doubt in self.doubts if differing or doubt.is_likely]
        return ". Also, ".join(dict.fromkeys(doubt.advice for doubt in doubts))

    def _fits(self, actual: Sequence[Change], required: Sequence[Change]) -> bool:
        return paired_rows(self.schema, required, actual) is not None

    def _required(self, span: Span, excused: Choice | None = None, pinned: Choice | None = None) -> list[Change]:
        """Give way on the `excused` doubts, and require the very keys that the `pinned` ones may refer to."""
        if not self.doubts and not self.follows_a_clock:
            return self.changes
        parents = {doubt.parent for doubt in self.doubts if pinned and pinned(doubt)}
        changes: list[Change] = []
        for row in self.rows:
            table = self.schema[row.table]
            conditions = row.conditions_during(span)
            for column, doubt in row.doubts.items():
                if excused and excused(doubt):
                    strict = next((c for c in conditions if c.column == column), None)
                    conditions = [condition for condition in conditions if condition is not strict]
                    conditions.append(_either(strict or equal_to(table, column, row.value(column)), doubt))
            if row in parents:
                conditions += [equal_to(table, column, row.value(column)) for column in table.key]
            changes.append(row.as_change(table, conditions))
        return changes


def _either(strict: Condition, doubt: Doubt) -> Condition:
    first, second = strict.test, doubt.test
    return Condition(strict.column, first and second and (lambda value: first(value) or second(value)), strict.shown)
