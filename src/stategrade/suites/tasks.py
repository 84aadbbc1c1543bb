"""Reads task files, checking every name in them against the suite's tables, tools and checks."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stategrade.core.changes import Row, Schema, Table
from stategrade.core.concurrency import setting
from stategrade.core.errors import BadInput, unknown
from stategrade.core.io.text import composed, digest
from stategrade.core.io.yaml_files import Document, Source, Where, as_written, untyped
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import Limits, SayStep, Step, Task, ToolStep, UserBrief
from stategrade.episode.call_limits import excess_in
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.suites.config import ChangeFormat, EndStateFormat, SuiteFormat, TaskFormat
from stategrade.suites.grading_rules import full_table_name, matching_columns
from stategrade.suites.values import HOLDS_JSON, StatedCondition, argument_value, column_value, has_condition
from stategrade.suites.workflows import content_of

_WITHOUT_TOOLS = (
    "; suite.yaml names neither `tools` nor `server`. Name one there, or if the agent brings its own tools, "
    "give `expect` in place of these calls"
)

_unknown_tools_wait = ContextVar("unknown_tools_wait", default=False)


def unknown_tools_left_for_later() -> AbstractContextManager[None]:
    """For an audit, to which a step that names no tool is one task's defect. See `type_solutions`."""
    return setting(_unknown_tools_wait, True)


@dataclass(frozen=True, slots=True)
class Expectation:
    action: Literal["insert", "update", "delete"]
    table: str
    where: Row
    values: Row
    place: str
    conditions: tuple[StatedCondition, ...] = ()


@dataclass(frozen=True, slots=True)
class EndState:
    """One right way to end. With both, `expect` grades and `solution` shows that it can be done."""

    expect: tuple[Expectation, ...] | None
    solution: tuple[Step, ...] | None
    place: str
    step_places: tuple[str, ...]
    written_arguments: tuple[dict[str, Any], ...]  # of each step, before they are given their types


@dataclass(frozen=True, slots=True)
class TaskRules:
    """The part of a task that sets it up and grades it."""

    place: str
    start: Mapping[str, list[Row]]
    start_place: str
    end_states: tuple[EndState, ...]
    rubrics: tuple[str, ...]
    checks: tuple[str, ...]
    written: Mapping[str, Any]  # as its file has it
    free_text: frozenset[tuple[str, str]] = frozenset()  # tables and columns, beside the suite's
    workflow: str | None = None  # that generated it


@dataclass(frozen=True)
class TaskReader:
    suite: SuiteFormat
    policy: str
    schema: Schema
    tools: Mapping[str, ToolSpec] | None  # None where a server has them; see `type_solutions`
    checks: Collection[str]
    accepts_drafts: bool = False  # tasks with no end state yet, for `play --record`
    user_tools: Collection[str] = ()

    def read(self, path: Path) -> Iterator[tuple[Task, TaskRules]]:
        document = Document(path)
        if not document.data:
            raise document.problem((), "the file holds no task")
        stem = composed(path.stem)
        if not isinstance(document.data, list):
            yield self.task(document, (), document.data, stem)
            return
        for position, data in enumerate(document.data):
            name = stem if len(document.data) == 1 else f"{stem}-{position + 1}"
            yield self.task(document, (position,), data, name)

    def task(self, document: Source, where: Where, data: Any, name: str) -> tuple[Task, TaskRules]:
        given = document.validated(TaskFormat, data, where)
        if given.either is not None and (given.expect is not None or given.solution is not None):
            raise document.problem((*where, "either"), "with `either`, put `expect` and `solution` inside its entries")
        for position, check in enumerate(given.checks):
            if check not in self.checks:
                hint = "" if self.suite.checks else "; suite.yaml names no `checks` file"
                raise document.problem((*where, "checks", position), unknown("check", check, self.checks) + hint)
        if given.either is None:
            end_states = [self._end_state(document, where, given)]
        else:
            end_states = [self._end_state(document, (*where, "either", n), e) for n, e in enumerate(given.either)]
        start = {}
        for table_name, rows in given.start.items():
            table = self._table(document, (*where, "start", table_name), table_name)
            start[table.name] = [_row(document, (*where, "start", table_name, n), table, r) for n, r in enumerate(rows)]
        task = Task(
            id=str(given.id or name),
            request=str(given.request),
            policy=self.policy,
            user=UserBrief(str(given.user.goal), given.user.knows, str(given.user.background)),
            solution=next((state.solution for state in end_states if state.solution is not None), None),
            needs_judge=bool(given.rubrics),
            domain=given.domain or self.suite.domain,
            tags=tuple(given.tags),
            limits=Limits(**self.suite.limits.model_dump() | given.limits.model_dump(exclude_unset=True)),
            digest=digest(as_written(data)),
            content=content_of(data),
            start_digest=digest({table: rows for table, rows in start.items() if rows}),
        )
        checks = tuple(dict.fromkeys([*self.suite.invariants, *given.checks]))
        places = document.place(where), document.place((*where, "start"))
        free_text = frozenset(
            column
            for position, pattern in enumerate(given.free_text)
            for column in matching_columns(pattern, self.schema, document, (*where, "free_text", position))
        )
        rubrics = tuple(given.rubrics)
        return task, TaskRules(places[0], start, places[1], tuple(end_states), rubrics, checks, data, free_text)

    def _end_state(self, document: Source, where: Where, given: EndStateFormat) -> EndState:
        if given.expect is None and given.solution is None and self.accepts_drafts:
            given = EndStateFormat(expect=[])
        if given.expect is None and given.solution is None:
            raise document.problem(
                where, "there is no end state; give `expect` or `solution`, or `expect: []` if nothing may change"
            )
        expect = [self._expectation(document, (*where, "expect", n), e) for n, e in enumerate(given.expect or ())]
        steps = [self._step(document, (*where, "solution", n), step) for n, step in enumerate(given.solution or ())]
        return EndState(
            None if given.expect is None else tuple(expect),
            None if given.solution is None else tuple(step for step, _ in steps),
            document.place((*where, "solution")),
            tuple(document.place((*where, "solution", n)) for n in range(len(steps))),
            tuple(arguments for _, arguments in steps),
        )

    def _expectation(self, document: Source, where: Where, given: ChangeFormat) -> Expectation:
        named: dict[Literal["insert", "update", "delete"], str | None]
        named = {"insert": given.insert, "update": given.update, "delete": given.delete}
        actions = [(action, name) for action, name in named.items() if name is not None]
        if len(actions) != 1:
            raise document.problem(where, "give exactly one of `insert`, `update` and `delete`, with a table's name")
        action, name = actions[0]
        if (given.where is None) != (action == "insert"):
            raise document.problem(where, f"`{action}` {'takes no' if action == 'insert' else 'needs'} `where`")
        if (action == "update" and not given.values) or (action == "delete" and given.values is not None):
            raise document.problem(where, f"`{action}` {'needs' if action == 'update' else 'takes no'} `values`")
        table = self._table(document, (*where, action), name)
        selected = _row(document, (*where, "where"), table, given.where or {})
        stated = {k: _condition(document, (*where, "values", k), table, v) for k, v in (given.values or {}).items()}
        plain = {column: value for column, value in (given.values or {}).items() if stated[column] is None}
        conditions = tuple(filter(None, stated.values()))
        for condition in conditions:
            if condition.column in plain:
                raise document.problem((*where, "values"), f"give {condition.column} whole, or only fields of it")
            if action == "update" and condition.column in table.key:
                raise document.problem((*where, "values"), "a key names its row, so an `update` has to give its value")
        values = _row(document, (*where, "values"), table, plain)
        return Expectation(action, table.name, selected, values, document.place(where), conditions)

    def _step(self, document: Source, where: Where, given: Any) -> tuple[Step, dict[str, Any]]:
        entries = {given: None} if isinstance(given, str) else dict(given) if isinstance(given, dict) else {}
        returns = untyped(entries.pop("returns")) if len(entries) > 1 and "returns" in entries else None
        fails = untyped(entries.pop("fails")) if len(entries) == 2 and "fails" in entries else False
        if len(entries) != 1 or not isinstance(fails, bool):
            raise document.problem(
                where, "a step is `tool: {arguments}` with an optional `fails: true` or `returns`, or `say: text`"
            )
        ((name, arguments),) = entries.items()
        if name == "say" and isinstance(arguments, str):
            return SayStep(str(arguments)), {}
        is_excused = fails or (self.suite.tools and _unknown_tools_wait.get())
        if self.tools is not None and name not in self.tools and not is_excused:
            hint = "" if self.suite.tools else _WITHOUT_TOOLS
            raise document.problem(where, unknown("tool", str(name), self.tools) + hint)
        if not isinstance(arguments, dict | None):
            raise document.problem(where, f"the arguments of {name} must be keys and values")
        typed = _typed(arguments or {}, (self.tools or {}).get(name))
        if excess := excess_in(typed):
            raise document.problem(where, f"the arguments of {name} are {excess}, so no agent could make this call")
        return ToolStep(str(name), typed, fails, name in self.user_tools, returns), arguments or {}

    def _table(self, document: Source, where: Where, name: str) -> Table:
        tables = [table for table in self.schema if table != SCHEMA_TABLE.name]
        if (found := full_table_name(name, tables)) is None:
            raise document.problem(where, unknown("table", str(name), tables))
        return self.schema[found]


def type_solutions(rules: TaskRules, tools: Mapping[str, ToolSpec]) -> None:
    """A server's tools are known only once it runs, so the steps that `Task` already holds are typed in place."""
    for end in rules.end_states:
        for step, place, written in zip(end.solution or (), end.step_places, end.written_arguments, strict=True):
            if isinstance(step, ToolStep):
                if step.tool not in tools and not step.fails:
                    raise BadInput(f"{place}: {unknown('tool', step.tool, tools)}")
                step.arguments.update(_typed(written, tools.get(step.tool)))


def _typed(arguments: dict[str, Any], tool: ToolSpec | None) -> dict[str, Any]:
    schema = tool.parameters if tool else {}
    return dict(argument_value(arguments, schema, schema))


def _condition(document: Source, where: Where, table: Table, value: Any) -> StatedCondition | None:
    """Return None for a plain value of a whole column."""
    name = str(where[-1])
    prefixes = (column for column in table.columns if name == column or name.startswith(f"{column}."))
    if (column := max(prefixes, key=len, default=None)) is None:
        raise document.problem(where, unknown(f"column of {table.name}", name.partition(".")[0], table.columns))
    path = tuple(name.removeprefix(column).split(".")[1:])
    if path and table.columns[column] not in HOLDS_JSON:
        raise document.problem(where, f"{column} does not hold JSON, so it has no fields")
    try:
        if not has_condition(value) and not path:
            return None
        stated = StatedCondition(column, path, value)
        stated.compiled(table.columns[column])
    except ValueError as error:
        raise document.problem(where, str(error)) from None
    return stated


def _row(document: Source, where: Where, table: Table, given: Mapping[str, Any]) -> Row:
    row = {}
    for column, value in given.items():
        if column not in table.columns:
            raise document.problem((*where, column), unknown(f"column of {table.name}", column, table.columns))
        try:
            if has_condition(value):
                raise ValueError("only `values` takes a condition; give the value itself here")
            row[column] = column_value(value, table.columns[column])
        except ValueError as error:
            is_label = column in table.generated and table.columns[column] == "integer" and where[-1] == "values"
            hint = "; to link new rows, any unused number will do" if is_label else ""
            raise document.problem((*where, column), f"{error}{hint}") from None
    return row
