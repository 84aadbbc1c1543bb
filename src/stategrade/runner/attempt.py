"""Make one attempt: open a fresh sandbox, let the agent talk to the user, and grade the result."""

import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace

from stategrade.agents.base import AgentAdapter
from stategrade.core.attempt import Attempt, TimeSpan, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import FORCED_ENDINGS, Note, list_calls
from stategrade.core.io.text import digest
from stategrade.core.protocols import (
    AttemptRuntime,
    InstructedSandbox,
    Sandbox,
    Suite,
    add_instructions,
    wait_for_late_writes,
)
from stategrade.core.shortages import recognize_shortage, require_no_shortage_since
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, finish_episode
from stategrade.episode.playback import sum_changes, trace_changes
from stategrade.episode.state import AttemptState
from stategrade.episode.users.tools import UserTools
from stategrade.runner.judge_cache import CachingJudge
from stategrade.runner.late_changes import is_blame_in_doubt, trace_late_changes
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import apply_error, apply_verdict
from stategrade.runner.participants import Participants, open_participants
from stategrade.runner.solution_cache import cache_solutions
from stategrade.runner.stray_writes import rule_out_stray_writes


async def make_attempt(
    runtime: AttemptRuntime, participants: Participants, task: Task, number: int, run_seed: int, *, explain: bool = True
) -> Attempt:
    """Run the agent once on `task`, and return the graded attempt.

    An `InfrastructureError` is not raised but recorded in the attempt. With `explain`, the calls of a failed attempt
    may be replayed in a second sandbox, to find out which call changed which row.
    """
    seed = attempt_seed(run_seed, task.id, number)
    state = AttemptState()
    model_judge = participants.make_judge(state, seed)
    judge = CachingJudge(model_judge) if model_judge else None
    started, wall_clock_start = time.monotonic(), time.time()

    transcript: Transcript | None = None
    verdict: Verdict | None = None
    harm: Verdict | None = None  # the failed verdict on irreversible harm that came before an error
    error: InfrastructureError | None = None
    seconds: float | None = None
    has_late_changes = False
    try:
        with _shortages_as_sandbox_errors(started):
            async with runtime.sandbox(task) as sandbox:
                task = task.resolve_placeholders(sandbox)
                try:
                    with _shortages_as_sandbox_errors(started):
                        transcript, waited = await _run_episode(participants, sandbox, task, number, seed, state)
                        seconds = round(time.monotonic() - started - waited, 3)
                        verdict = await _grade(runtime, task, sandbox, transcript, judge, started)
                        has_late_changes = is_blame_in_doubt(sandbox, transcript, verdict)
                except InfrastructureError as caught:
                    # The sandbox is still open, so check whether the agent did irreversible harm before the error.
                    error = caught
                    transcript = transcript or await _read_partial_transcript(sandbox, state)
                    if error.party != "judge":  # The judge is asked only when the records are right.
                        harm = await runtime.grade_harm(task, sandbox, transcript)
    except InfrastructureError as caught:
        # The sandbox failed to open or to close, or the harm could not be graded.
        # That replaces neither a verdict nor an earlier error.
        if error is None and verdict is None:
            error = caught
    if error is None and transcript and verdict:
        try:
            await rule_out_stray_writes(runtime, task, sandbox, transcript, verdict)
        except InfrastructureError as caught:
            error = caught

    transcript = transcript or Transcript(state.events, [], "system_error")
    transcript = replace(transcript, span=TimeSpan(wall_clock_start, time.time()))
    ungraded = Attempt(
        task.id,
        number,
        "error",  # until `apply_verdict` or `apply_error` decides the status
        answers=judge.answers if judge else [],
        usage=state.usage,
        interventions=state.interventions,
        seconds=None if error else seconds,
    )
    if error is not None:
        return apply_error(ungraded, task, transcript, error, harm=harm)

    assert verdict is not None
    if explain and verdict.has_records and not verdict.passed:
        # If the replay fails, the verdict is still valid. It only lacks the explanation.
        with suppress(InfrastructureError), _shortages_as_sandbox_errors(started):
            events = await trace_changes(runtime, task, transcript.events, transcript.changes)
            transcript = replace(transcript, events=events)
            if has_late_changes:
                transcript, verdict = await trace_late_changes(runtime, task, transcript, verdict)
    return apply_verdict(ungraded, task, transcript, verdict)


async def play_once(suite: Suite, task: Task, agent: AgentAdapter, options: RunOptions) -> Attempt:
    """Make a single attempt that belongs to no run and is not saved."""
    with cache_solutions(suite, None):
        async with (
            open_participants(suite, agent, options) as participants,
            suite.runtime.open_for_run([task], scripted=True),
        ):
            return await make_attempt(suite.runtime, participants, task, 0, options.seed)


def attempt_seed(run_seed: int, task: str, number: int) -> int:
    """Return an attempt's seed. It depends only on the arguments, so concurrency and resuming change no result."""
    return int(digest([run_seed, task, number]), 16)


async def _run_episode(
    participants: Participants, sandbox: Sandbox, task: Task, number: int, seed: int, state: AttemptState
) -> tuple[Transcript, float]:
    """Run the conversation. Return its transcript, and the seconds spent waiting for late writes."""
    agent = participants.agent
    instructions = sandbox.instructions if isinstance(sandbox, InstructedSandbox) else ""
    task = add_instructions(task, instructions)
    async with _wrap_sandbox(participants, sandbox, task, seed, state) as wrapped:
        task, user = await participants.start_user(task, seed, UserTools(wrapped, state))
        episode = Episode(task, number, seed, wrapped, user, state, instructions)
        async with state.agent_processes:
            await agent.play(task, episode, state)
            agent_finished = time.monotonic()
            await wait_for_late_writes(sandbox)
            waited = time.monotonic() - agent_finished
        transcript = await finish_episode(episode)

    # A note that the user was unsure can turn a failure into an error (see `outcome`). Two kinds of agent get no such
    # note: a script, which no answer can mislead, and a model in training, which would learn to confuse the user.
    if agent.scripted or agent.is_in_training:
        doubts = []
    else:
        doubts = [Note("user_doubt", doubt) for doubt in state.user_doubts]
    return replace(transcript, events=[*transcript.events, *doubts]), waited


def _wrap_sandbox(
    participants: Participants, sandbox: Sandbox, task: Task, seed: int, state: AttemptState
) -> AbstractAsyncContextManager[Sandbox]:
    """Add the run's faults and safeguards. The agent calls the wrapper, and grading reads the underlying sandbox."""
    if participants.interventions is None:
        return nullcontext(sandbox)
    return participants.interventions.wrap(sandbox, task, seed, state, scripted=participants.agent.scripted)


async def _grade(
    runtime: AttemptRuntime,
    task: Task,
    sandbox: Sandbox,
    transcript: Transcript,
    judge: CachingJudge | None,
    started: float,
) -> Verdict:
    """Return the suite's verdict. Raise `InfrastructureError` if a shortage on this machine may explain a failure."""
    verdict = await runtime.grade(task, sandbox, transcript, judge)
    if not verdict.passed or transcript.ending in FORCED_ENDINGS:
        require_no_shortage_since(started)
    return verdict


async def _read_partial_transcript(sandbox: Sandbox, state: AttemptState) -> Transcript:
    """Return what an interrupted attempt did. If its database is gone, use the changes recorded with each call."""
    try:
        await wait_for_late_writes(sandbox)
        changes = await sandbox.changes()
    except InfrastructureError:
        changes = sum_changes(list_calls(state.events))
    return Transcript(state.events, changes, "system_error")


@contextmanager
def _shortages_as_sandbox_errors(started: float) -> Iterator[None]:
    """Turn any exception that a full disk or a lack of file descriptors caused into an error of the sandbox."""
    try:
        yield
    except InfrastructureError:
        raise
    except Exception as error:
        if shortage := recognize_shortage(str(error)):
            raise InfrastructureError("sandbox", shortage) from error
        require_no_shortage_since(started)
        raise
