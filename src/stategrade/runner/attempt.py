"""One attempt, from a fresh sandbox to its verdict."""

import time
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace

from stategrade.agents.player import Player
from stategrade.core.attempt import Attempt, Check, Span, SystemFailure, Transcript, Verdict
from stategrade.core.errors import Fault
from stategrade.core.events import calls_in
from stategrade.core.files import digest
from stategrade.core.protocols import Backend, Sandbox, Suite, settle
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, final_transcript
from stategrade.episode.journal import Journal
from stategrade.episode.playback import with_changes
from stategrade.episode.user_tools import UserTools
from stategrade.grading.diagnosis import appearance, blame, signature, warnings_in
from stategrade.runner.answers import RememberingJudge
from stategrade.runner.cast import Cast, casting
from stategrade.runner.options import RunOptions


def attempt_seed(run_seed: int, task: str, number: int) -> int:
    """From these three alone, so that neither concurrency nor resuming changes a result."""
    return int(digest([run_seed, task, number]), 16)


async def make_attempt(
    backend: Backend, cast: Cast, task: Task, number: int, run_seed: int, *, explain: bool = True
) -> Attempt:
    """To `explain` a failure, its calls may be made again in another sandbox."""
    journal, seed, started = Journal(), attempt_seed(run_seed, task.id, number), time.monotonic()
    transcript: Transcript | None = None
    began = time.time()
    judge = RememberingJudge(model_judge) if (model_judge := cast.judge(journal, seed)) else None
    try:
        async with (
            backend.sandbox(task) as sandbox,
            _rigged(cast, sandbox, task := task.met_in(sandbox), seed, journal) as met,
        ):
            episode = Episode(task, number, seed, met, cast.user(task, seed, UserTools(met, journal)), journal)
            async with journal.agent_processes:
                await cast.player.play(task, episode, journal)
                played = time.monotonic()
                await settle(sandbox)
                waited = time.monotonic() - played
            transcript = await final_transcript(episode)
            seconds = round(time.monotonic() - started - waited, 3)
            verdict = await backend.grade(task, sandbox, transcript, judge)
    except Fault as fault:
        error, changes = SystemFailure(fault.party, str(fault)), transcript.changes if transcript else []
        broken = Attempt(task.id, number, "error", error=error, events=journal.events, changes=changes)
        if transcript is not None and fault.party == "task":  # a mended suite can still grade it
            broken = replace(broken, ending=transcript.ending, span=Span(began, time.time()))
        return replace(broken, usage=journal.usage, interventions=journal.interventions)
    if explain and verdict.has_records and not verdict.passed:
        with suppress(Fault):  # the verdict stands without its explanation
            transcript = replace(
                transcript, events=await with_changes(backend, task, transcript.events, transcript.changes)
            )
    made = Attempt(
        task.id, number, "error", answers=judge.answers if judge else [], usage=journal.usage, seconds=seconds
    )
    return graded(replace(made, interventions=journal.interventions), task, transcript, verdict)


def _rigged(
    cast: Cast, sandbox: Sandbox, task: Task, seed: int, journal: Journal
) -> AbstractAsyncContextManager[Sandbox]:
    """The sandbox as the agent meets it. The verdict is on the one behind."""
    if cast.rigging is None:
        return nullcontext(sandbox)
    return cast.rigging.around(sandbox, task, seed, journal, scripted=cast.player.scripted)


async def play_once(suite: Suite, task: Task, player: Player, options: RunOptions) -> Attempt:
    """An attempt outside any run."""
    async with casting(suite, player, options) as cast, suite.backend.running([task], scripted=True):
        return await make_attempt(suite.backend, cast, task, 0, options.seed)


def graded(attempt: Attempt, task: Task, transcript: Transcript, verdict: Verdict) -> Attempt:
    crash = [Check("agent", "ends without crashing", False)] if transcript.ending == "agent_crash" else []
    passed, calls = verdict.passed and not crash, calls_in(transcript.events)
    blamed, seen = None if passed else blame(calls, verdict.findings), appearance(transcript)
    return replace(
        attempt,
        status="passed" if passed else "failed",
        error=None,
        findings=verdict.findings,
        checks=verdict.checks + crash,
        only_generated_ids=verdict.only_generated_ids,
        reward=verdict.reward if passed else None,
        blame=blamed,
        blamed_tool=None if blamed is None else calls[blamed].tool,
        signature=None if passed else signature(transcript, verdict.findings, task.solution or ()),
        appearance=seen if verdict.has_records else replace(seen, wrote=None),
        warnings=warnings_in(transcript),
        ending=transcript.ending,
        events=transcript.events,
        changes=transcript.changes,
        span=verdict.span or attempt.span,
    )
