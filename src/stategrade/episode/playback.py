"""Play fixed steps, for scripted agents and to find out what each call of an attempt changed."""

from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from stategrade.core.attempt import Transcript
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, SentCall, list_calls
from stategrade.core.forms import FormAnswer, filling_forms, repeat_answers
from stategrade.core.protocols import AttemptRuntime, EndSignal, Sandbox, SuiteRuntime, ToolResult
from stategrade.core.task import SayStep, Step, Task
from stategrade.episode.episode import Episode, call_any_tool, play_user_step


async def play_steps(episode: Episode, steps: Iterable[Step]) -> None:
    """Play all the steps, whatever the user or a tool answers."""
    for step in steps:
        if isinstance(step, SayStep):
            await episode.say(step.text)
        elif step.by_user:
            await play_user_step(episode, step)
        else:
            labels = episode._state.labels
            result = await call_any_tool(episode, step.tool, labels.substitute(step.arguments))
            labels.bind_result(step.returns, result.data_texts)


async def repeat_call(sandbox: Sandbox, sent: SentCall, forms: Sequence[FormAnswer] | None) -> ToolResult | None:
    """Make a recorded call again, with the user's recorded answers. Return None if there is no such tool now."""
    if not any(
        tool.name == sent.tool and not isinstance(tool, EndSignal) for tool in (*sandbox.tools, *sandbox.user_tools)
    ):
        return None
    with filling_forms(repeat_answers(forms)):
        return await sandbox.call(sent.tool, sent.arguments)


async def trace_changes(runtime: AttemptRuntime, task: Task, events: Sequence[Event], net: list[Change]) -> list[Event]:
    """Return the events with each call's changes filled in, by replaying the calls in a fresh sandbox.

    If the replay changes other rows than `net` does, it proves nothing, and the events are returned as they were.
    """
    if all(event.changes is not None for event in events if isinstance(event, Call)):
        return list(events)
    traced: list[Event] = []
    async with runtime.sandbox(task) as sandbox:
        current = await sandbox.changes() if task.history else []
        for event in events:
            if isinstance(event, Call) and event.changes != []:
                for sent in event.executed_calls:
                    await sandbox.call(sent.tool, sent.arguments)
                earlier, current = current, await sandbox.changes()
                event = replace(event, changes=diff_changes(earlier, current))
            traced.append(event)
    return traced if _index_by_row(current).keys() == _index_by_row(net).keys() else list(events)


@asynccontextmanager
async def replay_in_sandbox(runtime: SuiteRuntime, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
    """Yield a sandbox in which a stored attempt's calls have been replayed. Raise if the changes differ."""
    async with runtime.sandbox(task) as sandbox:
        for call in list_calls(transcript.events):
            for sent in call.executed_calls:
                if not (call.error and call.changes == []):
                    await repeat_call(sandbox, sent, call.forms)
        if not are_same_changes(await sandbox.changes(), transcript.changes):
            raise InfrastructureError("task", "its calls no longer lead to the changes that were stored")
        yield sandbox


def are_same_changes(first: list[Change], second: list[Change]) -> bool:
    """Return whether two lists hold the same changes, in any order."""
    return _index_by_row(first) == _index_by_row(second)


def _index_by_row(changes: list[Change]) -> dict[Hashable, Change]:
    """Index changes by table and row. Identical rows without a key are told apart by a counter."""
    rows: dict[Hashable, Change] = {}
    for change in changes:
        name, copy = repr(change.key or (change.before, change.after)), 0
        while (change.table, name, copy) in rows:
            copy += 1
        rows[change.table, name, copy] = change
    return rows


def sum_changes(calls: Iterable[Call]) -> list[Change]:
    """Return the combined effect of the calls' changes."""
    net: list[Change | None] = []
    positions: dict[Hashable, list[int]] = {}  # positions in `net`, by each row's current identity
    for change in (change for call in calls for change in call.changes or ()):
        before = change.before
        if earlier := positions.get((change.table, repr(change.key or before))):
            position = earlier.pop()
            first, net[position] = net[position], None
            before = first.before if first else before
        if before != change.after:
            positions.setdefault((change.table, repr(change.key or change.after)), []).append(len(net))
            net.append(replace(change, before=before))
    return [change for change in net if change]


def diff_changes(earlier: list[Change], later: list[Change]) -> list[Change]:
    """Return what changed between two sets of net changes that have the same starting state."""
    first, second = _index_by_row(earlier), _index_by_row(later)
    steps = []
    for row, change in (first | second).items():
        before = first[row].after if row in first else change.before
        after = second[row].after if row in second else change.before
        if before != after:
            steps.append(Change(change.table, change.key, before, after))
    return steps
