"""Plays a task's solution, and keeps what shows where each written value came from."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stategrade.core.attempt import Span
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import InfrastructureError
from stategrade.core.labels import LONG_ID, Labels
from stategrade.core.protocols import ToolResult
from stategrade.core.task import ToolStep
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.sandbox.stores.sqlite.foreign_keys import foreign_key_advice
from stategrade.suites.readable import Text, plain_text, result_as_text
from stategrade.suites.required.rows import BrokenSolution
from stategrade.suites.tasks import EndState


@dataclass
class PlayedCall:
    step: ToolStep
    result: ToolResult

    @cached_property
    def arguments(self) -> list[tuple[str, Any]]:
        """Each single value, with the name of the argument or field that holds it."""
        return list(named_values("", self.step.arguments))

    @cached_property
    def sent(self) -> Text:
        return Text(plain_text([value for _, value in self.arguments]))

    @cached_property
    def answer(self) -> Text:
        return result_as_text(self.result.text)


@dataclass
class Play:
    calls: list[PlayedCall]
    changes: list[Change]
    span: Span
    other_reading: list[Change] | None = None
    assigned: dict[tuple[str, str], Collection[Any] | None] = field(default_factory=dict)  # by table and column

    def calls_up_to(self, table: str, column: str, value: Any) -> list[PlayedCall]:
        """Return the calls up to the one that first wrote the value, or all of them if it was written late."""
        return self.calls[: self._writers.get((table, column, repr(value)), len(self.calls)) + 1]

    def supplies(self, table: str, column: str, value: Any) -> bool:
        """Return whether the value was in the arguments before it was in the column."""
        return any(call.sent.has(value) for call in self.calls_up_to(table, column, value))

    @cached_property
    def _writers(self) -> dict[tuple[str, str, str], int]:
        writers: dict[tuple[str, str, str], int] = {}
        for number, call in enumerate(self.calls):
            for table, column, value in written_cells(call.result.changes or ()):
                writers.setdefault((table, column, repr(value)), number)
        return writers


def written_cells(changes: Sequence[Change]) -> Iterator[tuple[str, str, Any]]:
    for change in changes:
        for column, value in (change.after or {}).items():
            if value != (change.before or {}).get(column):
                yield change.table, column, value


async def play_solution(
    task: str,
    end: EndState,
    schema: Schema,
    sandbox: AttemptSandbox,
    after_calls: Callable[[list[PlayedCall]], None] = lambda calls: None,
) -> Play:
    """Raises `BrokenSolution`. `after_calls` runs before the wait for late writes."""
    copy, lane, calls = sandbox.copy, sandbox.lane, []
    await lane.call(copy.watch_keys)
    labels = Labels()
    for step, place in zip(end.solution or (), end.step_places, strict=True):
        if isinstance(step, ToolStep):
            sent = replace(step, arguments=labels.filled(step.arguments))
            if result := await _call(sandbox, sent, f"{place}: the task {task} is refused"):
                labels.learn(step.returns, result.text)
                calls.append(PlayedCall(sent, result))
    after_calls(calls)
    changes = await sandbox.settled_changes()
    altered = [c.key.get("object") or c.key["table"] for c in changes if c.table == SCHEMA_TABLE.name]
    if altered and schema[SCHEMA_TABLE.name].graded:
        raise BrokenSolution(
            f"{end.place}: the task {task} is refused, because its solution changes the database's definitions "
            f"({', '.join(altered)}), and only those that are there at the start can be graded. Declare them in the "
            f"suite's database, or put {SCHEMA_TABLE.name} under `ignore`."
        )
    play = Play(calls, changes, Span(sandbox.opened, time.time()), await lane.call(copy.other_reading, changes))
    keys = defaultdict(list)
    for table, column, value in written_cells([*changes, *(play.other_reading or ())]):
        if column in schema[table].assignable and value is not None:
            keys[table, column].append(value)
    for (table, column), values in keys.items():
        play.assigned[table, column] = await lane.call(copy.assigned, table, column, values)
    return play


async def _call(sandbox: AttemptSandbox, step: ToolStep, refusal: str) -> ToolResult | None:
    if step.fails and all(tool.name != step.tool for tool in (*sandbox.tools, *sandbox.user_tools)):
        return None
    try:
        result = await sandbox.call(step.tool, step.arguments)
    except InfrastructureError as fault:
        raise BrokenSolution(f"{refusal}, because {fault}") from None
    if result.error and not step.fails:
        advice = "" if step.tool in sandbox.servers else foreign_key_advice(result.text)
        if LONG_ID.search(str(step.arguments)):
            advice += ". For a random key from an earlier step, give that step `returns`"
        cause = f"{step.tool} fails: {result.text} (if it should, add `fails: true`)"
        raise BrokenSolution(f"{refusal}, because {cause}{advice}")
    if step.fails and not result.error:
        raise BrokenSolution(f"{refusal}, because {step.tool} is declared to fail and does not")
    return result


def named_values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from named_values(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from named_values(name, item)
    elif value is not None:
        yield name, value
