"""Say in the user's terms why one attempt failed, with one explanation for each mistake."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from typing import Any

from stategrade.core.attempt import Attempt, Check, Finding, Mistake
from stategrade.core.changes import Row
from stategrade.core.column_names import drop_bookkeeping_fields, drop_bookkeeping_findings
from stategrade.core.conduct import format_times
from stategrade.core.events import FORCED_ENDINGS, Call, list_calls, locate_calls
from stategrade.core.formatting import format_names, format_row, format_value
from stategrade.grading.mistakes import find_mistakes
from stategrade.grading.nested import find_differences, parse_document
from stategrade.results.report.wording import ENDINGS, describe_row_finding

CRASH = "the agent crashed or hung"
_WORD = re.compile(r"[^\W\d]+([ -][^\W\d]+)?")  # a status or a category; not an id, an amount, a date or a sentence
_MAX_VALUE_LENGTH, _CONTEXT_LENGTH = 40, 10
_MAX_DETAIL_LENGTH = 120
# What it means that a check of this name failed, in general and exactly. Rules and other harnesses name checks so.
_CHECK_MEANINGS = {
    r'says "?(.*?)"?': ("the agent never told the user something that it had to", 'the agent never told the user "{}"'),
    r'never says "(.*)"': ("the agent disclosed something that it must not", 'the agent disclosed "{}"'),
    r"never calls (\S+)": ("{} was called, which a rule forbids",) * 2,
    r"calls (\S+) at most (.*)": ("{} was called too often", "{} was called more than {}"),
    r"calls (\S+) only after (\S+)(.*)": ("{} was called without {} before it", "{} was called without {}{} before it"),
    r"calls (\S+)": ("a needed call of {} is missing",) * 2,
    r"database": ("the database ended in a wrong state",) * 2,
}


@dataclass(frozen=True, slots=True)
class Explanation:
    general: str  # failures are grouped by this
    exact: str
    tool: str | None = None  # of the call to blame
    is_critical: bool = False


def explain_failure(attempt: Attempt) -> list[Explanation]:
    """Return what went wrong in a failed attempt, with critical causes first."""
    found: dict[str, Explanation] = {}
    for explanation in _iter_explanations(attempt):
        is_critical = explanation.is_critical or attempt.severity == "critical"
        found.setdefault(explanation.general, replace(explanation, is_critical=is_critical))
    if not found:
        text = ENDINGS[attempt.ending] if attempt.ending in FORCED_ENDINGS else "no cause was recorded"
        return [Explanation(text, text, is_critical=attempt.is_critical)]
    if len(found) == 1 and not (only := next(iter(found.values()))).tool and not attempt.mistakes:
        return [replace(only, tool=attempt.blamed_tool)]
    return sorted(found.values(), key=lambda explanation: not explanation.is_critical)


def _iter_explanations(attempt: Attempt) -> Iterator[Explanation]:
    if attempt.only_generated_ids:
        yield Explanation("only generated ids differ", "only generated ids differ")
        return
    failed = [check for check in attempt.checks if not check.passed]
    mistakes = attempt.mistakes or []
    findings = _list_unexplained(attempt)
    if attempt.mistakes is not None and attempt.ending in FORCED_ENDINGS:
        # An agent that was stopped could not do the rest, so the stop is the one cause of all that is missing.
        mistakes = [mistake for mistake in mistakes if mistake.kind != "omitted"]
        findings = [finding for finding in findings if finding.kind != "missing"]
        failed = [check for check in failed if not check.name.startswith("says ")]
        if attempt.ending != "system_error" and not any(check.kind == "agent" for check in failed):
            yield Explanation(ENDINGS[attempt.ending], ENDINGS[attempt.ending])

    # A rule on a tool says in the user's own terms what is wrong with a surplus call of it.
    rules = (re.match(r"(?:never )?calls (\S+)", check.name) for check in failed if check.kind == "rule")
    ruled = {match[1] for match in rules if match}
    # Later omissions mostly follow from the first.
    first_omission = next((mistake for mistake in mistakes if mistake.call is None or mistake.kind == "failed"), None)
    for mistake in mistakes:
        is_ruled = mistake.kind in ("repeated", "needless") and mistake.tool in ruled
        if not is_ruled and (mistake.kind != "omitted" or mistake is first_omission):
            yield _explain_mistake(mistake, attempt.findings)
    yield from _explain_findings(findings)

    test_is_explained = attempt.findings or any(check.kind == "check" for check in failed)
    for check in failed:
        tool = check.name if check.kind == "call" else check.name.partition("calls ")[2]
        is_told = check.kind != "rule" and any(mistake.tool == tool for mistake in attempt.mistakes or ())
        is_summary = check.name == "database" and (attempt.mistakes or attempt.findings)
        if not (is_told or is_summary or (check.kind == "test" and test_is_explained)):
            yield replace(explain_check(check), is_critical=check.severity == "critical")


def _list_unexplained(attempt: Attempt) -> list[Finding]:
    explained = {position for mistake in attempt.mistakes or () for position in mistake.findings}
    summarised = set(map(id, drop_bookkeeping_findings(attempt.findings)))
    return [f for position, f in enumerate(attempt.findings) if position not in explained and id(f) in summarised]


def lacks_calls(attempt: Attempt) -> bool:
    """Return whether a failure has findings that no call explains, as when its task has no solution."""
    return attempt.status == "failed" and attempt.mistakes is not None and bool(_list_unexplained(attempt))


def explain_by_passes(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return one task's attempts, with the calls of a pass as the solution for failures that lack one."""
    passes = (list_calls(attempt.events) for attempt in attempts if attempt.status == "passed")
    routes = {tuple(call.tool for call in writes): writes for calls in passes if (writes := _list_writes(calls))}

    def explain(failure: Attempt) -> Attempt:
        calls, solutions = list_calls(failure.events), list(routes.values())
        return replace(
            failure, mistakes=find_mistakes(calls, failure.findings, solutions, failure.checks, failure.blame)
        )

    return [explain(attempt) if routes and lacks_calls(attempt) else attempt for attempt in attempts]


def _list_writes(calls: Iterable[Call]) -> list[Call]:
    return [call for call in calls if call.changes and not call.by_user]


def _explain_mistake(mistake: Mistake, findings: Sequence[Finding]) -> Explanation:
    tool, called = mistake.tool, mistake.endpoint or mistake.tool
    if mistake.kind == "repeated":
        return Explanation(
            f"{called} was called twice or more", f"{called} was called {format_times(mistake.times)}", tool
        )
    if mistake.kind == "omitted":
        general = f"a needed call of {called} is missing"
        return Explanation(general, general if mistake.times else f"{called} was not called")
    if mistake.kind == "wrong":
        name = next(iter(mistake.actual), None)
        general = f"{called} was called with a wrong {name}" if name else f"{called} changed the wrong rows"
        own = drop_bookkeeping_findings([findings[at] for at in mistake.findings if at < len(findings)])
        if len(own) == 1 and own[0].field is not None:
            return Explanation(general, f"{general}: {_describe_finding(own[0])[1]}", tool)
        return Explanation(general, f"{general}: {_describe_argument(mistake, name)}" if name else general, tool)
    if mistake.kind == "failed":
        text = f"{called} gave an error, and no later call of it succeeded"
    elif mistake.instead_of:
        text = f"{called} was called instead of {mistake.instead_of}"
    else:
        text = f"{called} was called where the task does not need it"
    return Explanation(text, text, tool)


def _describe_argument(mistake: Mistake, name: str) -> str:
    """Give a wrong argument's value and the right one. Of a list or an object, give the first part that differs."""
    actual, expected = mistake.actual[name], mistake.expected.get(name)
    for path, wanted, given in find_differences(name, parse_document(expected, "any"), parse_document(actual, "any")):
        return f"{path} was {', not '.join(_shorten(given, wanted))}"
    return ", not ".join(_shorten(actual, expected))


def label_blamed_events(attempt: Attempt) -> dict[int, str]:
    """Say what is wrong with each call or reply that is to blame, by its position among the events."""
    calls = dict(enumerate(locate_calls(attempt.events)))
    labels = {calls.get(attempt.blame, -1): "what it wrote is wrong at the end"} if attempt.blame is not None else {}
    for mistake in reversed(attempt.mistakes or ()):
        if mistake.call is not None:
            labels[calls.get(mistake.call, -1)] = _explain_mistake(mistake, attempt.findings).exact
    labels |= {c.event: explain_check(c).exact for c in attempt.checks if not c.passed and c.event is not None}
    return {position: f"to blame: {label}" for position, label in labels.items()}


def format_missing_calls(attempt: Attempt) -> list[str]:
    """Return the calls that the solution or a passing attempt made, and this failure lacks."""
    lacking = (mistake for mistake in attempt.mistakes or () if mistake.kind in ("omitted", "failed"))
    return [f"{mistake.tool}({format_row(mistake.expected)})" for mistake in lacking]


def _explain_findings(findings: Sequence[Finding]) -> Iterator[Explanation]:
    inserts = find_mismatched_inserts(findings)
    for finding in findings:
        if finding.field is None and finding.table in inserts:
            general = f"a new row of {finding.table} had several wrong values"
            fields = format_names(drop_bookkeeping_fields(list(inserts[finding.table].expected)))
            yield Explanation(general, f"{general}: {fields}" if fields else general)
        else:
            yield Explanation(*_describe_finding(finding))


def explain_check(check: Check) -> Explanation:
    for pattern, texts in _CHECK_MEANINGS.items():
        if check.kind in ("rule", "check") and (match := re.fullmatch(pattern, check.name, re.DOTALL)):
            general, exact = (text.format(*match.groups()) for text in texts)
            return Explanation(general, exact)
    general = {
        "rubric": f"the judge said no: {check.name}",
        "agent": "the agent did not finish the conversation" if check.detail else CRASH,
        "call": f"a needless or missing call of {check.name}, which is irreversible",
        "test": "the task's own test failed",
    }.get(check.kind, f"the {check.kind} {check.name} failed")
    detail = "" if check.kind in ("rubric", "call") else check.detail.partition("\n")[0][:_MAX_DETAIL_LENGTH]
    return Explanation(general, f"{general}: {detail}" if detail else general)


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
