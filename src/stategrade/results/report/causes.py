"""Group failed attempts by cause, across attempts and tasks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any, Self

from stategrade.core.attempt import Attempt, Finding
from stategrade.core.changes import Row
from stategrade.core.column_names import drop_bookkeeping_fields, drop_bookkeeping_findings
from stategrade.core.formatting import format_names, format_value
from stategrade.results.report.wording import describe_row_finding

_WORD = re.compile(r"[^\W\d]+([ -][^\W\d]+)?")  # a status or a category; not an id, an amount, a date or a sentence
_MAX_VALUE_LENGTH, _CONTEXT_LENGTH = 40, 10
_MAX_DETAIL_LENGTH = 120
_UNFINISHED = "the agent did not finish the conversation"
_CRASH = "the agent crashed or hung"  # ranked first in a tie, because it explains any missing changes


@dataclass(frozen=True, slots=True)
class Cause:
    cause: str
    attempts: int
    tasks: int
    blamed_tool: str | None  # the tool blamed most often in attempts that had only this cause
    example: tuple[str, int]  # the task and number of an attempt with as few other causes as possible


@dataclass(slots=True)
class _Group:
    description: str  # the exact description while all attempts share it, otherwise the general one
    attempts: int
    tasks: set[str]
    tools: Counter[str]
    example: tuple[str, int]
    causes_of_example: int
    example_by_tool: dict[str, tuple[str, int]]

    def as_cause(self) -> Cause:
        tool = max(self.tools, key=self.tools.__getitem__, default=None)
        example = self.example_by_tool[tool] if tool else self.example
        return Cause(self.description, self.attempts, len(self.tasks), tool, example)


class CauseCounts:
    """Counts failures by the general description of their causes. An attempt with several causes counts for each."""

    def __init__(self, failures: Iterable[Attempt] = ()) -> None:
        self._groups: dict[str, _Group] = {}
        for attempt in failures:
            causes = describe_causes(attempt)
            blamed = [attempt.blamed_tool] if len(causes) == 1 and attempt.blamed_tool else []
            for name, exact in causes.items():
                example = (attempt.task, attempt.number)
                by_tool = dict.fromkeys(blamed, example)
                self._add(name, _Group(exact, 1, {attempt.task}, Counter(blamed), example, len(causes), by_tool))

    def update(self, other: Self) -> None:
        for name, group in other._groups.items():
            self._add(name, group)

    def largest_first(self) -> dict[str, Cause]:
        causes = {name: group.as_cause() for name, group in self._groups.items()}
        order = sorted(causes, key=lambda name: (-causes[name].attempts, -causes[name].tasks, name != _CRASH, name))
        return {name: causes[name] for name in order}

    def _add(self, name: str, addition: _Group) -> None:
        if (group := self._groups.get(name)) is None:
            self._groups[name] = replace(addition, tasks=set(addition.tasks), tools=addition.tools.copy())
            return
        group.description = group.description if group.description == addition.description else name
        group.attempts += addition.attempts
        group.tasks |= addition.tasks
        group.tools.update(addition.tools)
        group.example_by_tool = addition.example_by_tool | group.example_by_tool
        if addition.causes_of_example < group.causes_of_example:
            group.example, group.causes_of_example = addition.example, addition.causes_of_example


def describe_causes(attempt: Attempt) -> dict[str, str]:
    """Map the general description of each cause, by which failures are grouped, to its exact one for this attempt."""
    return dict(_iter_causes(attempt)) or {"no cause was recorded": "no cause was recorded"}


def _iter_causes(attempt: Attempt) -> Iterator[tuple[str, str]]:
    """Yield the general and the exact description of each cause."""
    if attempt.only_generated_ids:
        yield "only generated ids differ", "only generated ids differ"
        return
    inserts = find_mismatched_inserts(attempt.findings)
    for finding in drop_bookkeeping_findings(attempt.findings):
        if finding.field is None and finding.table in inserts:
            general = f"a new row of {finding.table} had several wrong values"
            fields = format_names(drop_bookkeeping_fields(list(inserts[finding.table].expected)))
            yield general, f"{general}: {fields}" if fields else general
        else:
            yield _describe_finding(finding)
    test_is_explained = attempt.findings or any(c.kind == "check" and not c.passed for c in attempt.checks)
    for check in attempt.checks:
        if check.passed or (check.kind == "test" and test_is_explained):
            continue
        first_line = check.detail.partition("\n")[0][:_MAX_DETAIL_LENGTH]
        general = {
            "rubric": f"the judge said no: {check.name}",
            "check": f"the check {check.name} failed",
            "agent": _UNFINISHED if check.detail else _CRASH,
            "call": f"a needless or missing call of {check.name}, which is irreversible",
            "test": "the task's own test failed",
        }[check.kind]
        yield general, f"{general}: {first_line}" if first_line and check.kind not in ("rubric", "call") else general


def _describe_finding(finding: Finding) -> tuple[str, str]:
    """Return the general and the exact description. Both name the values if those are categories, such as statuses."""
    if finding.field is None:
        article = "an extra" if finding.kind == "extra" and finding.actual else "a"
        description = f"{article} row of {finding.table} {describe_row_finding(finding)}"
        return description, description
    column = f"{finding.table}.{finding.field}"
    actual, expected = _shorten(finding.actual, finding.expected)
    general, exact = {
        "wrong": ("had a wrong value", f"was {actual}, not {expected}"),
        "missing": ("was not changed", f"stayed {actual}, and had to become {expected}"),
        "extra": ("was changed, and had to stay", f"became {actual}, and had to stay {expected}"),
    }[finding.kind]
    if isinstance(finding.actual, list) and isinstance(finding.expected, list):
        exact = _describe_list_difference(finding.actual, finding.expected) or exact
    is_category = _is_category(finding.actual) and _is_category(finding.expected)
    return f"{column} {exact if is_category else general}", f"{column} {exact}"


def _describe_list_difference(actual: list[Any], expected: list[Any]) -> str | None:
    """Name the entries that a list lacks, or its extra ones. Return None if it has both kinds or neither."""
    lacking = [entry for entry in expected if entry not in actual]
    surplus = [entry for entry in actual if entry not in expected]
    if bool(lacking) == bool(surplus):
        return None
    return (
        f"{'lacked' if lacking else 'also held'} {format_names([_shorten(entry)[0] for entry in lacking or surplus])}"
    )


def _is_category(value: Any) -> bool:
    return value is None or isinstance(value, bool) or (isinstance(value, str) and bool(_WORD.fullmatch(value)))


def _shorten(*values: Any) -> list[str]:
    """Format and shorten values. Long values with a common prefix are shown from just before they differ."""
    texts = [_format_value(value) for value in values]
    prefix_length = len(commonprefix(texts)) if len(texts) > 1 else 0  # noqa: RUF071 (these are not paths)
    if prefix_length >= _MAX_VALUE_LENGTH - _CONTEXT_LENGTH and max(map(len, texts)) > _MAX_VALUE_LENGTH:
        texts = [f"...{text[prefix_length - _CONTEXT_LENGTH :]}" for text in texts]
    return [text if len(text) <= _MAX_VALUE_LENGTH else f"{text[:_MAX_VALUE_LENGTH]}..." for text in texts]


def _format_value(value: Any) -> str:
    is_bare = isinstance(value, str) and _is_category(value) and value not in ("null", "true", "false")
    return str(value) if is_bare else format_value(value)


@dataclass(frozen=True, slots=True)
class MismatchedInsert:
    """Holds the differing fields of a new row that had many wrong values.

    Grading reports such a row as one missing and one extra row, but to a reader it is one mistake. Both fields are
    empty if a table has several such rows, because they could be paired in any way.
    """

    expected: Row
    actual: Row


def find_mismatched_inserts(findings: Iterable[Finding]) -> dict[str, MismatchedInsert]:
    """Return the mismatched insert of each table whose whole-row findings are equally many missing and extra rows."""
    by_table = defaultdict[str, list[Finding]](list)
    for finding in findings:
        if finding.field is None:
            by_table[finding.table].append(finding)
    inserts = {}
    for table, rows in by_table.items():
        missing = [row.expected for row in rows if row.kind == "missing" and row.actual is None]
        extra = [row.actual for row in rows if row.kind == "extra" and row.expected is None]
        if len(missing) == len(extra) == len(rows) / 2:
            inserts[table] = _diff_rows(missing[0], extra[0]) if len(rows) == 2 else MismatchedInsert({}, {})
    return inserts


def _diff_rows(expected: object, actual: object) -> MismatchedInsert:
    if not (isinstance(expected, dict) and isinstance(actual, dict)):  # imported findings may hold any value
        return MismatchedInsert({}, {})
    fields = [name for name in expected if name in actual and expected[name] != actual[name]]
    return MismatchedInsert({name: expected[name] for name in fields}, {name: actual[name] for name in fields})
