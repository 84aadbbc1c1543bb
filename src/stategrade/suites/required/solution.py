"""Play a task's solution, and record where each written value came from."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from stategrade.core.attempt import TimeSpan
from stategrade.core.changes import Change, Schema
from stategrade.core.errors import InfrastructureError, describe_unknown
from stategrade.core.labels import LONG_ID, SolutionLabels
from stategrade.core.protocols import ToolResult
from stategrade.core.task import ToolStep
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.suites.required.rows import BrokenSolution
from stategrade.suites.tasks import EndState, coerce_step
from stategrade.suites.text_search import SearchableText, build_result_text, format_plain_text


@dataclass
class PlayedCall:
    """Holds one tool call of a solution, with its result."""

    step: ToolStep
    result: ToolResult

    @cached_property
    def arguments(self) -> list[tuple[str, Any]]:
        """Return each scalar in the arguments and the user's forms, with the name of the field that holds it."""
        return list(iter_named_values("", [self.step.arguments, *(form.values for form in self.result.forms)]))

    @cached_property
    def sent(self) -> SearchableText:
        return SearchableText(format_plain_text([value for _, value in self.arguments]))

    @cached_property
    def answer(self) -> SearchableText:
        return build_result_text(self.result.text)


@dataclass
class Play:
    """Records one execution of a solution."""

    calls: list[PlayedCall]
    changes: list[Change]
    span: TimeSpan
    find_alternative_changes: list[Change] | None = None  # the same end state as other changes; see `DatabaseInstance`
    # The keys that the database itself assigned, by table and column. None where the store cannot tell.
    assigned: dict[tuple[str, str], Collection[Any] | None] = field(default_factory=dict)

    def get_calls_until_write(self, table: str, column: str, value: Any) -> list[PlayedCall]:
        """Return the calls up to the one that first wrote the value, or all of them if it was written late."""
        return self.calls[: self._first_writers.get((table, column, repr(value)), len(self.calls)) + 1]

    def supplies(self, table: str, column: str, value: Any) -> bool:
        """Return whether the solution passed the value as an argument before it appeared in the column."""
        return any(call.sent.has(value) for call in self.get_calls_until_write(table, column, value))

    @cached_property
    def _first_writers(self) -> dict[tuple[str, str, str], int]:
        """Map each written table, column and value to the position of the call that first wrote it."""
        writers: dict[tuple[str, str, str], int] = {}
        for number, call in enumerate(self.calls):
            for table, column, value in iter_written_cells(call.result.changes or ()):
                writers.setdefault((table, column, repr(value)), number)
        return writers


def iter_written_cells(changes: Sequence[Change]) -> Iterator[tuple[str, str, Any]]:
    """Yield the table, column and new value of each cell that the changes write."""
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
    """Make the solution's calls in `sandbox`. Raise `BrokenSolution` if it cannot be played.

    `after_calls` runs after the last call, before the wait for late writes.
    """
    database, executor = sandbox.copy, sandbox.serial
    calls = []
    await executor.call(database.watch_keys)
    labels = SolutionLabels()
    for step, place, written in zip(end.solution or (), end.step_places, end.written_arguments, strict=True):
        if isinstance(step, ToolStep):
            if sandbox.servers:  # an earlier step may have changed their tools
                tools = {tool.name: tool for tool in (*sandbox.tools, *sandbox.user_tools)}
                if step.tool not in tools and not step.fails:
                    raise BrokenSolution(f"{place}: {describe_unknown('tool', step.tool, tools)}")
                coerce_step(step, written, tools.get(step.tool))
            sent = replace(step, arguments=labels.substitute(step.arguments))
            if result := await _play_step(sandbox, sent, f"{place}: the task {task} is refused"):
                labels.bind_result(step.returns, result.data_texts)
                calls.append(PlayedCall(sent, result))
    after_calls(calls)
    changes = await sandbox.settled_changes()
    altered = [c.key.get("object") or c.key["table"] for c in changes if c.table == SCHEMA_TABLE.name]
    if altered and schema[SCHEMA_TABLE.name].graded:
        raise BrokenSolution(
            f"{end.place}: the task {task} is refused, because its solution changes the database's definitions "
            f"({', '.join(altered)}), and only those that are there at the start can be graded. Declare them in the "
            f"suite's database (a document's field under `types`), or put {SCHEMA_TABLE.name} under `ignore`."
        )
    play = Play(
        calls,
        changes,
        TimeSpan(sandbox.opened, time.time()),
        await executor.call(database.find_alternative_changes, changes),
    )
    keys = defaultdict(list)
    for table, column, value in iter_written_cells([*changes, *(play.find_alternative_changes or ())]):
        if column in schema[table].assignable and value is not None:
            keys[table, column].append(value)
    for (table, column), values in keys.items():
        play.assigned[table, column] = await executor.call(database.find_assigned_keys, table, column, values)
    return play


async def _play_step(sandbox: AttemptSandbox, step: ToolStep, refusal: str) -> ToolResult | None:
    """Make one call, and check that it fails only if declared to. Return None for a failing call of an unknown tool."""
    if step.fails and all(tool.name != step.tool for tool in (*sandbox.tools, *sandbox.user_tools)):
        return None
    try:
        result = await sandbox.call(step.tool, step.arguments)
    except InfrastructureError as fault:
        raise BrokenSolution(f"{refusal}, because {fault}") from None
    if result.error and not step.fails:
        advice = "" if step.tool in sandbox.servers else sandbox.copy.advise_on_error(result.text)
        if LONG_ID.search(str(step.arguments)):
            advice += ". For a random key from an earlier step, give that step `returns`"
        cause = f"{step.tool} fails: {result.text} (if it should, add `fails: true`)"
        raise BrokenSolution(f"{refusal}, because {cause}{advice}")
    if step.fails and not result.error:
        raise BrokenSolution(f"{refusal}, because {step.tool} is declared to fail and does not")
    return result


def iter_named_values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each scalar in nested JSON, except nulls, with the name of the nearest key above it."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iter_named_values(key, item)
    elif isinstance(value, list):
        for item in value:
            yield from iter_named_values(name, item)
    elif value is not None:
        yield name, value
