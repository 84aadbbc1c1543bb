"""Works out a task's right end states, and refuses a task that cannot be graded."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from datetime import timedelta

from stategrade.core.attempt import Finding, Span
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.phrases import row_text, value_text
from stategrade.core.task import Task, ToolStep
from stategrade.grading.findings import findings_for, paired_rows
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.clock.server_clock import servers_later_by
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.suites.required.context import SuiteContext, TaskContext
from stategrade.suites.required.expect import expected_rows, require_defaults
from stategrade.suites.required.free_text import GradedFreeText, free_declared_text, settle_text
from stategrade.suites.required.irreversible import NeededCall, needed_calls
from stategrade.suites.required.keys import doubt_numbering, settle_keys, stated_keys_to_meet
from stategrade.suites.required.links import doubt_unknown_links, follow_links, needs_content_types
from stategrade.suites.required.outcome import Outcome, doubt_case_of_addresses, doubt_zones
from stategrade.suites.required.rows import RequiredRow, is_graded, rows_of
from stategrade.suites.required.solution import Play, PlayedCall, play_solution, written_cells
from stategrade.suites.required.varying import (
    SERVERS_LATER,
    may_follow_a_clock,
    places,
    settle_varying,
    varying_columns,
)
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.tasks import EndState, TaskRules

_FURTHER_TOSSES = 20
_CLOCK_TICK = 1.1  # seconds


@dataclass
class Required:
    outcomes: list[Outcome] = field(default_factory=list)  # one for each end state
    needed_calls: list[list[NeededCall] | None] = field(default_factory=list)  # of each one's solution, if any
    other_readings: list[Outcome] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # a run stops at these, and an audit goes on
    graded_free_text: list[GradedFreeText] = field(default_factory=list)
    a_solution_wrote: bool = False  # which shows that the tools reach the attempt's database
    idle_solutions: list[str] = field(default_factory=list)  # where a server changed nothing, and there is no `expect`

    @property
    def follows_a_clock(self) -> bool:
        return any(outcome.follows_a_clock for outcome in self.outcomes)

    async def findings(self, sandbox: AttemptSandbox, changes: list[Change], span: Span) -> list[Finding]:
        """Raises `Undecided` if the verdict depends on something that the task does not say."""
        every = [*self.outcomes, *self.other_readings]
        if any(outcome.accepts(changes, span) for outcome in every):
            return []
        other = await sandbox.lane.call(sandbox.copy.other_reading, changes)
        if other is not None and any(outcome.accepts(other, span) for outcome in every):
            return []
        return min((outcome.findings(changes, span) for outcome in self.outcomes), key=len)


async def resolve(task: Task, rules: TaskRules, suite: SuiteContext, sandboxes: Sandboxes) -> Required:
    """Raises `BadInput` for a task that cannot be graded."""
    required = Required()
    await asyncio.sleep(0)  # A store in memory never waits, and Ctrl-C only arrives at a wait.
    try:
        for end in rules.end_states:
            await _EndState(end, TaskContext(suite, task, rules), sandboxes).add_to(required)
    except InfrastructureError as fault:
        raise BadInput(f"{rules.place}: the task {task.id} cannot be set up, because {fault}") from None
    return required


class _EndState:
    def __init__(self, end: EndState, context: TaskContext, sandboxes: Sandboxes) -> None:
        self._end, self._context, self._sandboxes = end, context, sandboxes
        self._schema = context.suite.schema
        self._second_play: asyncio.Task[Play] | None = None
        self._refusals: list[str] = []
        self._free_text: list[GradedFreeText] = []

    async def add_to(self, required: Required) -> None:
        try:
            if self._end.solution is None:
                async with self._opened() as sandbox:
                    required.outcomes.append(await sandbox.lane.call(self._from_expect, sandbox.copy))
            else:
                await self._add_played(required)
            play, tools = self._context.play, self._sandboxes.tools
            required.needed_calls.append(needed_calls(play, self._context.task, tools, self._schema) if play else None)
        finally:
            if self._second_play is not None:
                self._second_play.cancel()
                await asyncio.gather(self._second_play, return_exceptions=True)
        required.refusals += self._refusals
        required.graded_free_text += self._free_text

    def _from_expect(self, copy: DatabaseInstance) -> Outcome:
        context, rows = self._context, self._expected(copy)
        schema = follow_links(self._schema, rows, context)
        self._free_text += filter(None, [settle_text(schema, rows, context)])
        schema = settle_keys(schema, rows, context)
        self._refusals += doubt_unknown_links(schema, rows, context)
        require_defaults(self._schema, rows, context, copy)
        return Outcome(schema, rows)

    async def _add_played(self, required: Required) -> None:
        end, context, chance = self._end, self._context, random.getstate()
        async with self._opened() as sandbox:
            expected = await sandbox.lane.call(self._expected, sandbox.copy)
            context.play = play = await play_solution(
                context.task.id, end, self._schema, sandbox, lambda calls: self._play_again(calls, expected)
            )
            is_served = any(isinstance(step, ToolStep) and step.tool in sandbox.servers for step in end.solution or ())
        if chosen := self._unassigned_tables(play):
            async with self._sandboxes.open(context.rules, with_tools=False) as start:
                await start.lane.call(self._note_next_keys, start.copy, chosen)
        if self._second_play is None and self._takes_values_from(play.changes, expected):
            self._second_play = asyncio.create_task(self._second(0))
        again = await self._second_play if self._second_play else None
        # Two plays of a tool that tosses a coin often agree.
        for _ in range(_FURTHER_TOSSES if again and random.getstate() != chance else 0):
            if again and again.changes == play.changes:
                again = await self._second(0)
        required.a_solution_wrote |= bool(play.changes)
        if end.expect is not None:
            rows = self._filled_in(expected, play)
            required.outcomes.append(Outcome(self._schema, expected) if rows is None else self._settled(rows, again))
            return
        required.outcomes.append(self._settled(rows_of(play.changes, end.place), again))
        if play.other_reading is not None:
            required.other_readings.append(self._settled(rows_of(play.other_reading, end.place), again))
        logs = {change.table for change in play.changes if self._schema[change.table].append_only}
        is_only_logged = logs and not any(is_graded(self._schema[row.table], row) for row in required.outcomes[-1].rows)
        if is_only_logged and not (context.rules.checks or context.rules.rubrics):
            cause = (
                f"its solution only adds to {min(logs)}, whose new rows are not graded, so an agent that does nothing "
                "passes. Take that table off `append_only`, or add `expect: []` if nothing is required"
            )
            self._refusals.append(context.refusal(end.place, cause))
        if is_served and not play.changes:
            required.idle_solutions.append(end.place)

    def _settled(self, rows: list[RequiredRow], again: Play | None) -> Outcome:
        """Decide, for rows with the solution's values, which of those an attempt has to match."""
        context, play = self._context, self._context.play
        assert play is not None
        schema = follow_links(self._schema, rows, context)
        refusal = f"{self._end.place}: the task {context.task.id} is refused"
        varying = varying_columns(schema, play.changes, again.changes, refusal) if again else set()
        free_declared_text(schema, rows, context)
        schema = settle_varying(schema, rows, context, again, varying)
        schema = settle_keys(schema, rows, context)
        self._free_text += filter(None, [settle_text(schema, rows, context)])
        self._refusals += doubt_unknown_links(schema, rows, context)
        doubt_numbering(schema, rows, context)
        doubt_case_of_addresses(schema, rows)
        doubt_zones(schema, rows, context.suite.now)
        return Outcome(schema, rows)

    def _filled_in(self, rows: list[RequiredRow], play: Play) -> list[RequiredRow] | None:
        """Give the rows of `expect` the solution's values. Where the two disagree, note a refusal and return None."""
        context = self._context
        schema = follow_links(follow_links(self._schema, rows, context), rows_of(play.changes, ""), context)
        stated_keys_to_meet(schema, rows, context)
        changes = [row.as_change(schema[row.table], row.conditions_during(play.span)) for row in rows]
        readings = filter(None, [play.other_reading])
        for reading in (play.changes, *readings):
            if (pairing := paired_rows(schema, changes, reading)) is None:
                continue
            partners = {id(wanted.change): partner.row for wanted, partner in pairing.items()}
            for row, change in zip(rows, changes, strict=True):
                row.after = partners.get(id(change), row.after)
            # Graded rows may link to new rows that are not.
            return rows + [r for r in rows_of(reading, "") if r.before is None and not is_graded(schema[r.table], r)]
        doubt_unknown_links(schema, rows, replace(context, play=None))
        # A label in a column that is not known as a link cannot match the solution's key.
        self._refusals += [context.refusal(row.place, doubt.advice) for row in rows for doubt in row.doubts.values()]
        findings = findings_for(schema, [changes], play.changes)
        self._refusals.append(context.refusal(self._end.place, _missed(findings, schema)))
        return None

    def _expected(self, copy: DatabaseInstance) -> list[RequiredRow]:
        """Read `expect`, and what else has to be known of the start."""
        context = self._context
        rows = expected_rows(self._end.expect or (), context.suite, copy)
        self._note_next_keys(copy, {row.table for row in rows if row.before is None and not row.is_moved})
        if table := needs_content_types(self._schema):
            context.content_types = copy.rows(table, {})
        return rows

    def _note_next_keys(self, copy: DatabaseInstance, tables: Iterable[str]) -> None:
        for table in map(self._schema.__getitem__, tables):
            for column in table.assignable:
                if table.columns[column] == "integer":
                    self._context.next_keys[table.name, column] = copy.next_key(table.name, column)

    def _unassigned_tables(self, play: Play) -> set[str]:
        return {
            table
            for table, column, value in written_cells(play.changes)
            if self._schema[table].columns[column] == "integer"
            and (table, column) in play.assigned.keys() - self._context.next_keys.keys()
            and value not in (play.assigned[table, column] or ())
        }

    def _takes_values_from(self, changes: Sequence[Change], expected: Sequence[RequiredRow]) -> bool:
        """Return whether the solution decides any value, which a second play then has to confirm."""
        if self._end.expect is None:
            return bool(changes)
        written = {(table, column) for table, column, _ in written_cells(changes)}
        return any(
            row.is_left_out(column) and (table.name, column) in written
            for row in expected
            for table in [self._schema[row.table]]
            for column in table.columns.keys() - table.ignored - table.generated - table.free_text
        )

    def _play_again(self, calls: list[PlayedCall], expected: Sequence[RequiredRow]) -> None:
        """Start the second play before the first has waited for late writes, so that the two waits overlap."""
        changes = [change for call in calls for change in call.result.changes or ()]
        if self._takes_values_from(changes, expected):
            waits = may_follow_a_clock(self._schema, changes, only_ours=self._context.suite.store.repeatable)
            self._second_play = asyncio.create_task(self._second(_CLOCK_TICK * waits))

    async def _second(self, pause: float) -> Play:
        await asyncio.sleep(pause)
        with servers_later_by(timedelta(seconds=SERVERS_LATER)):
            async with self._opened() as sandbox:
                return await play_solution(self._context.task.id, self._end, self._schema, sandbox)

    def _opened(self) -> AbstractAsyncContextManager[AttemptSandbox]:
        return self._sandboxes.open_for_solution(self._context.rules)


def _missed(findings: Sequence[Finding], schema: Schema) -> str:
    first, table = findings[0], schema[findings[0].table]
    if first.field is not None:
        detail = f"{first.table}.{first.field} is {value_text(first.actual)}, and not {value_text(first.expected)}"
    else:
        row: Row = first.expected or first.actual
        how = "does not change" if first.kind == "missing" else "also changes"
        detail = f"it {how} this row of {first.table}: {row_text(row)}"
    remedy = "Mend the solution, the tool or `expect`, which has to list every change"
    has_own_key = len(table.key) == 1 and table.key[0] not in table.generated
    is_another_key = first.field in table.key or (first.field is None and len({f.kind for f in findings}) > 1)
    if has_own_key and is_another_key:
        remedy += f". If the application makes the key up, add `generated: [{table.name}.{table.key[0]}]` to suite.yaml"
    elif first.kind == "extra" and first.field is None and first.expected is None:
        remedy += f". If it is only a log, add `append_only: [{table.name}]` to suite.yaml"
    elif first.kind == "extra":
        remedy += ", or give `{$any: true}` to a column that may change"
    return f"its solution does not leave what `expect` requires, in {places(findings)}: {detail:.300}. {remedy}"
