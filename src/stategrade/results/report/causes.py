"""Failures grouped by what went wrong, across attempts and tasks."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any, Self, get_args

from stategrade.core.attempt import Attempt, Finding, Signature
from stategrade.core.changes import Row
from stategrade.core.names import telling_fields, without_bookkeeping
from stategrade.core.phrases import some
from stategrade.results.report.wording import row_outcome, value_text


# MERGED: A new row with many wrong fields is found as a missing and an extra one, but to a reader it is one mistake.
@dataclass(frozen=True, slots=True)
class MismatchedInsert:
    """The fields that differ. Both are empty where a table has several such rows, which may pair up in any way."""

    expected: Row
    actual: Row


def askew_rows(findings: Iterable[Finding]) -> dict[str, MismatchedInsert]:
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
            askew[table] = _differing(absent[0], surplus[0]) if len(rows) == 2 else MismatchedInsert({}, {})
    return askew


def _differing(expected: object, actual: object) -> MismatchedInsert:
    if not (isinstance(expected, dict) and isinstance(actual, dict)):  # imported results may give anything
        return MismatchedInsert({}, {})
    fields = [name for name in expected if name in actual and expected[name] != actual[name]]
    return MismatchedInsert({name: expected[name] for name in fields}, {name: actual[name] for name in fields})


_WORD = re.compile(r"[^\W\d]+([ -][^\W\d]+)?")  # a status or a category; not an id, an amount, a date or a sentence
_LONGEST_VALUE, _CONTEXT = 40, 10
_LONGEST_DETAIL = 120
_UNFINISHED = "the agent did not see the conversation through"
_CRASH = "the agent crashed or hung"  # among equals it comes first, because it explains the changes that are missing


@dataclass(frozen=True, slots=True)
class Cause:
    cause: str
    attempts: int
    tasks: int
    blamed_tool: str | None  # the one most often blamed where this was all that went wrong
    example: tuple[str, int]  # a task and an attempt, with as little else wrong as there is


@dataclass(slots=True)
class _Group:
    words: str  # an attempt's own, for as long as all agree
    attempts: int
    tasks: set[str]
    tools: Counter[str]
    example: tuple[str, int]
    causes_of_example: int
    example_by_tool: dict[str, tuple[str, int]]

    def as_cause(self) -> Cause:
        tool = max(self.tools, key=self.tools.__getitem__, default=None)
        example = self.example_by_tool[tool] if tool else self.example
        return Cause(self.words, self.attempts, len(self.tasks), tool, example)


def causes_of(attempt: Attempt) -> dict[str, str]:
    """Each cause in the words that it is grouped under, and in the words for this attempt alone."""
    return dict(_causes(attempt)) or {"no cause was recorded": "no cause was recorded"}


class CauseCounts:
    """Under the names of `causes_of`. An attempt with several causes counts for each."""

    def __init__(self, failures: Iterable[Attempt] = ()) -> None:
        self._groups: dict[str, _Group] = {}
        for attempt in failures:
            own = causes_of(attempt)
            blamed = [attempt.blamed_tool] if len(own) == 1 and attempt.blamed_tool else []
            for name, exact in own.items():
                example = (attempt.task, attempt.number)
                by_tool = dict.fromkeys(blamed, example)
                self._add(name, _Group(exact, 1, {attempt.task}, Counter(blamed), example, len(own), by_tool))

    def update(self, other: Self) -> None:
        for name, group in other._groups.items():
            self._add(name, group)

    def largest_first(self) -> dict[str, Cause]:
        causes = {name: group.as_cause() for name, group in self._groups.items()}
        order = sorted(causes, key=lambda name: (-causes[name].attempts, -causes[name].tasks, name != _CRASH, name))
        return {name: causes[name] for name in order}

    def _add(self, name: str, more: _Group) -> None:
        if (group := self._groups.get(name)) is None:
            self._groups[name] = replace(more, tasks=set(more.tasks), tools=more.tools.copy())
            return
        group.words = group.words if group.words == more.words else name
        group.attempts += more.attempts
        group.tasks |= more.tasks
        group.tools.update(more.tools)
        group.example_by_tool = more.example_by_tool | group.example_by_tool
        if more.causes_of_example < group.causes_of_example:
            group.example, group.causes_of_example = more.example, more.causes_of_example


def _causes(attempt: Attempt) -> Iterator[tuple[str, str]]:
    if attempt.only_generated_ids:
        yield ("only generated ids differ",) * 2
        return
    askew = askew_rows(attempt.findings)
    for finding in without_bookkeeping(attempt.findings):
        if finding.field is None and finding.table in askew:
            words = f"a new row of {finding.table} had several wrong values"
            fields = some(telling_fields(list(askew[finding.table].expected)))
            yield words, f"{words}: {fields}" if fields else words
        else:
            yield _of_finding(finding)
    test_is_explained = attempt.findings or any(c.kind == "check" and not c.passed for c in attempt.checks)
    for check in attempt.checks:
        if check.passed or (check.kind == "test" and test_is_explained):
            continue
        first_line = check.detail.partition("\n")[0][:_LONGEST_DETAIL]
        words = {
            "rubric": f"the judge said no: {check.name}",
            "check": f"the check {check.name} failed",
            "agent": _UNFINISHED if check.detail else _CRASH,
            "call": f"a needless or missing call of {check.name}, which is irreversible",
            "test": "the task's own test failed",
        }[check.kind]
        yield words, f"{words}: {first_line}" if first_line and check.kind not in ("rubric", "call") else words


def _of_finding(finding: Finding) -> tuple[str, str]:
    if finding.field is None:
        words = f"{'an extra' if finding.kind == 'extra' and finding.actual else 'a'} row of {finding.table}"
        return (f"{words} {row_outcome(finding)}",) * 2
    subject, (actual, expected) = f"{finding.table}.{finding.field}", _short(finding.actual, finding.expected)
    general, exact = {
        "wrong": ("had a wrong value", f"was {actual}, not {expected}"),
        "missing": ("was not changed", f"stayed {actual}, and had to become {expected}"),
        "extra": ("was changed, and had to stay", f"became {actual}, and had to stay {expected}"),
    }[finding.kind]
    if isinstance(finding.actual, list) and isinstance(finding.expected, list):
        exact = _of_entries(finding.actual, finding.expected) or exact
    is_category = _is_category(finding.actual) and _is_category(finding.expected)
    return f"{subject} {exact if is_category else general}", f"{subject} {exact}"


def _of_entries(actual: list[Any], expected: list[Any]) -> str | None:
    """Unless each list has entries that the other has not."""
    lacking, surplus = [e for e in expected if e not in actual], [e for e in actual if e not in expected]
    if bool(lacking) == bool(surplus):
        return None
    return f"{'lacked' if lacking else 'also held'} {some([_short(entry)[0] for entry in lacking or surplus])}"


def _is_category(value: Any) -> bool:
    return value is None or isinstance(value, bool) or (isinstance(value, str) and bool(_WORD.fullmatch(value)))


def _short(*values: Any) -> list[str]:
    """Long ones that begin alike are shown from near the place where they differ."""
    texts = [_text(value) for value in values]
    alike = len(commonprefix(texts)) if len(texts) > 1 else 0  # noqa: RUF071 (these are no paths)
    if alike >= _LONGEST_VALUE - _CONTEXT and max(map(len, texts)) > _LONGEST_VALUE:
        texts = [f"...{text[alike - _CONTEXT :]}" for text in texts]
    return [text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..." for text in texts]


def _text(value: Any) -> str:
    is_bare = isinstance(value, str) and _is_category(value) and value not in ("null", "true", "false")
    return str(value) if is_bare else value_text(value)


# MERGED: How a run's failures divide: by signature, by how they look, by kind of finding and by cause.
@dataclass(frozen=True, slots=True)
class Share:
    """Of the failures for which it is known. An early stop leaves one failure a task, which would bias a share."""

    count: int | None
    share: float | None


@dataclass(frozen=True, slots=True)
class Failures:
    count: int
    signatures: dict[str, Share]
    weak_graders: dict[str, Share]  # cumulative: the failures that each would have passed
    findings: dict[str, Share]  # the failures with at least one of that kind
    only_generated_ids: int
    blamed_tools: dict[str, int]
    causes: list[Cause]


class FailureCounts:
    """Of one task."""

    def __init__(self, failures: Sequence[Attempt]) -> None:
        self.traits = Counter(trait for attempt in failures for trait in _traits(attempt))
        self.blamed_tools = Counter(attempt.blamed_tool for attempt in failures if attempt.blamed_tool)
        self.causes = CauseCounts(failures)


def failures_of(tasks: Iterable[FailureCounts], *, imported: bool, stopped_early: bool) -> Failures:
    whole = FailureCounts([])
    for task in tasks:
        whole.traits.update(task.traits)
        whole.blamed_tools.update(task.blamed_tools)
        whole.causes.update(task.causes)
    having = whole.traits

    def share(trait: str, known: int) -> Share:
        if not known:
            return Share(None if having["failed"] else 0, None)
        return Share(having[trait], None if stopped_early else having[trait] / known)

    with_writes = 0 if having["writes unknown"] else having["appearance"]
    explained = 0 if imported and not having["findings"] else having["explained"]  # other harnesses may record none
    return Failures(
        count=having["failed"],
        signatures={name: share(name, having["signature"]) for name in get_args(Signature)},
        weak_graders={
            "ends_cleanly": share("ends_cleanly", having["appearance"]),
            "and_wrote": share("and_wrote", with_writes),
            "and_no_last_error": share("and_no_last_error", with_writes),
        },
        findings={kind: share(kind, explained) for kind in ("wrong", "missing", "extra")},
        only_generated_ids=having["only_generated_ids"],
        blamed_tools=dict(whole.blamed_tools.most_common()),
        causes=list(whole.causes.largest_first().values()),
    )


def _traits(attempt: Attempt) -> Iterator[str]:
    look = attempt.appearance
    holds = {
        "failed": True,
        "signature": attempt.signature,
        "findings": attempt.findings,
        "explained": attempt.findings or attempt.checks,
        "only_generated_ids": attempt.only_generated_ids,
        "appearance": look,
        "writes unknown": look and look.wrote is None,
        "ends_cleanly": look and look.ends_cleanly,
        "and_wrote": look and look.ends_cleanly and look.wrote,
        "and_no_last_error": look and look.ends_cleanly and look.wrote and look.last_call_succeeded,
    }
    yield from (trait for trait, value in holds.items() if value)
    yield from {finding.kind for finding in attempt.findings}
    if attempt.signature:
        yield attempt.signature
