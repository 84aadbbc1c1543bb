"""Holds an attempt's changes against the right end states, and refuses to guess where they leave a doubt."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from stategrade.core.attempt import Finding, Span
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import InfrastructureError
from stategrade.grading.conditions import Condition
from stategrade.grading.findings import findings_for, paired_rows
from stategrade.grading.values import DATE_AND_TIME, seconds_of
from stategrade.suites.required.rows import Doubt, RequiredRow, equal_to, is_graded, open_cells

# MERGED: Gives no verdict that depends on how a solution happens to spell a time or an email address.
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")


def doubt_case_of_addresses(schema: Schema, rows: Sequence[RequiredRow]) -> None:
    """Add a doubt to each email address that a solution writes, for an attempt that writes it in another case."""
    for table, row, column, value in list(open_cells(schema, rows)):
        if isinstance(value, str) and _EMAIL.fullmatch(value) and not row.is_stated(column) and column not in table.key:
            advice = (
                f"only the case of {table.name}.{column} differs. Give the value in `expect`, or several with `$in`"
            )
            if value.lower() != str((row.before or {}).get(column)).lower():  # else the case is what has to change
                row.doubts[column] = Doubt(advice, partial(_differs_in_case, value))


def _differs_in_case(value: str, other: Any) -> bool:
    return str(other).lower() == value.lower()


def doubt_zones(schema: Schema, rows: Sequence[RequiredRow], now: datetime) -> None:
    """Add a doubt to each time that a solution writes with no zone, for an attempt that writes it with one."""
    if not (offset := now.utcoffset()):
        return
    for table, row, column, value in list(open_cells(schema, rows)):
        is_time = table.columns[column] in ("instant", "text") and column not in table.key
        if is_time and _zone_of(value) == "" and not row.is_stated(column):
            _doubt_zone(row, column, f"{table.name}.{column}", int(offset.total_seconds()))


def _doubt_zone(row: RequiredRow, column: str, name: str, offset: int) -> None:
    if (in_utc := seconds_of(value := row.value(column))) is None:
        return
    row.conditions.append(Condition(column, lambda v: not _zone_of(v) and seconds_of(v) == in_utc, value))
    advice = f"the solution writes {name} with no zone, and this attempt with one. Give it with its zone in `expect`"
    row.doubts[column] = Doubt(advice, lambda v: bool(_zone_of(v)) and seconds_of(v) in (in_utc, in_utc - offset))


def _zone_of(value: Any) -> str | None:
    """Return None for anything but a date with a time."""
    parts = DATE_AND_TIME.fullmatch(value) if isinstance(value, str) else None
    return (parts["zone"] or "") if parts else None


Choice = Callable[[Doubt], bool]

_MOST_DOUBTS_TO_TRY = 8  # each costs a match of all rows


class Undecided(InfrastructureError):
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
