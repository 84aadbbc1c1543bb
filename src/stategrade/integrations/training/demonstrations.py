"""Collect the conversations that a warm start imitates: the tasks' solutions, or a run's passing attempts."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stategrade.agents.local.chat import Answer, ChatFormat, Turn, WrittenCall
from stategrade.agents.local.token_loop import LocalSettings, Trajectory
from stategrade.agents.scripted import ReferenceAgent
from stategrade.core.concurrency import JobSlots
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Call, Event, Message
from stategrade.core.protocols import Suite, ToolSpec
from stategrade.core.task import Task
from stategrade.results.store.reader import open_reader
from stategrade.runner.attempt import make_attempt
from stategrade.runner.options import RunOptions
from stategrade.runner.participants import Participants, open_participants

SOLUTIONS = "solutions"


@dataclass(frozen=True, slots=True)
class Demonstration:
    """This class holds one passing conversation, with its task and tools."""

    task: Task
    tools: Sequence[ToolSpec]
    events: Sequence[Event]

    def trajectory(self, chat: ChatFormat, settings: LocalSettings) -> Trajectory:
        """Return exactly the tokens that a rollout would hold if the model had taken these turns."""
        request, *rest = (event for event in self.events if _is_seen_by_agent(event))
        assert isinstance(request, Message)
        kept = Trajectory(chat.encode_prompt(settings.system(self.task), self.tools, request.text, self.task.history))
        between: list[int] = []
        for turn, answer in _split_turns(rest):
            kept.add(between, by_agent=False)
            written = chat.encode_turn(turn)
            kept.add(written, by_agent=True)
            if answer is None:
                break
            between = chat.encode_answer(written, answer)
        return kept


async def collect_demonstrations(source: str, suite: Suite, tasks: Sequence[Task]) -> list[Demonstration]:
    """Return demonstrations from `source`, which is "solutions" or the path of a run file.

    Only attempts at `tasks` are used, so that no evaluation task can enter through a run file.
    """
    stored = None if source == SOLUTIONS else _read_passing(Path(source).expanduser(), tasks)
    found = []
    async with (
        open_participants(suite, ReferenceAgent(), RunOptions()) as participants,
        suite.runtime.open_for_run(tasks, scripted=True),
    ):
        passing = await _play_solutions(suite, participants, tasks) if stored is None else stored
        for task in tasks:
            if not (conversations := passing[task.id]):
                continue
            try:
                async with suite.runtime.sandbox(task) as sandbox:
                    resolved, tools = (
                        task.resolve_placeholders(sandbox),
                        tuple(tool for tool in sandbox.tools if tool.listed),
                    )
            except InfrastructureError as fault:
                raise BadInput(f"{task.id}: its tools cannot be listed for the warm start: {fault}") from None
            found += [Demonstration(resolved, tools, events) for events in conversations]
    if not found:
        lacking = "a solution that passes" if stored is None else f"a passing attempt in {source}"
        raise BadInput(f"--warm-start: none of the training tasks has {lacking}")
    return found


async def _play_solutions(
    suite: Suite, participants: Participants, tasks: Sequence[Task]
) -> dict[str, list[list[Event]]]:
    """Play each task's solution, and return those that pass. They overlap only while waiting for late writes."""
    turns = JobSlots(1, suite.capabilities.max_settling)

    async def play(task: Task) -> list[list[Event]]:
        if task.solution is None:
            return []
        async with turns.acquire():
            attempt = await make_attempt(suite.runtime, participants, task, 0, 0)
        return [attempt.events] if attempt.status == "passed" else []

    try:
        async with asyncio.TaskGroup() as group:
            plays = {task.id: group.create_task(play(task)) for task in tasks}
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return {task: played.result() for task, played in plays.items()}


def _read_passing(run: Path, tasks: Sequence[Task]) -> dict[str, list[list[Event]]]:
    """Return the distinct passing conversations of a run, for the tasks that have not changed since."""
    conversations: dict[str, list[list[Event]]] = {task.id: [] for task in tasks}
    digests = {task.id: task.digest for task in tasks}
    with open_reader(run) as opened:
        for stored in opened.tasks():
            if digests.get(stored.id) != stored.digest:
                continue
            for attempt in opened.attempts(stored.id):
                seen = [event for event in attempt.events if _is_seen_by_agent(event)]
                if attempt.status == "passed" and len(seen) > 1 and seen not in conversations[stored.id]:
                    conversations[stored.id].append(seen)
    return conversations


def _is_seen_by_agent(event: Event) -> bool:
    """Tell whether an event is part of the agent's own conversation."""
    return (isinstance(event, Message) and not event.direct) or (isinstance(event, Call) and not event.by_user)


def _split_turns(events: Sequence[Event]) -> Iterator[tuple[Turn, Answer | None]]:
    """Group events into the agent's turns, each with its answer.

    Text that the user did not answer joins the next turn.
    """
    turn = Turn()
    for event in events:
        if isinstance(event, Call):
            yield replace(turn, calls=[WrittenCall(event.tool, event.arguments)]), [(event.tool, event.result)]
            turn = Turn()
        elif isinstance(event, Message) and event.role == "agent":
            turn = Turn(f"{turn.text}\n\n{event.text}".strip())
        elif isinstance(event, Message):  # the turn is empty if the user answered text beside a call
            yield turn, event.text
            turn = Turn()
    if turn.text:
        yield turn, None
