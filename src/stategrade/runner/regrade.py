"""Today's checks on stored attempts. No agent and no user is called, and the judge only for a new question."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from stategrade.core.attempt import Attempt, Span, Status, Transcript, Verdict
from stategrade.core.errors import BadInput, Fault
from stategrade.core.events import calls_in, messages_in
from stategrade.core.phrases import some
from stategrade.core.protocols import Backend, Judge, Suite, settle
from stategrade.core.task import Task
from stategrade.episode.journal import Journal
from stategrade.episode.playback import are_same, with_changes
from stategrade.runner.answers import RememberingJudge
from stategrade.runner.attempt import attempt_seed
from stategrade.runner.cast import Cast, casting
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import graded
from stategrade.store.records import RunInfo
from stategrade.store.writer import writing

logger = logging.getLogger(__name__)

# These decide a verdict and nothing of what the agent met, so a regraded run can be resumed with today's.
_GRADING_PARTS = ("checks", "settings")


@dataclass
class Regraded:
    attempts: int = 0
    changed: Counter[tuple[str, Status, Status]] = field(default_factory=Counter)  # by task, old and new status


async def regrade(path: Path, suite: Suite, options: RunOptions) -> Regraded:
    """All or nothing: a file never holds verdicts by two sets of rules."""
    with writing(path) as writer:
        info, today = writer.info(), {task.id: task for task in suite.tasks}
        stored = [task for task in writer.tasks() if task.planned]
        if gone := [task.id for task in stored if task.id not in today]:
            raise BadInput(f"{path} cannot be regraded, because {suite.name} no longer has {some(gone)}")
        outcome = Regraded()
        running = suite.backend.running([today[task.id] for task in stored], scripted=True)
        async with casting(suite, "idle", options) as cast, running:
            with writer.transaction():
                for attempt in writer.attempts():
                    if attempt.status == "error" and attempt.span is None:
                        continue  # it broke before its end
                    try:
                        again = await _again(attempt, today[attempt.task], suite, cast, info, options)
                    except Fault as fault:
                        if attempt.status == "error":
                            continue
                        place = f"{path}: {attempt.task}, attempt {attempt.number}"
                        raise BadInput(f"{place} cannot be regraded, so nothing was changed: {fault}") from None
                    writer.save(again)
                    outcome.attempts += 1
                    if again.status != attempt.status:
                        outcome.changed[attempt.task, attempt.status, again.status] += 1
                tasks = [
                    replace(old, domain=new.domain, tags=new.tags, needs_judge=new.needs_judge, digest=new.digest)
                    for old, new in ((task, today[task.id]) for task in stored)
                ]
                writer.describe(_described(info, suite.digests, cast, options), tasks, {})
    return outcome


async def _again(attempt: Attempt, task: Task, suite: Suite, cast: Cast, info: RunInfo, options: RunOptions) -> Attempt:
    backend = suite.backend
    if task.fill is None:
        _require_same_request(attempt, task)
    span = attempt.span or Span(datetime.fromisoformat(info.started).timestamp() if info.started else 0, time.time())
    journal, transcript = Journal(), Transcript(attempt.events, attempt.changes, attempt.ending or "agent_done", span)
    model_judge = cast.judge(journal, attempt_seed(info.seed or 0, task.id, attempt.number))
    same_judge = model_judge is None or cast.name_of("judge") == info.judge
    judge = RememberingJudge(model_judge, attempt.answers if same_judge else ())
    asked = None if options.state_only else judge
    if suite.provisions.checks_see_tools:
        verdict = await _grade_with_tool_state(backend, task, transcript, asked)
    else:
        async with backend.restored(task, transcript) as sandbox:
            _require_same_request(attempt, task := task.met_in(sandbox))
            verdict = await backend.grade(task, sandbox, transcript, asked)
    if verdict.has_records and not verdict.passed:
        transcript = replace(transcript, events=await with_changes(backend, task, attempt.events, attempt.changes))
    judged = replace(attempt, answers=judge.answers, usage=attempt.usage + journal.usage)
    return graded(judged, task, transcript, verdict)


async def _grade_with_tool_state(backend: Backend, task: Task, transcript: Transcript, judge: Judge | None) -> Verdict:
    """Make the calls again, because a run file does not hold what the tools kept in memory."""
    async with backend.sandbox(task) as sandbox:
        known = {tool.name for tool in (*sandbox.tools, *sandbox.user_tools)}
        for sent in (sent for call in calls_in(transcript.events) for sent in call.as_run if sent.tool in known):
            await sandbox.call(sent.tool, sent.arguments)
        await settle(sandbox)
        if are_same(await sandbox.changes(), transcript.changes):
            return await backend.grade(task, sandbox, transcript, judge)
        replayed = await backend.grade(task, sandbox, transcript, None)
    # One sandbox has the tools' state and the other has the records. A verdict that both give depends on neither.
    async with backend.restored(task, transcript) as sandbox:
        if (await backend.grade(task, sandbox, transcript, None)).passed != replayed.passed:
            raise Fault("task", "its checks may read the tools' state, and its calls now lead to other records")
        return await backend.grade(task, sandbox, transcript, judge)


def _require_same_request(attempt: Attempt, task: Task) -> None:
    if [message.text for message in messages_in(attempt.events)[:1]] != [task.request]:
        raise Fault("task", "its request has changed since, so the agent answered another; run it again")


def _described(info: RunInfo, digests: Mapping[str, str], cast: Cast, options: RunOptions) -> RunInfo:
    identity = info.identity | {f"suite's {part}": digests[part] for part in _GRADING_PARTS if part in digests}
    if stale := [part for part, value in digests.items() if identity.get(f"suite's {part}", value) != value]:
        logger.warning("the agent met the suite's %s as it was then, not as it is now", " and ".join(stale))
    identity["--state-only"] = "on" if options.state_only else "off"
    info = replace(info, state_only=options.state_only, regraded=datetime.now(UTC).isoformat(timespec="seconds"))
    if "judge" in cast.models or options.state_only:
        identity = {name: value for name, value in identity.items() if not name.startswith("judge")}
        identity |= {name: value for name, value in cast.identity().items() if name.startswith("judge")}
    if "judge" not in cast.models:
        return replace(info, identity=identity)
    settings = info.settings | {"judge": cast.recorded_settings()["judge"]}
    return replace(info, identity=identity, judge=cast.name_of("judge"), settings=settings)
