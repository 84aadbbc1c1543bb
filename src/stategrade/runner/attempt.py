"""One attempt, from a fresh sandbox to its verdict."""

import time
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace

from stategrade.agents.base import AgentAdapter
from stategrade.core.attempt import Attempt, Span, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import CUT_SHORT, Note, calls_in
from stategrade.core.io.text import digest
from stategrade.core.protocols import Sandbox, Suite, SuiteRuntime, settle
from stategrade.core.shortages import require_no_shortage_since, shortage_named_in
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, final_transcript
from stategrade.episode.playback import net_changes, with_changes
from stategrade.episode.state import AttemptState
from stategrade.episode.users.tools import UserTools
from stategrade.runner.judge_cache import RememberingJudge
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import graded, interrupted
from stategrade.runner.participants import Participants, casting


def attempt_seed(run_seed: int, task: str, number: int) -> int:
    """From these three alone, so that neither concurrency nor resuming changes a result."""
    return int(digest([run_seed, task, number]), 16)


async def make_attempt(
    runtime: SuiteRuntime, participants: Participants, task: Task, number: int, run_seed: int, *, explain: bool = True
) -> Attempt:
    """To `explain` a failure, its calls may be made again in another sandbox."""
    state, seed = AttemptState(), attempt_seed(run_seed, task.id, number)
    judge = RememberingJudge(model_judge) if (model_judge := participants.judge(state, seed)) else None
    started, began = time.monotonic(), time.time()
    transcript: Transcript | None = None
    verdict: Verdict | None = None
    fault: InfrastructureError | None = None
    seconds = None
    try:
        with _charging_shortages(started):
            async with runtime.sandbox(task) as sandbox:
                task = task.met_in(sandbox)
                try:
                    with _charging_shortages(started):
                        transcript, waited = await _play(participants, sandbox, task, number, seed, state)
                        seconds = round(time.monotonic() - started - waited, 3)
                        whole = await runtime.grade(task, sandbox, transcript, judge)
                        if not whole.passed or transcript.ending in CUT_SHORT:
                            require_no_shortage_since(started)
                        verdict = whole
                except InfrastructureError as caught:
                    fault, transcript = caught, transcript or await _so_far(sandbox, state)
                    if fault.party != "judge":  # which is asked only about right records
                        verdict = await runtime.harm(task, sandbox, transcript)
    except InfrastructureError as caught:  # a verdict that was given before the sandbox closed stands
        fault = fault or (None if verdict else caught)

    transcript = replace(transcript or Transcript(state.events, [], "system_error"), span=Span(began, time.time()))
    made = Attempt(task.id, number, "error", answers=judge.answers if judge else [], usage=state.usage)
    made = replace(made, interventions=state.interventions, seconds=None if fault else seconds)
    if fault is not None:
        return interrupted(made, task, transcript, fault, verdict)
    assert verdict is not None
    if explain and verdict.has_records and not verdict.passed:
        with suppress(InfrastructureError), _charging_shortages(started):  # the verdict stands without its explanation
            events = await with_changes(runtime, task, transcript.events, transcript.changes)
            transcript = replace(transcript, events=events)
    return graded(made, task, transcript, verdict)


async def _play(
    participants: Participants, sandbox: Sandbox, task: Task, number: int, seed: int, state: AttemptState
) -> tuple[Transcript, float]:
    """Return what the agent did, and the seconds that were spent on waiting for late writes."""
    async with _rigged(participants, sandbox, task, seed, state) as met:
        episode = Episode(task, number, seed, met, participants.user(task, seed, UserTools(met, state)), state)
        async with state.agent_processes:
            await participants.player.play(task, episode, state)
            played = time.monotonic()
            await settle(sandbox)
            waited = time.monotonic() - played
        transcript = await final_transcript(episode)
    # No answer can mislead a script. A model in training would learn to escape its failures by confusing the user.
    is_excused = not (participants.player.scripted or participants.player.is_in_training)
    doubts = [Note("user_doubt", doubt) for doubt in state.user_doubts if is_excused]
    return replace(transcript, events=[*transcript.events, *doubts]), waited


async def _so_far(sandbox: Sandbox, state: AttemptState) -> Transcript:
    """Return what an interrupted attempt did. If its database is gone, the calls still say what they changed."""
    try:
        await settle(sandbox)
        changes = await sandbox.changes()
    except InfrastructureError:
        changes = net_changes(calls_in(state.events))
    return Transcript(state.events, changes, "system_error")


@contextmanager
def _charging_shortages(started: float) -> Iterator[None]:
    """Turn whatever a full disk or a lack of descriptors raises, in any library, into a fault of the sandbox."""
    try:
        yield
    except InfrastructureError:
        raise
    except Exception as error:
        if shortage := shortage_named_in(str(error)):
            raise InfrastructureError("sandbox", shortage) from error
        require_no_shortage_since(started)
        raise


def _rigged(
    participants: Participants, sandbox: Sandbox, task: Task, seed: int, state: AttemptState
) -> AbstractAsyncContextManager[Sandbox]:
    """The sandbox as the agent meets it. The verdict is on the one behind."""
    if participants.interventions is None:
        return nullcontext(sandbox)
    return participants.interventions.around(sandbox, task, seed, state, scripted=participants.player.scripted)


async def play_once(suite: Suite, task: Task, player: AgentAdapter, options: RunOptions) -> Attempt:
    """An attempt outside any run."""
    async with casting(suite, player, options) as participants, suite.runtime.running([task], scripted=True):
        return await make_attempt(suite.runtime, participants, task, 0, options.seed)
