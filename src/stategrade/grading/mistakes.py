"""Group a failure's findings by the call behind them, and say what was wrong with that call.

A mistake explains a verdict and never decides one. docs/grading.md lists the kinds.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.attempt import Check, Finding, Mistake
from stategrade.core.changes import Row
from stategrade.core.column_names import CODE_PARAMETERS, is_id_name, is_prose_name, to_snake_case
from stategrade.core.events import Call
from stategrade.grading.diagnosis import find_blamed_calls
from stategrade.grading.endpoints import name_endpoint, spread_arguments

_WORDS_IN_FREE_TEXT = 3
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_READ_VERBS = frozenset({"get", "list", "search", "find", "lookup", "read", "fetch", "view", "calculate", "think"})


def find_mistakes(
    calls: Sequence[Call],
    findings: Sequence[Finding],
    solutions: Sequence[Sequence[Call]],
    checks: Sequence[Check] = (),
    blame: int | None = None,
) -> list[Mistake]:
    """Return the mistakes against the nearest of `solutions`, which may be none.

    `blame` is taken as the call behind wrong rows that no call recorded, unless a check may have set it. A finding that
    no call explains belongs to no mistake.
    """
    late_cause = None if any(check.kind in ("call", "rule") and not check.passed for check in checks) else blame
    by_call = defaultdict[int, list[int]](list)
    for position, number in enumerate(find_blamed_calls(calls, findings)):
        if findings[position].kind != "missing" and (number is None or calls[number].writes == "never"):
            number = number if late_cause is None else late_cause
        if number is not None and not calls[number].by_user:
            by_call[number].append(position)
    irreversible = {check.name for check in checks if check.kind == "call" and not check.passed}
    comparisons = [_Comparison(calls, solution, findings) for solution in solutions]
    readings = [each.explain(by_call, irreversible) for each in comparisons or [_Comparison(calls, None, findings)]]
    return min(readings, key=lambda found: (len(found), -sum(len(mistake.findings) for mistake in found)))


def blame_the_repeat(calls: Sequence[Call], mistakes: Sequence[Mistake], blamed: int) -> int:
    """Return the call to blame. Of two equal calls either may hold the surplus row, but the repeat is the mistake."""
    numbers = {mistake.call: mistake for mistake in mistakes if mistake.call is not None and mistake.kind != "failed"}
    repeats = [calls[number] for number, mistake in numbers.items() if mistake.kind == "repeated"]
    first = calls[blamed].tool, normalise_arguments(calls[blamed].arguments)
    return (
        min(numbers) if any((call.tool, normalise_arguments(call.arguments)) == first for call in repeats) else blamed
    )


def guess_mistakes(calls: Sequence[Call], solution: Sequence[Call]) -> list[Mistake]:
    """Return how the writing calls differ from a solution's, for records that are only known to be wrong."""
    return _Comparison(calls, solution, []).list_differences()


def may_write(call: Call) -> bool:
    """Return whether a call changed a row. If its changes are unknown, guess from the tool's name.

    `get_order` and `crm_list_items` only read. `create_list` and `get_or_create_user` may write.
    """
    if call.changes is not None:
        return bool(call.changes)
    words = [word.lower() for word in _WORD.findall(call.tool)]
    only_reads = _READ_VERBS.intersection(words[:-1] or words) and not {"or", "and"}.intersection(words)
    return not (call.error or only_reads)


def normalise_arguments(arguments: Row) -> dict[str, Hashable]:
    """Return the arguments that say what a call does, without free text and idempotency keys, in one spelling."""
    return {
        name: _normalise(value)
        for name, value in arguments.items()
        if value is not None and not _is_wording(name, value) and "idempotency" not in to_snake_case(name)
    }


def _is_wording(name: str, value: Any) -> bool:
    if name in CODE_PARAMETERS:
        return False
    return isinstance(value, str) and len(value.split()) >= (2 if is_prose_name(name) else _WORDS_IN_FREE_TEXT)


def _normalise(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset(normalise_arguments(value).items())
    if isinstance(value, list):
        return tuple(map(_normalise, value))
    with suppress(InvalidOperation):
        if (number := Decimal(str(value))).is_finite():
            return number
    return str(value)


class _Comparison:
    """Pairs the agent's calls with those of one solution, and explains findings by what is left or differs."""

    def __init__(self, calls: Sequence[Call], solution: Sequence[Call] | None, findings: Sequence[Finding]) -> None:
        self._calls, self._findings, self._has_solution = calls, findings, solution is not None
        self._made = {  # the calls that the backend accepted
            number: normalise_arguments(_get_arguments(call))
            for number, call in enumerate(calls)
            if not call.by_user and (call.changes or not call.error)
        }
        self._steps: dict[int, Call] = {}  # the solution's call for each of the agent's that has one
        self._omitted = self._pair([step for step in solution or () if step.changes is not None or may_write(step)])
        self._unexplained = dict.fromkeys(range(len(findings)))

    def _pair(self, steps: Sequence[Call]) -> list[Call]:
        """Give each step the most similar call of its tool, and return the steps that get none."""
        wanted = [normalise_arguments(_get_arguments(step)) for step in steps]
        candidates = sorted(
            (len(given.items() ^ wanted[position].items()), not may_write(self._calls[number]), number, position)
            for number, given in self._made.items()
            for position, step in enumerate(steps)
            if _is_same_operation(step, self._calls[number])
        )
        unpaired = dict(enumerate(steps))
        for *_, number, position in candidates:
            if position in unpaired and number not in self._steps:
                self._steps[number] = unpaired.pop(position)
        return list(unpaired.values())

    def explain(self, by_call: dict[int, list[int]], irreversible: Collection[str]) -> list[Mistake]:
        """Explain the findings of each call, then the missing changes, then the failed checks of irreversible tools."""
        judged = (self._judge_call(number, by_call[number]) for number in sorted(by_call))
        mistakes = list(filter(None, judged))
        for number, step in self._steps.items():
            if number not in by_call and (wrong := self._compare_arguments(number)).call is not None:
                mistakes += [replace(wrong, findings=lacking)] if (lacking := self._claim_changes(step)) else []
        for step in self._omitted:
            if (lacking := self._claim_changes(step)) or step.tool in irreversible:
                mistakes.append(replace(self._describe_omission(step), findings=lacking))
        unnamed = set(irreversible) - {mistake.tool for mistake in mistakes}
        surplus = {self._calls[number].tool: number for number in self._made if number not in self._steps}
        mistakes += [self._describe_surplus(number) for tool, number in surplus.items() if tool in unnamed]
        return _merge(map(self._add_endpoint, mistakes))

    def list_differences(self) -> list[Mistake]:
        writes = [number for number in self._made if may_write(self._calls[number])]
        differing = [self._compare_arguments(n) if n in self._steps else self._describe_surplus(n) for n in writes]
        found = [mistake for mistake in differing if mistake.call is not None]
        return _merge(map(self._add_endpoint, [*found, *map(self._describe_omission, self._omitted)]))

    def _add_endpoint(self, mistake: Mistake) -> Mistake:
        arguments = mistake.expected if mistake.call is None else self._calls[mistake.call].arguments
        return replace(mistake, endpoint=name_endpoint(mistake.tool, arguments))

    def _judge_call(self, number: int, positions: list[int]) -> Mistake | None:
        """Return the mistake behind the findings that one call wrote, or None if that call seems right."""
        call, findings = self._calls[number], [self._findings[position] for position in positions]
        step, twins = self._steps.get(number), self._find_twins(number)
        lacking: list[int] = []
        if not self._has_solution:
            lacking = self._claim_displaced(findings)
            is_surplus = not lacking and any(finding.kind == "extra" for finding in findings)
            wrong = self._trace_arguments(number, [*findings, *(self._findings[position] for position in lacking)])
            if len(twins) > 1 and (is_surplus or not wrong.actual):
                mistake = self._describe_surplus(number)
            elif is_surplus and self._wrote_only(call, findings):
                mistake = Mistake("needless", call.tool, number)
            elif wrong.actual or lacking:
                mistake = wrong
            else:
                return None
        elif step is None or any(twin not in self._steps for twin in twins):
            mistake = self._describe_surplus(number)
            if mistake.kind == "needless" and (replaced := self._find_replaced_step(findings)):
                self._omitted.remove(replaced)
                mistake, lacking = replace(mistake, instead_of=_name_operation(replaced)), self._claim_changes(replaced)
        else:
            traced, compared = self._trace_arguments(number, findings), self._compare_arguments(number)
            if compared.call is None and (not traced.actual or self._find_replaced_step(findings)):
                return self._find_logged_repeat(number, positions)
            # A wrong id makes other arguments differ too, and a harmless one may differ beside the one that matters.
            is_traced = traced.actual and not any(map(_identifies, {*compared.actual, *compared.expected}))
            mistake, lacking = traced if is_traced or compared.call is None else compared, self._claim_changes(step)
            if mistake is traced:
                given = {name: value for name, value in compared.expected.items() if name in traced.actual}
                mistake = replace(traced, expected=traced.expected | given)
        return replace(mistake, findings=sorted({*self._claim(positions), *lacking}))

    def _find_logged_repeat(self, number: int, positions: list[int]) -> Mistake | None:
        """Return the repeat of a right call if it only added to a log, where either call's rows may be extra."""
        call, findings = self._calls[number], [self._findings[position] for position in positions]
        repeats = [
            other
            for other, given in self._made.items()
            if other not in self._steps
            and (self._calls[other].tool, given) == (call.tool, self._made[number])
            and all(f.kind == "extra" and f.table in _list_tables(self._calls[other]) for f in findings)
        ]
        if not repeats:
            return None
        return Mistake("repeated", call.tool, repeats[0], self._claim(positions), times=len(repeats) + 1)

    def _find_twins(self, number: int) -> list[int]:
        """Return the calls that did the same as this one, itself included. A repeat that wrote nothing is harmless."""
        call = self._calls[number]
        return [
            other
            for other, given in self._made.items()
            if (self._calls[other].tool, given) == (call.tool, self._made.get(number))
            and _list_tables(self._calls[other]) >= _list_tables(call)
        ]

    def _describe_surplus(self, number: int) -> Mistake:
        """Describe a call that no step accounts for: it repeats another, or the task does not need it."""
        tool, twins = self._calls[number].tool, self._find_twins(number)
        if len(twins) < 2 and (ids := {pair for pair in self._made.get(number, {}).items() if _identifies(pair[0])}):
            alike = (n for n in self._made if _name_operation(self._calls[n]) == _name_operation(self._calls[number]))
            twins = [n for n in alike if ids <= self._made[n].items()]
        needed = sum(twin in self._steps for twin in twins) if self._has_solution else 1
        if 0 < needed < len(twins):
            return Mistake("repeated", tool, twins[needed], times=len(twins))
        return Mistake("needless", tool, number)

    def _describe_omission(self, step: Call) -> Mistake:
        tries = [n for n, call in enumerate(self._calls) if _is_same_operation(call, step) and not call.by_user]
        if tries and tries[-1] not in self._made:
            return Mistake("failed", step.tool, tries[-1], expected=step.arguments)
        return Mistake("omitted", step.tool, expected=step.arguments, times=sum(n in self._made for n in tries))

    def _compare_arguments(self, number: int) -> Mistake:
        """Return the arguments in which a call differs from its step, ids first. `call` is None if there are none."""
        call, step = self._calls[number], self._steps[number]
        given, wanted = self._made[number], normalise_arguments(_get_arguments(step))
        names = [name for name in wanted | given if given.get(name) != wanted.get(name)]
        names.sort(key=lambda name: not _identifies(name))
        actual, expected = ({name: _get_arguments(each).get(name) for name in names} for each in (call, step))
        return Mistake("wrong", call.tool, number if names else None, actual=actual, expected=expected)

    def _trace_arguments(self, number: int, findings: Sequence[Finding]) -> Mistake:
        """Return the arguments of a call that its findings show as a wrong value, or as the key of a wrong row."""
        call = self._calls[number]
        arguments = _get_arguments(call)
        absent = {finding.table: finding for finding in findings if finding.kind == "missing"}
        wrong: list[tuple[str, Any, Any]] = []  # a column, its actual value and its expected one
        for finding in findings:
            other = absent.get(finding.table)
            if finding.kind == "extra" and other and finding.field is not None:
                wrong += _iter_differing_cells(finding.key, other.key)
            elif finding.kind == "extra" and other:
                wrong += _iter_differing_cells(finding.actual, other.expected)
            elif finding.kind != "missing" and finding.field is not None:
                wrong.append((finding.field, finding.actual, finding.expected))
        actual, expected = {}, {}
        for column, value, wanted in wrong:
            names = [name for name, given in arguments.items() if _normalise(given) == _normalise(value)]
            if value is not None and (name := column if column in names else next(iter(names), None)):
                actual[name], expected[name] = arguments[name], wanted
        return Mistake("wrong", call.tool, number, actual=actual, expected=expected)

    @staticmethod
    def _wrote_only(call: Call, findings: Sequence[Finding]) -> bool:
        """Return whether the call added or deleted a row too many, or every row that it changed had to stay."""
        rows = {(finding.table, repr(finding.key)) for finding in findings}
        updates = [change for change in call.changes or () if change.before and change.after]
        is_needed = any((c.table, repr(c.key)) not in rows for c in updates if c.table in dict(rows))
        return any(finding.field is None for finding in findings) or not is_needed

    def _find_replaced_step(self, findings: Sequence[Finding]) -> Call | None:
        """Return an omitted step that would have set one of the fields that have a wrong value."""
        wrong = [finding for finding in findings if finding.kind == "wrong"]
        return next((s for s in self._omitted if s.changes and any(_writes(s, finding) for finding in wrong)), None)

    def _claim_changes(self, step: Call) -> list[int]:
        """Claim the unexplained findings that the step's changes would have prevented."""
        open_findings = ((position, self._findings[position]) for position in self._unexplained)
        return self._claim([n for n, finding in open_findings if finding.kind != "extra" and _writes(step, finding)])

    def _claim_displaced(self, findings: Sequence[Finding]) -> list[int]:
        """Claim the missing changes of the same kind as the extra ones: the call changed another row in their place."""
        places = {(finding.table, finding.field) for finding in findings if finding.kind == "extra"}
        missing = ((n, self._findings[n]) for n in self._unexplained if self._findings[n].kind == "missing")
        return self._claim([n for n, finding in missing if (finding.table, finding.field) in places])

    def _claim(self, positions: list[int]) -> list[int]:
        for position in positions:
            self._unexplained.pop(position, None)
        return positions


def _get_arguments(call: Call) -> Row:
    return spread_arguments(call.tool, call.arguments)


def _name_operation(call: Call) -> str:
    return name_endpoint(call.tool, call.arguments) or call.tool


def _is_same_operation(one: Call, other: Call) -> bool:
    """Return whether two calls do one kind of thing. An id in a path may be a word, so equal effects count too."""
    if _name_operation(one) == _name_operation(other):
        return True
    first, second = (
        (call.tool, _get_arguments(call).get("method"), str(call.arguments.get("path")).count("/"), _list_tables(call))
        for call in (one, other)
    )
    return bool(one.changes) and first == second


def _identifies(argument: str) -> bool:
    return argument == "path" or is_id_name(argument)


def _list_tables(call: Call) -> set[str]:
    return {change.table for change in call.changes or ()}


def _iter_differing_cells(actual: object, expected: object) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(actual, dict) and isinstance(expected, dict):
        yield from ((name, actual[name], value) for name, value in expected.items() if actual.get(name, value) != value)


def _writes(step: Call, finding: Finding) -> bool:
    """Return whether a step writes the place of a finding. One with unknown changes may make any missing change."""
    if step.changes is None:
        return finding.kind == "missing"
    column = re.split(r"[.\[]", finding.field or "")[0]  # a finding may name a field inside JSON
    return any(
        change.table == finding.table
        and (
            not (change.before and change.after)
            if finding.field is None
            else any(
                (change.before or {}).get(name) != (change.after or {}).get(name) for name in (column, finding.field)
            )
        )
        for change in step.changes
    )


def _merge(mistakes: Iterable[Mistake]) -> list[Mistake]:
    """Join the mistakes of one kind with one tool, unless they are about different arguments."""
    merged: dict[Hashable, Mistake] = {}
    for mistake in mistakes:
        key = mistake.kind, mistake.endpoint or mistake.tool, next(iter(mistake.actual), None)
        first = merged.setdefault(key, mistake)
        merged[key] = replace(first, findings=sorted({*first.findings, *mistake.findings}))
    return list(merged.values())
