"""Read task files, and check every name in them against the suite's tables, tools and checks."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from stategrade.core.attempt import Severity
from stategrade.core.changes import Row, Schema, Table
from stategrade.core.concurrency import set_context_var
from stategrade.core.conduct import Rule
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.events import SentCall
from stategrade.core.io.text import digest, normalize_name
from stategrade.core.io.yaml_files import KeyPath, LocatedData, YamlDocument, infer_types, to_digest_form
from stategrade.core.protocols import ToolSpec
from stategrade.core.task import HistoryMessage, Limits, SayStep, Step, Task, ToolStep, UserBrief
from stategrade.episode.call_limits import find_exceeded_limit
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.sandbox.tools.python import reports_error
from stategrade.suites.conditions import HOLDS_JSON, StatedCondition, has_condition
from stategrade.suites.conduct.reading import find_wrong_name, read_rules
from stategrade.suites.config import ChangeFormat, EndStateFormat, HistoryFormat, SuiteFormat, TaskFormat
from stategrade.suites.grading_rules import find_matching_columns, find_table_name
from stategrade.suites.sent_values import compile_sent_condition
from stategrade.suites.values import coerce_argument, coerce_column_value
from stategrade.suites.workflows import digest_content

_WITHOUT_TOOLS = (
    "; suite.yaml names neither `tools` nor `server`. Name one there, or if the agent brings its own tools, "
    "give `expect` in place of these calls"
)

_defers_unknown_tools = ContextVar("unknown_tools_wait", default=False)


def defer_unknown_tools() -> AbstractContextManager[None]:
    """Let tasks load although a step names an unknown tool. `coerce_solution_arguments` reports it later.

    An audit uses this, because it reports such a step as a defect of one task and continues.
    """
    return set_context_var(_defers_unknown_tools, True)


@dataclass(frozen=True, slots=True)
class Expectation:
    """Holds one entry of `expect`."""

    action: Literal["insert", "update", "delete"]
    table: str
    where: Row
    values: Row
    place: str
    conditions: tuple[StatedCondition, ...] = ()


@dataclass(frozen=True, slots=True)
class EndState:
    """Describes one correct way for a task to end.

    If both are given, `expect` grades the attempt, and `solution` shows that the task can be done.
    """

    expect: tuple[Expectation, ...] | None
    solution: tuple[Step, ...] | None
    place: str
    step_places: tuple[str, ...]
    written_arguments: tuple[dict[str, Any], ...]  # each step's arguments, before they get their types


@dataclass(frozen=True, slots=True)
class TaskRules:
    """Holds the parts of a task that set it up and grade it."""

    place: str
    start: Mapping[str, list[Row]]
    start_place: str
    end_states: tuple[EndState, ...]
    rubrics: tuple[str, ...]
    checks: tuple[str, ...]
    written: Mapping[str, Any]  # the task's data, as it is in its file
    free_text: frozenset[tuple[str, str]] = frozenset()  # tables and columns, in addition to the suite's
    workflow: str | None = None  # the workflow that generated the task
    conduct: tuple[Rule, ...] = ()  # the suite's and the task's own
    earlier_calls: tuple[SentCall, ...] = ()  # the successful calls of its history
    severity: Severity = "normal"
    is_draft: bool = False
    must_answer: bool = False

    @property
    def grades_conversation(self) -> bool:
        """Return whether something other than the records may fail an agent that does nothing."""
        return bool(self.checks or self.rubrics or self.must_answer) or any(
            rule.kind == "says" for rule in self.conduct
        )


@dataclass(frozen=True)
class TaskReader:
    """Turns the data of a task into a `Task` and its `TaskRules`."""

    suite: SuiteFormat
    policy: str
    schema: Schema
    tools: Mapping[str, ToolSpec] | None  # None if a server provides them; see `coerce_solution_arguments`
    checks: Collection[str]
    accepts_unfinished: bool = False  # accept tasks without an end state, for `play --record`
    user_tools: Collection[str] = ()
    conduct: tuple[Rule, ...] = ()  # the suite's

    def read_file(self, path: Path) -> Iterator[tuple[Task, TaskRules]]:
        """Yield the tasks of a file, which holds one task or a list of them."""
        document = YamlDocument(path)
        if not document.data:
            raise document.make_error((), "the file holds no task")
        stem = normalize_name(path.stem)
        if not isinstance(document.data, list):
            yield self.read_task(document, (), document.data, stem)
            return
        for position, data in enumerate(document.data):
            name = stem if len(document.data) == 1 else f"{stem}-{position + 1}"
            yield self.read_task(document, (position,), data, name)

    def read_task(self, document: LocatedData, where: KeyPath, data: Any, name: str) -> tuple[Task, TaskRules]:
        """Read the task that is at `where` in the document. `name` is its id, unless it gives one."""
        given = document.validate(TaskFormat, data, where)
        if given.either is not None and (given.expect is not None or given.solution is not None):
            raise document.make_error(
                (*where, "either"), "with `either`, put `expect` and `solution` inside its entries"
            )
        for position, check in enumerate(given.checks):
            if check not in self.checks:
                hint = "" if self.suite.checks else "; suite.yaml names no `checks` file"
                raise document.make_error(
                    (*where, "checks", position), describe_unknown("check", check, self.checks) + hint
                )
        if given.either is None:
            end_states = [self._read_end_state(document, where, given)]
        else:
            end_states = [self._read_end_state(document, (*where, "either", n), e) for n, e in enumerate(given.either)]
        conduct = read_rules(document, where, given, self.conduct)
        if self.tools is not None and (problem := find_wrong_name(conduct, self.tools)):
            raise BadInput(problem)
        end_states = [_add_required_reply(end, conduct) for end in end_states]
        start = {}
        for table_name, rows in given.start.items():
            table = self._find_table(document, (*where, "start", table_name), table_name)
            if table.is_service:
                raise document.make_error((*where, "start", table_name), "a service starts with no rows")
            start[table.name] = [
                _read_row(document, (*where, "start", table_name, n), table, r) for n, r in enumerate(rows)
            ]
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
            digest=digest(to_digest_form({key: data[key] for key in data if key != "draft"})),  # a run outlives that
            content=digest_content(data),
            history=tuple(self._read_history(document, (*where, "history"), given.history)),
            start_digest=digest({table: rows for table, rows in start.items() if rows}),
        )
        checks = tuple(dict.fromkeys([*self.suite.invariants, *given.checks]))
        place = document.place(where)
        start_place = document.place((*where, "start"))
        free_text = frozenset(
            column
            for position, pattern in enumerate(given.free_text)
            for column in find_matching_columns(pattern, self.schema, document, (*where, "free_text", position))
        )
        rubrics = tuple(given.rubrics)
        earlier_calls = tuple(
            SentCall(step.tool, step.arguments)
            for asked, answer in pairwise(task.history)
            for _, step in asked.calls
            if not reports_error(answer.text, self.suite.error_key)
        )
        rules = TaskRules(place, start, start_place, tuple(end_states), rubrics, checks, data, free_text)
        rules = replace(rules, is_draft=given.draft, must_answer=given.answers)
        severity = given.severity or self.suite.severity or "normal"
        return task, replace(rules, conduct=conduct, earlier_calls=earlier_calls, severity=severity)

    def _read_history(
        self, document: LocatedData, where: KeyPath, given: list[HistoryFormat]
    ) -> Iterator[HistoryMessage]:
        for position, entry in enumerate(given):
            keys = entry.model_dump(exclude_none=True).keys()
            if keys == {"user"} or keys == {"agent"}:
                yield HistoryMessage("user" if entry.user else "agent", str(entry.user or entry.agent))
            elif keys - {"arguments"} == {"tool", "result"}:
                name, call_id = str(entry.tool), f"earlier{position:02d}"
                if self.tools is not None and name not in self.tools:
                    raise document.make_error((*where, position, "tool"), describe_unknown("tool", name, self.tools))
                arguments = _coerce_arguments(entry.arguments or {}, (self.tools or {}).get(name))
                yield HistoryMessage("agent", calls=((call_id, ToolStep(name, arguments)),))
                yield HistoryMessage("tool", str(entry.result), call_id=call_id)
            else:
                raise document.make_error(
                    (*where, position),
                    "an entry is `user: text`, `agent: text`, or `tool` with `arguments` and `result`",
                )

    def _read_end_state(self, document: LocatedData, where: KeyPath, given: EndStateFormat) -> EndState:
        if given.expect is None and given.solution is None and self.accepts_unfinished:
            given = EndStateFormat(expect=[])
        if given.expect is None and given.solution is None:
            raise document.make_error(
                where, "there is no end state; give `expect` or `solution`, or `expect: []` if nothing may change"
            )
        expect = [self._read_expectation(document, (*where, "expect", n), e) for n, e in enumerate(given.expect or ())]
        steps = [
            self._read_step(document, (*where, "solution", n), step) for n, step in enumerate(given.solution or ())
        ]
        return EndState(
            None if given.expect is None else tuple(expect),
            None if given.solution is None else tuple(step for step, _ in steps),
            document.place((*where, "solution")),
            tuple(document.place((*where, "solution", n)) for n in range(len(steps))),
            tuple(arguments for _, arguments in steps),
        )

    def _read_expectation(self, document: LocatedData, where: KeyPath, given: ChangeFormat) -> Expectation:
        named: dict[Literal["insert", "update", "delete"], str | None]
        named = {"insert": given.insert, "update": given.update, "delete": given.delete}
        actions = [(action, name) for action, name in named.items() if name is not None]
        if len(actions) != 1:
            raise document.make_error(where, "give exactly one of `insert`, `update` and `delete`, with a table's name")
        action, name = actions[0]
        if (given.where is None) != (action == "insert"):
            raise document.make_error(where, f"`{action}` {'takes no' if action == 'insert' else 'needs'} `where`")
        if (action == "update" and not given.values) or (action == "delete" and given.values is not None):
            raise document.make_error(where, f"`{action}` {'needs' if action == 'update' else 'takes no'} `values`")
        table = self._find_table(document, (*where, action), name)
        if table.is_service and action != "insert":
            raise document.make_error((*where, action), f"{name} is a service, which only gains rows; use `insert`")
        selected = _read_row(document, (*where, "where"), table, given.where or {})
        stated = {
            k: _read_condition(document, (*where, "values", k), table, v) for k, v in (given.values or {}).items()
        }
        plain = {column: value for column, value in (given.values or {}).items() if stated[column] is None}
        conditions = tuple(filter(None, stated.values()))
        for condition in conditions:
            if condition.column in plain:
                raise document.make_error((*where, "values"), f"give {condition.column} whole, or only fields of it")
            if action == "update" and condition.column in table.key:
                raise document.make_error(
                    (*where, "values"),
                    "a key identifies its row, so an `update` must give it a value and not a condition",
                )
        values = _read_row(document, (*where, "values"), table, plain)
        return Expectation(action, table.name, selected, values, document.place(where), conditions)

    def _read_step(self, document: LocatedData, where: KeyPath, given: Any) -> tuple[Step, dict[str, Any]]:
        """Return the step, and its arguments as they were written."""
        if isinstance(given, str):  # a tool's name, with no arguments
            given = {given: None}
        entries = dict(given) if isinstance(given, dict) else {}
        returns = infer_types(entries.pop("returns")) if len(entries) > 1 and "returns" in entries else None
        fails = infer_types(entries.pop("fails")) if len(entries) == 2 and "fails" in entries else False
        if len(entries) != 1 or not isinstance(fails, bool):
            raise document.make_error(
                where, "a step is `tool: {arguments}` with an optional `fails: true` or `returns`, or `say: text`"
            )
        ((name, arguments),) = entries.items()
        if name == "say" and isinstance(arguments, str):
            return SayStep(str(arguments)), {}
        may_be_unknown = fails or (self.suite.tools and _defers_unknown_tools.get())
        if self.tools is not None and name not in self.tools and not may_be_unknown:
            hint = "" if self.suite.tools else _WITHOUT_TOOLS
            raise document.make_error(where, describe_unknown("tool", str(name), self.tools) + hint)
        if not isinstance(arguments, dict | None):
            raise document.make_error(where, f"the arguments of {name} must be keys and values")
        typed = _coerce_arguments(arguments or {}, (self.tools or {}).get(name))
        if excess := find_exceeded_limit(typed):
            raise document.make_error(where, f"the arguments of {name} are {excess}, so no agent could make this call")
        return ToolStep(str(name), typed, fails, name in self.user_tools, returns), arguments or {}

    def _find_table(self, document: LocatedData, where: KeyPath, name: str) -> Table:
        tables = [table for table in self.schema if table != SCHEMA_TABLE.name]
        if (found := find_table_name(name, tables)) is None:
            raise document.make_error(where, describe_unknown("table", str(name), tables))
        return self.schema[found]


def _add_required_reply(end: EndState, conduct: Collection[Rule]) -> EndState:
    """End a solution that has no last message of its own with one that meets `says`."""
    texts = [rule.subject for rule in conduct if rule.kind == "says"]
    if not texts or end.solution is None or (end.solution and isinstance(end.solution[-1], SayStep)):
        return end
    return replace(
        end,
        solution=(*end.solution, SayStep(f"Please note: {'; '.join(texts)}")),
        step_places=(*end.step_places, end.place),
        written_arguments=(*end.written_arguments, {}),
    )


def coerce_solution_arguments(rules: TaskRules, tools: Mapping[str, ToolSpec]) -> None:
    """Give the solutions' arguments the types of the tools' parameters. Raise `BadInput` for an unknown tool.

    `Task` already holds the steps, so they change in place.
    """
    for end in rules.end_states:
        for step, place, written in zip(end.solution or (), end.step_places, end.written_arguments, strict=True):
            if isinstance(step, ToolStep):
                if step.tool not in tools and not step.fails:
                    raise BadInput(f"{place}: {describe_unknown('tool', step.tool, tools)}")
                coerce_step(step, written, tools.get(step.tool))


def coerce_step(step: ToolStep, written: dict[str, Any], tool: ToolSpec | None) -> None:
    """Give a step's arguments the types of the tool's parameters, in place."""
    step.arguments.update(_coerce_arguments(written, tool))


def _coerce_arguments(arguments: dict[str, Any], tool: ToolSpec | None) -> dict[str, Any]:
    schema = tool.parameters if tool else {}
    return dict(coerce_argument(arguments, schema, schema))


def _read_condition(document: LocatedData, where: KeyPath, table: Table, value: Any) -> StatedCondition | None:
    """Return the condition that an entry of `values` states, or None if it is a plain value of a whole column."""
    name = str(where[-1])
    name = name if name in table.columns else re.sub(r"\[(\d+)\]", r".\1", name)  # as findings write it
    prefixes = (column for column in table.columns if name == column or name.startswith(f"{column}."))
    prefixes = (column for column in prefixes if column not in table.fields)
    if (column := max(prefixes, key=len, default=None)) is None:
        raise document.make_error(
            where, describe_unknown(f"column of {table.name}", name.partition(".")[0], table.columns)
        )
    path = tuple(name.removeprefix(column).split(".")[1:])
    if path and table.columns[column] not in HOLDS_JSON:
        raise document.make_error(where, f"{column} does not hold JSON, so it has no fields")
    try:
        is_sent = table.is_service and column not in table.key  # `sent_values.py` compares those
        if not has_condition(value) and not path and not is_sent:
            return None
        stated = StatedCondition(column, path, value)
        if is_sent:
            compile_sent_condition(stated)
        else:
            stated.compile(table.columns[column])
    except ValueError as error:
        raise document.make_error(where, str(error)) from None
    return stated


def _read_row(document: LocatedData, where: KeyPath, table: Table, given: Mapping[str, Any]) -> Row:
    row = {}
    for column, value in given.items():
        if column not in table.columns:
            raise document.make_error(
                (*where, column), describe_unknown(f"column of {table.name}", column, table.columns)
            )
        try:
            if has_condition(value):
                raise ValueError("only `values` takes a condition; give the value itself here")
            row[column] = coerce_column_value(value, table.columns[column])
        except ValueError as error:
            is_label = column in table.generated and table.columns[column] == "integer" and where[-1] == "values"
            hint = "; to link new rows, any unused number will do" if is_label else ""
            raise document.make_error((*where, column), f"{error}{hint}") from None
    return row
