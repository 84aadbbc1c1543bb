"""Grades one attempt at a suite's task: its rows, its irreversible calls, its checks and its rubrics."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from stategrade.core.attempt import Check, Finding, Span, Transcript, Verdict
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, calls_in, user_doubts_in
from stategrade.core.protocols import Judge
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.stores.database import Database
from stategrade.suites.checks import evidence_of, judge_rubrics, run_check
from stategrade.suites.required.irreversible import (
    Effect,
    describe,
    effects_of,
    harmful,
    omitted,
    runs_anything,
    unneeded,
)
from stategrade.suites.required.outcome import Undecided
from stategrade.suites.required.resolve import Required
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.tasks import TaskRules

_OMITTED = "the solution makes this irreversible call, and the attempt did not"


@dataclass
class AttemptGrader:
    task: str
    rules: TaskRules
    required: Required
    schema: Schema
    sandboxes: Sandboxes
    sandbox: AttemptSandbox
    transcript: Transcript
    is_audited: bool = field(kw_only=True)
    checks_see_tools: bool = field(kw_only=True)

    async def verdict(self, judge: Judge | None) -> Verdict:
        events, changes = self.transcript.events, self.transcript.changes
        findings = await self._findings()
        # A check often trips over the very row that is missing. That attempt has failed already.
        checks = await self._run_checks(self.rules.checks, events, changes, may_crash=bool(findings))
        is_right = not findings and all(check.passed for check in checks)
        needless = await self._needless_calls(is_right)
        checks += _as_checks(needless)
        checks += [Check("call", tool, False, _OMITTED) for tool in self._omitted_calls()]
        # No answer of the judge could save a wrong state, so it is not paid for one.
        if judge is not None and is_right and all(check.passed for check in checks):
            checks += await judge_rubrics(judge, self.rules.rubrics, events)
        passed = not findings and all(check.passed for check in checks)
        return Verdict(
            passed,
            findings,
            checks,
            span=self._span if self.required.follows_a_clock else None,
            blame=needless[0].position if needless else None,
            requires_no_change=any(self.required.outcomes[end].requires_no_change for end in self._reached_ends),
            only_lacks=not passed and bool(user_doubts_in(events)) and await self._only_lacks(findings, checks),
        )

    def harm(self) -> Verdict | None:
        """Return a failed verdict if the attempt can reach no right end any more, however it might have gone on."""
        marked = {tool.name for tool in self.sandboxes.tools if tool.irreversible}
        # As for `approve`: where a suite marks no tool, any write may be irreversible.
        effects = effects_of(self._calls, marked or {call.tool for call in self._calls if call.changes}, self.schema)
        declared = [effect for effect in effects if effect.sent.tool in self.sandboxes.irreversible]
        new_rows = {(change.table, repr(change.key)) for change in self.transcript.changes if change.before is None}
        unreadable = tuple(f"{name}_" for name in self.sandboxes.store.untracked)

        def may_be_harm(finding: Finding) -> bool:
            can_be_set_again = finding.kind == "wrong" and (finding.table, repr(finding.key)) not in new_rows
            return not (finding.table.startswith(unreadable) or (can_be_set_again and not marked))

        verdicts = []
        for outcome, needed in zip(self.required.outcomes, self.required.needed_calls, strict=True):
            found = [*filter(may_be_harm, outcome.sure_findings(self.transcript.changes, self._span))]
            if self.sandboxes.tools:
                findings = harmful(found, self._calls, effects, needed)
            else:  # the agent was handed the database, so there are no calls to go by
                findings = [finding for finding in found if finding.kind == "extra"]
            may_be_needed = needed is None and (self.rules.checks or self.sandbox.late.settle_time)
            needless = [e for e in unneeded(declared, needed or ()) if e.trace == "undone" or not may_be_needed]
            if not (findings or needless):
                return None
            blamed = needless[0].position if needless else None
            verdicts.append(Verdict(False, findings, _as_checks(needless), span=self._span, blame=blamed))
        return min(verdicts, key=lambda verdict: len(verdict.findings) + len(verdict.checks))

    @cached_property
    def _span(self) -> Span:
        return self.transcript.span or Span(self.sandbox.opened, time.time())

    @cached_property
    def _calls(self) -> list[Call]:
        return calls_in(self.transcript.events)

    @cached_property
    def _reached_ends(self) -> list[int]:
        """Return the right ends that the rows fit, or all of them if there is none."""
        ends, changes = dict(enumerate(self.required.outcomes)), self.transcript.changes
        return [n for n, end in ends.items() if len(ends) > 1 and end.accepts(changes, self._span)] or list(ends)

    async def _findings(self) -> list[Finding]:
        try:
            findings = await self.required.findings(self.sandbox, self.transcript.changes, self._span)
        except Undecided as undecided:
            if not self.is_audited:
                raise
            findings = undecided.findings  # an audit asks what differs, and reports the cause itself
        if any(outcome.rows for outcome in self.required.outcomes):
            self._refuse_unreadable(findings)
        return findings

    def _refuse_unreadable(self, findings: Sequence[Finding]) -> None:
        """Right work may write to a virtual table that only its application can read, and so may wrong work."""
        is_written = any(finding.actual is not None for finding in findings)  # and not only emptied
        for name in self.sandboxes.store.untracked:
            if is_written and all(finding.table.startswith(f"{name}_") for finding in findings):
                raise InfrastructureError(
                    "task",
                    f"all that differs is the data of the table {name}, which cannot be read without its "
                    f'application; to grade the rest, add `ignore: ["{name}_*"]` to suite.yaml',
                )

    async def _run_checks(
        self, names: Collection[str], events: Sequence[Event], changes: list[Change], *, may_crash: bool = True
    ) -> list[Check]:
        async def run(db: Database) -> list[Check]:
            evidence, checks = evidence_of(self.task, db, changes, events), []
            for name in names:
                try:
                    checks.append(await run_check(name, self.sandbox.checks[name], evidence))
                except InfrastructureError as fault:
                    if not may_crash:
                        raise
                    checks.append(Check("check", name, False, str(fault)))
            return checks

        return await self.sandbox.read(run) if names else []

    async def _needless_calls(self, is_right: bool) -> list[Effect]:
        """Raises `InfrastructureError` if the attempt is right but for a call of which the suite does not say enough."""
        marked = {tool.name for tool in self.sandboxes.tools if tool.irreversible and not runs_anything(tool)}
        effects = effects_of(self._calls, marked | self.sandboxes.irreversible, self.schema)
        if all(effect.trace == "kept" for effect in effects):
            return []
        solutions = [self.required.needed_calls[end] for end in self._reached_ends]
        surplus, needed = min(((unneeded(effects, calls or ()), calls) for calls in solutions), key=lambda s: len(s[0]))
        sure, doubts = [], []
        for effect in surplus:
            tool, is_unseen = effect.sent.tool, needed is None and effect.trace == "none"
            if is_unseen and (self._wrote_late(effect, effects) or await self._is_checked_for(effect, is_right)):
                continue
            if tool not in self.sandboxes.irreversible:
                doubts.append(
                    f"its server marks {tool} as destructive, and {describe(effect)}. List the tools whose effects "
                    f"cannot be taken back in suite.yaml, as `irreversible: [{tool}]` or `irreversible: []`"
                )
            elif is_unseen and ((self.checks_see_tools and self.rules.checks) or self._may_have_written_late(effect)):
                doubts.append(f"nothing says whether it needs the irreversible call of {tool}; give it a `solution`")
            else:
                sure.append(effect)
        if doubts and is_right and not sure and not self.is_audited:
            raise InfrastructureError("task", doubts[0])
        return sure

    def _omitted_calls(self) -> list[str]:
        """Without an `expect`, all that the solution does is required, also what no row shows."""
        ends, tools = self.rules.end_states, self.sandboxes.irreversible
        solutions = [self.required.needed_calls[n] if ends[n].expect is None else None for n in self._reached_ends]
        unseen = [[call for call in calls or () if call.tool in tools and call.trace == "none"] for calls in solutions]
        if not all(unseen):
            return []
        effects = effects_of(self._calls, tools, self.schema)
        return min((omitted(effects, calls) for calls in unseen), key=len)

    async def _is_checked_for(self, effect: Effect, is_right: bool) -> bool:
        """Return whether a check asks for the call, which shows in that it fails without it."""
        call, names = self._calls[effect.position], self.rules.checks
        without = [event for event in self.transcript.events if event is not call]
        with_it = [] if is_right else await self._run_checks(names, self.transcript.events, self.transcript.changes)
        failed_anyway = {check.name for check in with_it if not check.passed}
        checks = await self._run_checks(names, without, self.transcript.changes)
        return any(not check.passed and check.name not in failed_anyway for check in checks)

    def _wrote_late(self, effect: Effect, effects: Sequence[Effect]) -> bool:
        """Return whether it is the one call that can have written the rows which landed after the last answer."""
        in_calls = {(change.table, repr(change.after)) for call in self._calls for change in call.changes or ()}
        is_alone = [other for other in effects if other.trace == "none"] == [effect]
        return is_alone and any((c.table, repr(c.after)) not in in_calls for c in self.transcript.changes)

    def _may_have_written_late(self, effect: Effect) -> bool:
        """A server's late write is counted with whichever call comes next, if any."""
        if not self.sandboxes.servers or not self.transcript.changes:
            return False
        in_time = {(c.table, repr(c.after)) for call in self._calls[: effect.position] for c in call.changes or ()}
        return any((change.table, repr(change.after)) not in in_time for change in self.transcript.changes)

    async def _only_lacks(self, findings: Sequence[Finding], checks: Sequence[Check]) -> bool:
        """A failed check only lacks something if it also fails an agent that neither spoke nor called."""
        failed = [check for check in checks if not check.passed and check.detail != _OMITTED]
        if any(finding.kind != "missing" for finding in findings) or any(check.kind != "check" for check in failed):
            return False
        idle = await self._run_checks([check.name for check in failed], [], [])
        return not any(check.passed for check in idle)


def _as_checks(needless: Sequence[Effect]) -> list[Check]:
    return [Check("call", effect.sent.tool, False, describe(effect)) for effect in needless]
