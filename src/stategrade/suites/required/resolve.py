"""Run the steps that work out a task's correct end states, and refuse a task that cannot be graded."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from stategrade.core.attempt import Finding, TimeSpan
from stategrade.core.changes import Change, Row, Schema
from stategrade.core.concurrency import set_context_var
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Call, Event, Message
from stategrade.core.formatting import format_row, format_value
from stategrade.core.task import SayStep, Task, ToolStep
from stategrade.grading.findings import compare_changes, pair_rows
from stategrade.sandbox.attempt import AttemptSandbox, Leak
from stategrade.sandbox.clock.server_clock import advance_server_clocks
from stategrade.sandbox.stores.base import DatabaseInstance
from stategrade.suites.conduct.grading import RuleGrader
from stategrade.suites.conduct.leaks import watch_services
from stategrade.suites.required.context import SuiteContext, TaskContext
from stategrade.suites.required.end_state import RequiredState
from stategrade.suites.required.expect import build_expected_rows, require_defaults
from stategrade.suites.required.free_text import GradedFreeText, decide_free_text, relax_declared_text
from stategrade.suites.required.irreversible import NeededCall, find_needed_calls
from stategrade.suites.required.keys import add_numbering_doubts, decide_keys, require_literal_keys
from stategrade.suites.required.links import add_implicit_links, add_link_doubts, find_content_types_table
from stategrade.suites.required.records import NotRecorded, SolutionRecord, StartState, current_records
from stategrade.suites.required.rows import RequiredRow, is_graded, to_required_rows
from stategrade.suites.required.sent import assign_reply_ids, decide_played_sent_rows, link_expected_sent_rows
from stategrade.suites.required.sent_links import link_reply_ids
from stategrade.suites.required.solution import Play, PlayedCall, iter_written_cells, play_solution
from stategrade.suites.required.spelling import add_email_case_doubts, add_time_zone_doubts
from stategrade.suites.required.stamps import allow_stamps
from stategrade.suites.required.varying import (
    SECOND_PLAY_CLOCK_OFFSET,
    decide_varying_values,
    find_varying_columns,
    format_places,
    may_follow_a_clock,
)
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.tasks import EndState, TaskRules, coerce_step

_MOST_EXTRA_PLAYS = 20  # for a solution whose tools use `random`
_CLOCK_TICK = 1.1  # seconds; long enough for a clock that counts whole seconds to advance


@dataclass
class Requirements:
    """Holds the end states of one task, with the calls that each needs and the reasons to refuse the task."""

    end_states: list[RequiredState] = field(default_factory=list)
    needed_calls: list[list[NeededCall] | None] = field(default_factory=list)  # None where there is no solution
    other_readings: list[RequiredState] = field(
        default_factory=list
    )  # also accepted; see `Play.find_alternative_changes`
    refusals: list[str] = field(default_factory=list)  # these stop a run, but not an audit
    graded_free_text: list[GradedFreeText] = field(default_factory=list)
    a_solution_wrote: bool = False  # proves that the tools reach the attempt's database
    idle_solutions: list[str] = field(default_factory=list)  # places of those without `expect` that wrote nothing

    @property
    def follows_a_clock(self) -> bool:
        return any(end_state.follows_a_clock for end_state in self.end_states)

    async def findings(self, sandbox: AttemptSandbox, changes: list[Change], span: TimeSpan) -> list[Finding]:
        """Return the differences from the nearest end state, or an empty list if the changes are correct.

        Raise `UndecidedVerdict` if the verdict depends on something that the task does not say.
        """
        accepted = [*self.end_states, *self.other_readings]
        if any(end_state.accepts(changes, span) for end_state in accepted):
            return []
        other = await sandbox.serial.call(sandbox.copy.find_alternative_changes, changes)
        if other is not None and any(end_state.accepts(other, span) for end_state in accepted):
            return []
        return min((end_state.findings(changes, span) for end_state in self.end_states), key=len)


async def resolve_task(task: Task, rules: TaskRules, suite: SuiteContext, sandboxes: Sandboxes) -> Requirements:
    """Work out what the task requires. Raise `BadInput` if it cannot be graded."""
    required = Requirements()
    await asyncio.sleep(0)  # Let Ctrl-C through. It arrives only at a wait, and a store in memory never waits.
    try:
        for end in rules.end_states:
            await _EndStateResolver(end, TaskContext(suite, task, rules), sandboxes).add_to(required)
    except NotRecorded:
        with set_context_var(current_records, None):
            return await resolve_task(task, rules, suite, sandboxes)
    except InfrastructureError as error:
        raise BadInput(f"{rules.place}: the task {task.id} cannot be set up, because {error}") from None
    return required


class _EndStateResolver:
    """Works out the requirements of one end state."""

    def __init__(self, end: EndState, context: TaskContext, sandboxes: Sandboxes) -> None:
        self._end, self._context, self._sandboxes = end, context, sandboxes
        self._schema = context.suite.schema
        self._second_play: asyncio.Task[Play] | None = None
        self._refusals: list[str] = []
        self._free_text: list[GradedFreeText] = []

    async def add_to(self, required: Requirements) -> None:
        try:
            if self._end.solution is None:
                async with self._open_sandbox() as sandbox:
                    required.end_states.append(await sandbox.serial.call(self._resolve_from_expect, sandbox.copy))
            else:
                await self._add_from_solution(required)
            play, tools = self._context.play, self._sandboxes.tools
            required.needed_calls.append(
                find_needed_calls(play, self._context.task, tools, self._schema) if play else None
            )
        finally:
            if self._second_play is not None:
                self._second_play.cancel()
                await asyncio.gather(self._second_play, return_exceptions=True)
        required.refusals += self._refusals
        required.graded_free_text += self._free_text

    def _resolve_from_expect(self, database: DatabaseInstance) -> RequiredState:
        """Work out an end state that has no solution."""
        context = self._context
        rows = self._read_expect(StartState(database, {}))
        schema = add_implicit_links(link_reply_ids(self._schema, rows), rows, context)
        self._free_text += filter(None, [decide_free_text(schema, rows, context)])
        schema = decide_keys(schema, rows, context)
        self._refusals += add_link_doubts(schema, rows, context)
        require_defaults(self._schema, rows, context, database)
        allow_stamps(rows, context.suite)
        return RequiredState(schema, rows)

    async def _add_from_solution(self, required: Requirements) -> None:
        """Add the end state to `required`, from a record of the solution or else by playing it."""
        end, context, records = self._end, self._context, current_records.get()
        position = next(n for n, each in enumerate(context.rules.end_states) if each is end)
        key = f"{context.task.id} {context.task.digest} {position}"
        if records and (record := records.find(key)):
            expected = self._recall(record)
        else:
            expected, record = await self._play()
            if records:
                records.add(key, record)
        self._add_from_plays(required, expected, record)

    def _recall(self, record: SolutionRecord) -> list[RequiredRow]:
        """Do what playing the solution would have done, and return the rows of `expect`."""
        start, tools = StartState(None, record.answers), {tool.name: tool for tool in self._sandboxes.tools}
        expected = self._read_expect(start)
        for step, written in zip(self._end.solution or (), self._end.written_arguments, strict=True):
            if isinstance(step, ToolStep) and self._sandboxes.servers:
                coerce_step(step, written, tools.get(step.tool))
        self._context.play = record.play
        self._record_next_keys(start, self._find_tables_with_chosen_keys(record.play))
        self._sandboxes.late.seen_in_a_solution |= record.writes_late
        return expected

    async def _play(self) -> tuple[list[RequiredRow], SolutionRecord]:
        """Play the solution, more than once if needed. Return the rows of `expect` too."""
        end, context = self._end, self._context
        random_state, answers = random.getstate(), dict[str, Any]()
        async with self._open_sandbox() as sandbox:
            watch_services(sandbox, context.rules.conduct)
            expected = await sandbox.serial.call(self._read_expect, StartState(sandbox.copy, answers))
            context.play = play = await play_solution(
                context.task.id, end, self._schema, sandbox, lambda calls: self._start_second_play(calls, expected)
            )
            calls_a_server = any(
                isinstance(step, ToolStep) and step.tool in sandbox.servers for step in end.solution or ()
            )
        if chosen := self._find_tables_with_chosen_keys(play):
            async with self._sandboxes.open(context.rules, with_tools=False) as start:
                await start.serial.call(self._record_next_keys, StartState(start.copy, answers), chosen)
        if self._second_play is None and self._needs_second_play(play.changes, expected):
            self._second_play = asyncio.create_task(self._play_again(0))
        second_play = await self._second_play if self._second_play else None
        # A tool that makes a random choice may make the same one twice, so repeat until the plays differ.
        for _ in range(_MOST_EXTRA_PLAYS if second_play and random.getstate() != random_state else 0):
            if second_play and second_play.changes == play.changes:
                second_play = await self._play_again(0)
        writes_late = self._sandboxes.late.seen_in_a_solution
        return expected, SolutionRecord(play, second_play, answers, calls_a_server, writes_late, sandbox.leaks)

    def _add_from_plays(self, required: Requirements, expected: list[RequiredRow], record: SolutionRecord) -> None:
        end, play, second_play = self._end, record.play, record.second_play
        self._refuse_broken_rules(play, record.leaks)
        required.a_solution_wrote |= bool(play.changes)
        if end.expect is not None:
            rows = self._fill_from_solution(expected, play)
            required.end_states.append(
                RequiredState(self._schema, expected) if rows is None else self._decide_cells(rows, second_play)
            )
            return
        required.end_states.append(self._decide_cells(to_required_rows(play.changes, end.place), second_play))
        if play.find_alternative_changes is not None:
            required.other_readings.append(
                self._decide_cells(to_required_rows(play.find_alternative_changes, end.place), second_play)
            )
        self._refuse_if_only_logged(play, required.end_states[-1])
        if record.calls_a_server and not play.changes:
            required.idle_solutions.append(end.place)

    def _refuse_broken_rules(self, play: Play, leaks: dict[str, Leak]) -> None:
        rules = self._context.rules
        events: list[Event] = [
            Call(c.step.tool, c.step.arguments, "", c.result.error, c.result.changes, by_user=c.step.by_user)
            for c in play.calls
        ]
        events += [Message("agent", step.text) for step in self._end.solution or () if isinstance(step, SayStep)]
        grader = RuleGrader(rules.conduct, events, rules.earlier_calls, leaks, self._sandboxes.tools, self._schema)
        for rule, check in zip(rules.conduct, grader.grade(), strict=True):
            if not check.passed:
                cause = f"its solution breaks the rule at {rule.place}: {check.detail}. Correct one of them"
                self._refusals.append(self._context.format_refusal(self._end.place, cause))

    def _refuse_if_only_logged(self, play: Play, end_state: RequiredState) -> None:
        context = self._context
        logs = {change.table for change in play.changes if self._schema[change.table].append_only}
        is_only_logged = logs and not any(is_graded(self._schema[row.table], row) for row in end_state.rows)
        if is_only_logged and not context.rules.grades_conversation:
            cause = (
                f"its solution only adds to {min(logs)}, whose new rows are not graded, so an agent that does nothing "
                "passes. Take that table off `append_only`, or add `expect: []` if nothing is required"
            )
            self._refusals.append(context.format_refusal(self._end.place, cause))

    def _decide_cells(self, rows: list[RequiredRow], second_play: Play | None) -> RequiredState:
        """Decide which of the solution's values in `rows` an attempt must match."""
        context, play = self._context, self._context.play
        assert play is not None
        schema = add_implicit_links(link_reply_ids(self._schema, rows), rows, context)
        refusal = f"{self._end.place}: the task {context.task.id} is refused"
        varying = find_varying_columns(schema, play.changes, second_play.changes, refusal) if second_play else set()
        schema = decide_played_sent_rows(schema, rows, context, second_play)
        relax_declared_text(schema, rows, context)
        schema = decide_varying_values(schema, rows, context, second_play, varying)
        schema = decide_keys(schema, rows, context)
        self._free_text += filter(None, [decide_free_text(schema, rows, context)])
        self._refusals += add_link_doubts(schema, rows, context)
        add_numbering_doubts(schema, rows, context)
        add_email_case_doubts(schema, rows)
        add_time_zone_doubts(schema, rows, context.suite.now)
        allow_stamps(rows, context.suite)
        return RequiredState(schema, rows)

    def _fill_from_solution(self, rows: list[RequiredRow], play: Play) -> list[RequiredRow] | None:
        """Copy the solution's values into the rows of `expect`.

        If the solution does not satisfy `expect`, record a refusal and return None.
        """
        context = self._context
        schema = add_implicit_links(link_reply_ids(self._schema, rows), rows, context)
        schema = add_implicit_links(schema, to_required_rows(play.changes, ""), context)
        require_literal_keys(schema, rows, context)
        changes = [row.to_change(schema[row.table], row.build_conditions(play.span)) for row in rows]
        readings = filter(None, [play.find_alternative_changes])
        for reading in (play.changes, *readings):
            if (pairing := pair_rows(schema, changes, reading)) is None:
                continue
            partners = {id(wanted.change): partner.row for wanted, partner in pairing.items()}
            for row, change in zip(rows, changes, strict=True):
                partner, table = partners.get(id(change), row.after), schema[row.table]
                if table.is_service and partner:  # what `expect` leaves out of these stays free
                    partner = {c: value for c, value in partner.items() if c in (*table.key, *(row.after or ()))}
                row.after = partner
            # Keep the ungraded new rows too, because graded rows may link to them.
            return rows + [
                r for r in to_required_rows(reading, "") if r.before is None and not is_graded(schema[r.table], r)
            ]
        add_link_doubts(schema, rows, replace(context, play=None))
        # A likely cause is a label in a column that is not known to be a link, so report those first.
        self._refusals += [
            context.format_refusal(row.place, doubt.advice) for row in rows for doubt in row.doubts.values()
        ]
        findings = compare_changes(schema, [changes], play.changes)
        self._refusals.append(context.format_refusal(self._end.place, _describe_mismatch(findings, schema)))
        return None

    def _read_expect(self, database: StartState) -> list[RequiredRow]:
        """Build the rows of `expect`, and record the facts about the start state that later steps need."""
        context = self._context
        rows = build_expected_rows(self._end.expect or (), context.suite, database)
        if self._end.solution is None:
            assign_reply_ids(rows, self._sandboxes.services)
        self._schema = link_expected_sent_rows(self._schema, rows, context)
        self._record_next_keys(database, {row.table for row in rows if row.before is None and not row.is_moved})
        if table := find_content_types_table(self._schema):
            context.content_types = database.rows(table, {})
        return rows

    def _record_next_keys(self, database: StartState, tables: Iterable[str]) -> None:
        for table in map(self._schema.__getitem__, tables):
            for column in table.assignable:
                if table.columns[column] == "integer":
                    self._context.next_keys[table.name, column] = database.next_key(table.name, column)

    def _find_tables_with_chosen_keys(self, play: Play) -> set[str]:
        """Return the tables in which the solution chose an integer key, and whose counter is not yet known."""
        return {
            table
            for table, column, value in iter_written_cells(play.changes)
            if self._schema[table].columns[column] == "integer"
            and (table, column) in play.assigned.keys() - self._context.next_keys.keys()
            and value not in (play.assigned[table, column] or ())
        }

    def _needs_second_play(self, changes: Sequence[Change], expected: Sequence[RequiredRow]) -> bool:
        """Return whether any required value comes from the solution. A second play must then confirm it."""
        if self._end.expect is None:
            return bool(changes)
        written = {(table, column) for table, column, _ in iter_written_cells(changes)}
        return any(
            row.is_left_out(column) and (table.name, column) in written and not table.is_service
            for row in expected
            for table in [self._schema[row.table]]
            for column in table.columns.keys() - table.ignored - table.generated - table.free_text
        )

    def _start_second_play(self, calls: list[PlayedCall], expected: Sequence[RequiredRow]) -> None:
        """Start the second play before the first has waited for late writes, so that the two waits overlap."""
        changes = [change for call in calls for change in call.result.changes or ()]
        if self._needs_second_play(changes, expected):
            waits = may_follow_a_clock(self._schema, changes, is_in_process=self._context.suite.store.repeatable)
            self._second_play = asyncio.create_task(self._play_again(_CLOCK_TICK if waits else 0))

    async def _play_again(self, pause: float) -> Play:
        """Wait `pause` seconds, and play the solution in a new sandbox whose servers' clocks start later."""
        await asyncio.sleep(pause)
        with advance_server_clocks(timedelta(seconds=SECOND_PLAY_CLOCK_OFFSET)):
            async with self._open_sandbox() as sandbox:
                return await play_solution(self._context.task.id, self._end, self._schema, sandbox)

    def _open_sandbox(self) -> AbstractAsyncContextManager[AttemptSandbox]:
        return self._sandboxes.open_for_solution(self._context.rules)


def _describe_mismatch(findings: Sequence[Finding], schema: Schema) -> str:
    """Explain how the solution's changes differ from `expect`, and what to do about it."""
    first, table = findings[0], schema[findings[0].table]
    if first.field is not None:
        detail = f"{first.table}.{first.field} is {format_value(first.actual)}, and not {format_value(first.expected)}"
    else:
        row: Row = first.expected or first.actual
        how = "does not change" if first.kind == "missing" else "also changes"
        detail = f"it {how} this row of {first.table}: {format_row(row)}"
    remedy = "Fix the solution, the tool or `expect`, which has to list every change"
    has_own_key = len(table.key) == 1 and table.key[0] not in table.generated
    is_another_key = first.field in table.key or (first.field is None and len({f.kind for f in findings}) > 1)
    differs_in_type = isinstance(first.actual, str) != isinstance(first.expected, str)
    if first.field and table.columns.get(first.field) == "any" and differs_in_type:
        remedy += (
            f". The column's type is not known. If it holds text, add `types: {{{table.name}.{first.field}: text}}` "
            "to suite.yaml"
        )
    elif has_own_key and is_another_key:
        remedy += f". If the application makes the key up, add `generated: [{table.name}.{table.key[0]}]` to suite.yaml"
    elif first.kind == "extra" and first.field is None and first.expected is None and not table.is_service:
        remedy += f". If it is only a log, add `append_only: [{table.name}]` to suite.yaml"
    elif first.kind == "extra" and not table.is_service:
        remedy += ", or give `{$any: true}` to a column that may change"
    return f"its solution does not leave what `expect` requires, in {format_places(findings)}: {detail:.300}. {remedy}"
