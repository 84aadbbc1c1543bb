"""Playing fixed steps: for scripted agents, and to learn what each call of an attempt changed."""

from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from stategrade.core.attempt import Transcript
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, Event, calls_in
from stategrade.core.protocols import Sandbox, SuiteRuntime
from stategrade.core.task import SayStep, Step, Task
from stategrade.episode.episode import Episode, play_users_step


async def play_steps(episode: Episode, steps: Iterable[Step]) -> None:
    """To the end, whatever the user or a tool answers."""
    for step in steps:
        if isinstance(step, SayStep):
            await episode.say(step.text)
        elif step.by_user:
            await play_users_step(episode, step)
        else:
            labels = episode._state.labels
            labels.learn(step.returns, (await episode.call(step.tool, labels.filled(step.arguments))).text)


async def with_changes(runtime: SuiteRuntime, task: Task, events: Sequence[Event], net: list[Change]) -> list[Event]:
    """Fill in what each call changed by making the calls again. A replay that ends elsewhere tells nothing."""
    if all(event.changes is not None for event in events if isinstance(event, Call)):
        return list(events)
    traced: list[Event] = []
    async with runtime.sandbox(task) as sandbox:
        so_far = await sandbox.changes() if task.history else []
        for event in events:
            if isinstance(event, Call) and event.changes != []:
                for sent in event.as_run:
                    await sandbox.call(sent.tool, sent.arguments)
                earlier, so_far = so_far, await sandbox.changes()
                event = replace(event, changes=changes_between(earlier, so_far))
            traced.append(event)
    return traced if _by_row(so_far).keys() == _by_row(net).keys() else list(events)


@asynccontextmanager
async def replayed(runtime: SuiteRuntime, task: Task, transcript: Transcript) -> AsyncIterator[Sandbox]:
    """A sandbox in which a stored attempt's calls have been made again, with the same outcome."""
    async with runtime.sandbox(task) as sandbox:
        runnable = {tool.name for tool in sandbox.tools if not tool.ends_conversation}
        for call in calls_in(transcript.events):
            for sent in call.as_run:
                if sent.tool in runnable and not (call.error and call.changes == []):
                    await sandbox.call(sent.tool, sent.arguments)
        if not are_same(await sandbox.changes(), transcript.changes):
            raise InfrastructureError("task", "its calls no longer lead to the changes that were stored")
        yield sandbox


def are_same(first: list[Change], second: list[Change]) -> bool:
    return _by_row(first) == _by_row(second)


def _by_row(changes: list[Change]) -> dict[Hashable, Change]:
    rows: dict[Hashable, Change] = {}
    for change in changes:
        name, copy = repr(change.key or (change.before, change.after)), 0
        while (change.table, name, copy) in rows:
            copy += 1
        rows[change.table, name, copy] = change
    return rows


def net_changes(calls: Iterable[Call]) -> list[Change]:
    """Add up what the calls changed."""
    net: list[Change | None] = []
    places: dict[Hashable, list[int]] = {}  # in `net`, by the row as it is now
    for change in (change for call in calls for change in call.changes or ()):
        before = change.before
        if earlier := places.get((change.table, repr(change.key or before))):
            place = earlier.pop()
            first, net[place] = net[place], None
            before = first.before if first else before
        if before != change.after:
            places.setdefault((change.table, repr(change.key or change.after)), []).append(len(net))
            net.append(replace(change, before=before))
    return [change for change in net if change]


def changes_between(earlier: list[Change], later: list[Change]) -> list[Change]:
    """What happened between two sets of net changes from the same start."""
    first, second = _by_row(earlier), _by_row(later)
    steps = []
    for row, change in (first | second).items():
        before = first[row].after if row in first else change.before
        after = second[row].after if row in second else change.before
        if before != after:
            steps.append(Change(change.table, change.key, before, after))
    return steps
