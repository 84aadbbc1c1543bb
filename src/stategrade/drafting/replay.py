"""Repeat a logged conversation's calls on a fresh copy, and accept it only if their results agree with the log."""

import re
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from stategrade.core.attempt import TimeSpan
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, SentCall, list_calls
from stategrade.core.labels import LONG_ID
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.core.task import ToolStep
from stategrade.drafting.agreement import Agreement, looks_failed, parse_result
from stategrade.drafting.new_ids import NewId, NewIds
from stategrade.episode.call_limits import find_exceeded_limit
from stategrade.episode.playback import repeat_call
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.sandbox.clock.server_clock import advance_server_clocks
from stategrade.suites.required.context import SuiteContext
from stategrade.suites.required.solution import Play, PlayedCall, iter_written_cells
from stategrade.suites.required.varying import SECOND_PLAY_CLOCK_OFFSET
from stategrade.suites.sandboxes import Sandboxes
from stategrade.suites.sent_values import iter_sent_fields
from stategrade.suites.tasks import TaskRules
from stategrade.suites.text_search import iter_leaves

Reason = Literal["unreadable", "not_passed", "unfinished", "unknown_tool", "disagrees", "broken", "no_task"]
FieldPath = tuple[str, ...]  # a table, a column, and the names that lead into its JSON

_PASSING_ERROR = re.compile(r"time(d)? ?out|unavailable|temporar|connection|rate.limit|try again|\b(429|50\d)\b", re.I)


class Unusable(Exception):
    """Raised when a conversation can give no task."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason: Reason = reason


@dataclass
class Replay:
    """Records what a conversation's calls did on a fresh copy."""

    play: Play
    positions: list[int]  # of each played call among the conversation's events
    ids: NewIds
    agreement: Agreement
    random_ids: list[NewId] = field(default_factory=list)  # values in results that differ in each replay


@dataclass
class Replayer:
    """Replays conversations, and learns on the way which fields differ each time that they are written."""

    suite: SuiteContext
    sandboxes: Sandboxes
    ignored: Collection[str]  # the names of tools and of fields in results
    varying: set[FieldPath] = field(default_factory=set)
    _played_twice: set[tuple[str, str, str]] = field(default_factory=set)  # a tool, with a table and column it writes

    async def replay(self, events: Sequence[Event], rules: TaskRules) -> Replay:
        """Return the replay from the start state of `rules`. Raise `Unusable` unless it agrees with the log."""
        first = await self._play(events, rules)
        differences = first.agreement.differences
        tools = {call.step.tool for call in first.play.calls if call.result.changes}
        written = {(tool, *cell[:2]) for tool in tools or [""] for cell in iter_written_cells(first.play.changes)}
        is_new = not (differences or written <= self._played_twice)
        if is_new or (differences and all(found.may_be_random for found in differences)):
            with advance_server_clocks(timedelta(seconds=SECOND_PLAY_CLOCK_OFFSET)):
                second = await self._play(events, rules)
            steady = [found for found in differences if found in second.agreement.differences]
            first.random_ids = [NewId(found.replayed) for found in differences if found not in steady]
            if not (differences := steady):
                self.varying |= _find_varying_fields(first.play.changes, second.play.changes)
                self._played_twice |= written
        if differences:
            telling = (found for found in differences if not LONG_ID.fullmatch(str(found.replayed)))
            raise Unusable("disagrees", next(telling, differences[0]).describe())
        return first

    async def _play(self, events: Sequence[Event], rules: TaskRules) -> Replay:
        ids = NewIds(self.suite.schema)
        agreement = Agreement(ids, self.suite.now, self.ignored)
        replay = Replay(Play([], [], TimeSpan(time.time(), time.time())), [], ids, agreement)
        if not list_calls(events):
            return replay
        try:
            async with self.sandboxes.open_for_solution(rules) as sandbox:
                await self._make_calls(events, sandbox, replay)
                if all(found.may_be_random for found in agreement.differences):
                    replay.play.changes = await sandbox.settled_changes()
        except InfrastructureError as error:
            if not agreement.differences:
                raise Unusable("broken", str(error)) from None
        replay.play.span = replay.play.span._replace(end=time.time())
        return replay

    async def _make_calls(self, events: Sequence[Event], sandbox: AttemptSandbox, replay: Replay) -> None:
        given: set[str] = set()  # the values in arguments and results so far
        for number, position, call in _list_calls_to_repeat(events):
            for sent in call.executed_calls:
                tool = _find_tool(sent.tool, [*sandbox.tools, *sandbox.user_tools])
                if tool is None or find_exceeded_limit(sent.arguments):
                    if looks_failed(call) or sent.tool in self.ignored or replay.agreement.differences:
                        continue
                    raise Unusable("unknown_tool", f"call {number} is to {sent.tool}, which the suite cannot run")
                arguments = replay.ids.follow(sent.arguments, tool)
                result = await repeat_call(sandbox, SentCall(tool, arguments), call.forms) or ToolResult("", True)
                given.update(map(str, iter_leaves(arguments)))
                replay.ids.collect(result.changes or (), given)
                replay.agreement.note_changes(result.changes or (), given)
                if _met_an_outage(call) and not result.error and not replay.agreement.differences:
                    raise Unusable("unfinished", f"call {number}, {tool}, met an outage and was not made again")
                if has_result(call) and call.reached is None:
                    replay.agreement.compare(number, call, result)
                elif call.reached is None and result.changes and not replay.agreement.differences:
                    raise Unusable("unfinished", f"call {number}, {tool}, writes, and the log has no result for it")
                given.update(map(str, iter_leaves(parse_result(result.text))))
                replay.play.calls.append(PlayedCall(ToolStep(tool, arguments, result.error), result))
                replay.positions.append(position)
            if not all(found.may_be_random for found in replay.agreement.differences):
                return


def has_result(call: Call) -> bool:
    return bool(call.result) or call.error or call.changes != []


def _list_calls_to_repeat(events: Sequence[Event]) -> Iterator[tuple[int, int, Call]]:
    """Yield each call with its number and position, except one that met an outage and was then made again."""
    calls = [(position, event) for position, event in enumerate(events) if isinstance(event, Call)]
    for number, (position, call) in enumerate(calls, 1):
        later = ((other.tool, other.arguments) for _, other in calls[number:])
        if not (_met_an_outage(call) and (call.tool, call.arguments) in later):
            yield number, position, call


def _met_an_outage(call: Call) -> bool:
    return call.reached is None and looks_failed(call) and bool(_PASSING_ERROR.search(call.result))


def _find_tool(logged: str, tools: Sequence[ToolSpec]) -> str | None:
    """Return the suite's name for a tool. A client may put its server's name first, as in `mcp__shop__refund`."""
    names = {tool.name for tool in tools}
    return next((name for name in (logged, re.split(r"__|[./:]", logged)[-1]) if name in names), None)


def _find_varying_fields(first: Sequence[Change], second: Sequence[Change]) -> set[FieldPath]:
    def list_fields(changes: Sequence[Change]) -> set[tuple[FieldPath, str]]:
        cells = (((table, column), parse_cell(value)) for table, column, value in iter_written_cells(changes))
        return {(path, repr(leaf)) for start, value in cells for path, leaf in iter_sent_fields(start, value)}

    return {path for path, _ in list_fields(first) ^ list_fields(second)}


def parse_cell(value: Any) -> Any:
    """Parse a cell that holds a JSON object or array as text."""
    is_json = isinstance(value, str) and value[:1] in ("{", "[")
    return parsed if is_json and isinstance(parsed := parse_result(value), dict | list) else value
