"""The changes that a task requires: read from its `expect`, or found by playing its solution."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import BadInput, Fault
from stategrade.core.task import ToolStep
from stategrade.grading.findings import findings_for
from stategrade.grading.nodes import graded_part
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.tally import SCHEMA_TABLE
from stategrade.suites.expectations import required_changes
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.tasks import EndState, TaskRules

logger = logging.getLogger(__name__)

_TIME_OF_DAY = re.compile(r"\d\d:(\d\d):(\d\d)")
# In seconds.
_DECADE = 10 * 365 * 86400
_JUST_NOW = 5
_BETWEEN_ZONES = 900


class BrokenSolution(BadInput):
    """The task is well formed, and its solution cannot be played."""


class UnrepeatableSolution(BrokenSolution):
    pass


@dataclass
class Required:
    schema: Schema
    end_states: list[list[Change]] = field(default_factory=list)
    other_readings: list[list[Change]] = field(default_factory=list)
    unrepeatable: set[tuple[str, str]] = field(default_factory=set)  # columns that a solution fills anew each time
    a_solution_wrote: bool = False  # which shows that the tools reach the attempt's database
    idle_solutions: list[str] = field(default_factory=list)  # where a server changed nothing, and there is no `expect`

    async def findings(self, sandbox: AttemptSandbox, changes: list[Change]) -> list[Finding]:
        """Raises `Fault` if all that is wrong is what not even the solution gets right twice."""
        found = await self._findings(self.schema, sandbox, changes)
        if found and self.unrepeatable:
            found = await self._findings(_ignoring(self.schema, self.unrepeatable), sandbox, changes)
            if not found:
                raise Fault("task", _advice(self.schema, self.unrepeatable))
        return found

    async def _findings(self, schema: Schema, sandbox: AttemptSandbox, changes: list[Change]) -> list[Finding]:
        found = findings_for(schema, self.end_states, changes)
        if not found or (self.other_readings and not findings_for(schema, self.other_readings, changes)):
            return []
        other = await sandbox.lane.call(sandbox.copy.other_reading, changes)
        return [] if other is not None and not findings_for(schema, self.end_states, other) else found


async def resolve(
    task: str, rules: TaskRules, schema: Schema, sandboxes: Sandboxes, turn: asyncio.Semaphore
) -> Required:
    """Raises `BadInput` for a task that cannot be graded."""
    required = Required(schema)

    async def play(end: EndState) -> Required:
        try:
            async with turn, sandboxes.open(rules) as sandbox:
                return await _play_end_state(task, end, schema, sandbox)
        except Fault as fault:
            raise BadInput(f"{rules.place}: the task {task} cannot be set up, because {fault}") from None

    for end in rules.end_states:
        first = await play(end)
        required.end_states += first.end_states
        required.other_readings += first.other_readings
        required.idle_solutions += first.idle_solutions
        required.a_solution_wrote |= first.a_solution_wrote
        (changes,) = first.end_states
        if end.expect is None and changes:
            looks_like_the_clock = _is_our_clock if sandboxes.store.repeatable else _may_be_a_clock
            if any(map(looks_like_the_clock, _graded_values(schema, changes))):
                await asyncio.sleep(1)  # for a clock that counts whole seconds to move on
            (again,) = (await play(end)).end_states
            if columns := _differing_columns(schema, changes, again, f"{end.place}: the task {task} is refused"):
                logger.warning("%s: %s", end.place, _advice(schema, columns))
                required.unrepeatable |= columns
    return required


async def _play_end_state(task: str, end: EndState, schema: Schema, sandbox: AttemptSandbox) -> Required:
    copy, lane = sandbox.copy, sandbox.lane
    declared = None if end.expect is None else await lane.call(required_changes, end.expect, schema, copy)
    for step, place in zip(end.solution or (), end.step_places, strict=True):
        if isinstance(step, ToolStep):
            await _play_step(sandbox, step, f"{place}: the task {task} is refused")
    played = await sandbox.changes()
    if schema[SCHEMA_TABLE.name].graded and (
        altered := [c.key["table"] for c in played if c.table == SCHEMA_TABLE.name]
    ):
        raise BrokenSolution(
            f"{end.place}: the task {task} is refused, because its solution adds or removes tables or columns "
            f"({', '.join(altered)}), and only those that are there at the start can be graded. Declare them in the "
            f"suite's database, or put {SCHEMA_TABLE.name} under `ignore`."
        )
    if declared is None:
        is_served = any(isinstance(step, ToolStep) and step.tool in sandbox.servers for step in end.solution or ())
        other = await lane.call(copy.other_reading, played)
        return Required(
            schema,
            [played],
            other_readings=[] if other is None else [other],
            a_solution_wrote=bool(played),
            idle_solutions=[end.place] if is_served and not played else [],
        )
    required = Required(schema, [declared], a_solution_wrote=bool(played))
    if end.solution is not None and (findings := await required.findings(sandbox, played)):
        logger.warning("%s: the solution does not leave what `expect` requires, in %s", end.place, _places(findings))
    return required


async def _play_step(sandbox: AttemptSandbox, step: ToolStep, refusal: str) -> None:
    if step.fails and all(tool.name != step.tool for tool in (*sandbox.tools, *sandbox.user_tools)):
        return
    try:
        result = await sandbox.call(step.tool, step.arguments)
    except Fault as fault:
        raise BrokenSolution(f"{refusal}, because {fault}") from None
    if result.error and not step.fails:
        raise BrokenSolution(f"{refusal}, because {step.tool} fails: {result.text} (if it should, add `fails: true`)")
    if step.fails and not result.error:
        raise BrokenSolution(f"{refusal}, because {step.tool} is declared to fail and does not")


def _graded_values(schema: Schema, changes: Sequence[Change]) -> Iterable[object]:
    """Those that were written."""
    for change in changes:
        table, before = schema[change.table], change.before or {}
        after = graded_part(table, change.after or {}) if table.graded else {}
        yield from (value for name, value in after.items() if value != before.get(name))


def _may_be_a_clock(value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value - time.time()) < _DECADE
    return bool(_TIME_OF_DAY.search(str(value)))


def _is_our_clock(value: object) -> bool:
    """Stricter, because Python tools write the suite's own time everywhere, and their solutions are played in turn."""
    if isinstance(value, int | float):
        return abs(time.time() - value) < _JUST_NOW
    found = _TIME_OF_DAY.search(str(value))
    return found is not None and (time.time() - 60 * int(found[1]) - int(found[2])) % _BETWEEN_ZONES < _JUST_NOW


def _differing_columns(schema: Schema, first: list[Change], second: list[Change], refusal: str) -> set[tuple[str, str]]:
    """The columns without which two plays of one solution leave the same state."""
    if not findings_for(schema, [first], second):
        return set()
    written = [(c.table, name) for c in first for name in c.after or () if schema[c.table].graded]
    columns = {(table, name) for table, name in written if name not in schema[table].ignored}
    if findings := findings_for(_ignoring(schema, columns), [first], second):
        raise UnrepeatableSolution(
            f"{refusal}, because its solution changes other rows each time, in {_places(findings)}"
        )
    # References come back first, so that a random key is named and not the columns that follow it.
    for table, name in sorted(
        columns, key=lambda c: (all(c[1] not in k.columns for k in schema[c[0]].foreign_keys), c)
    ):
        if not findings_for(_ignoring(schema, columns - {(table, name)}), [first], second):
            columns.remove((table, name))
    return columns


def _ignoring(schema: Schema, columns: Iterable[tuple[str, str]]) -> Schema:
    tables = dict(schema)
    for name, column in columns:
        table = tables[name]
        tables[name] = replace(table, ignored=table.ignored | {column}, generated=table.generated | {column})
    return tables


def _advice(schema: Schema, columns: Iterable[tuple[str, str]]) -> str:
    lists: dict[str, list[str]] = {}
    for table, column in sorted(columns):
        lists.setdefault("generated" if column in schema[table].key else "ignore", []).append(f"{table}.{column}")
    lines = " and ".join(f"`{key}: [{', '.join(names)}]`" for key, names in lists.items())
    return f"the solution writes other values each time, so no attempt can match it; add {lines} to suite.yaml"


def _places(findings: Sequence[Finding]) -> str:
    return ", ".join(dict.fromkeys(".".join(filter(None, (f.table, f.field))) for f in findings))
