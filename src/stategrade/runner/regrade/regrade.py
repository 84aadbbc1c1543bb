"""Applies today's checks to stored attempts. No agent and no user is called, and the judge only for a new question."""

import asyncio
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import time_machine

from stategrade.agents.inputs.suite_watch import watching_suite
from stategrade.core.attempt import Attempt, Span, Status, SystemFailure, Transcript, Verdict
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import calls_in, messages_in
from stategrade.core.phrases import counted, some
from stategrade.core.protocols import Judge, Suite, SuiteRuntime, settle
from stategrade.core.task import Task
from stategrade.episode.playback import are_same, with_changes
from stategrade.episode.state import AttemptState
from stategrade.results.store.reader import RunReader, reading
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.schema import decode_attempt, encode_attempt
from stategrade.results.store.writer import writing
from stategrade.runner.attempt import attempt_seed
from stategrade.runner.judge_cache import RememberingJudge, was_judged_without_calls
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import graded
from stategrade.runner.participants import SCRIPTED_USER, Participants, casting
from stategrade.runner.regrade.replay import call_with_another_result, replay, with_todays_times
from stategrade.runner.regrade.unmasking import Unmasking
from stategrade.runner.start import can_be_graded, changed_conditions, changed_data, detail_no_longer_known, start_of
from stategrade.sandbox.clock.server_clock import zone_variable

logger = logging.getLogger(__name__)

# These decide a verdict and nothing of what the agent met, so a regraded run can be resumed with today's.
_GRADING_PARTS = ("checks", "settings")
_READ_BY_THE_AGENT = ("policy", "knowledge", "agent prompt")
_NO_HARM = SystemFailure("sandbox", "a system error interrupted it, and by today's suite it had done no harm")


@dataclass
class Regraded:
    """New verdicts that are not saved yet."""

    path: Path
    read: object  # the state of the file that they were made from
    info: RunInfo
    tasks: list[TaskInfo]
    attempts: int = 0
    judged_without_calls: int = 0
    changed: Counter[tuple[str, Status, Status]] = field(default_factory=Counter)  # by task, old and new status
    # Each without its transcript, then encoded whole, and whether its verdict is another.
    updates: list[tuple[Attempt, tuple[str, bytes], bool]] = field(default_factory=list)

    def save(self) -> None:
        """Save all or nothing, so that a file never holds verdicts by two sets of rules."""
        with writing(self.path) as writer, writer.transaction():
            if _state_of(writer) != self.read:
                raise BadInput(f"{self.path} was written to meanwhile, so nothing was changed; regrade it again")
            for attempt, encoded, is_another in self.updates:
                writer.save(attempt, encoded, keep_replaced=is_another)
            writer.describe(self.info, self.tasks, {})


def clock_of(info: RunInfo) -> str | None:
    """Return the `--now` under which to load a run's suite. With `real`, that was the moment when the run began."""
    clock = info.conditions.get("clock", "real")
    return clock if info.now == "real" and "real" not in clock else info.now


async def regrade(path: Path, suite: Suite, options: RunOptions) -> Regraded:
    """Grade a run's attempts again. The file is only read."""
    with reading(path) as run:
        info, today, attempted = run.info(), {task.id: task for task in suite.tasks}, {t for t, _ in run.statuses()}
        stored = [task for task in run.tasks() if task.planned]
        if gone := [task.id for task in stored if task.id not in today]:
            raise BadInput(f"{path} cannot be regraded, because {suite.name} no longer has {some(gone)}")
        _refuse(path, changed_data(info, suite.digests, [task for task in stored if task.id in attempted], today))
        tasks = [_described_task(task, today[task.id]) for task in stored]
        running = suite.runtime.running([today[task.id] for task in stored], scripted=True)
        with _in_zone(info.utc_offset), watching_suite(suite.capabilities.files) as watch:
            async with casting(suite, "idle", options) as participants, running as conditions:
                _refuse(path, changed_conditions(info, conditions))
                outcome = Regraded(path, _state_of(run), _described(info, suite.digests, participants, options), tasks)
                unmasking = Unmasking(suite, stored, info, outcome.info)
                met = {part: inputs for part, inputs in (info.suite_inputs or {}).items() if part != "checks"}
                edited = [part for part, found in watch.differences(met).items() if found.changes] if watch else []
                for task in stored:
                    grader = _Grader(suite, participants, options, info, task, today[task.id], edited)
                    for attempt in filter(can_be_graded, run.attempts(task.id, as_stored=True)):
                        await asyncio.sleep(0)  # Grading in memory never waits, and Ctrl-C only arrives at a wait.
                        await grader.add(attempt, outcome, unmasking)
                if watch is not None:
                    watch.note_end()
                    of_checks = {part: inputs for part, inputs in watch.inputs.items() if part == "checks"}
                    outcome.info = replace(outcome.info, suite_inputs=met | of_checks)
    if outcome.judged_without_calls:
        logger.warning(
            "an earlier release's judge, which saw no tool calls, answered the rubrics of %s; "
            "add --judge MODEL to ask again",
            counted(outcome.judged_without_calls, "attempt"),
        )
    return outcome


class _Grader:
    """Grades the attempts at one task."""

    def __init__(
        self,
        suite: Suite,
        participants: Participants,
        options: RunOptions,
        info: RunInfo,
        stored: TaskInfo,
        task: Task,
        edited: list[str],
    ) -> None:
        self._suite, self._runtime, self._participants, self._info, self._task = (
            suite,
            suite.runtime,
            participants,
            info,
            task,
        )
        self._state_only, self._is_edited = options.state_only, stored.digest != task.digest
        self._start_is_unknown = self._is_edited and not stored.start  # in a file of an earlier release
        self._stale = [
            part
            for part, value in suite.digests.items()
            if part not in _GRADING_PARTS and info.identity.get(f"suite's {part}", value) != value
        ] + edited

    async def add(self, attempt: Attempt, outcome: Regraded, unmasking: Unmasking) -> None:
        try:
            encoded = encode_attempt(await unmasking.regraded(attempt, self._task, self._again))
        except InfrastructureError as fault:
            if attempt.status == "error":
                return
            place = f"{outcome.path}: {attempt.task}, attempt {attempt.number}"
            raise BadInput(f"{place} cannot be regraded, so nothing was changed: {fault}") from None
        again = decode_attempt(encoded[0], None)  # as it would be read, like the one that it is compared with
        outcome.attempts += 1
        outcome.judged_without_calls += was_judged_without_calls(again)
        if again.status != attempt.status:
            outcome.changed[attempt.task, attempt.status, again.status] += 1
        is_another = not self._agree(attempt, again)
        if is_another or (again.answers, again.usage) != (attempt.answers, attempt.usage):
            outcome.updates.append((again, encoded, is_another))

    async def _again(self, attempt: Attempt) -> Attempt:
        if self._task.fill is None:
            _require_same_request(attempt, self._task)
        if self._start_is_unknown:
            await self._require_same_results(attempt, "its task has changed")
            is_scripted = self._info.user == SCRIPTED_USER and "persona" not in self._info.conditions
            if is_scripted and (detail := detail_no_longer_known(attempt, self._task)):
                raise InfrastructureError("task", f"its user said {detail}, which the task no longer has; run again")
        state = AttemptState()
        model_judge = self._participants.judge(state, attempt_seed(self._info.seed or 0, attempt.task, attempt.number))
        same_judge = model_judge is None or _is_same_judge(self._participants, self._info)
        judge = RememberingJudge(model_judge, attempt.answers if same_judge else ())
        began = datetime.fromisoformat(self._info.started).timestamp() if self._info.started else 0
        span = attempt.span or Span(began, time.time())
        transcript = Transcript(attempt.events, attempt.changes, attempt.ending or "agent_done", span)
        is_today = not span.start or time.localtime(span.start)[:3] == time.localtime()[:3]
        with nullcontext() if is_today else time_machine.travel(span.start):  # for checks that read the real clock
            task, verdict = await self._grade(attempt, transcript, judge)
        if verdict is None:
            ungraded = replace(attempt, findings=[], checks=[], blame=None, blamed_tool=None, signature=None)
            again = replace(ungraded, status="error", error=_NO_HARM, ending=None, span=None)
        else:
            if not self._agree(attempt, graded(attempt, task, transcript, verdict)) or (
                self._is_edited and not is_today
            ):
                verdict = await self._on_the_same_day(attempt, transcript, verdict, judge)
            judged = replace(attempt, answers=judge.answers, usage=attempt.usage + state.usage)
            again = graded(judged, task, transcript, verdict)
        if self._stale and again.status != attempt.status:
            if read := [part for part in self._stale if part in _READ_BY_THE_AGENT]:
                raise InfrastructureError("task", f"the agent met another {read[0]}; restore that, or run again")
            await self._require_same_results(attempt, f"the suite's {self._stale[0]} changed")
        if verdict and verdict.has_records and not verdict.passed and not self._agree(attempt, again):
            with suppress(InfrastructureError):  # the verdict stands without its explanation
                events = await with_changes(self._runtime, task, attempt.events, attempt.changes)
                again = graded(again, task, replace(transcript, events=events), verdict)
        return again

    async def _grade(self, attempt: Attempt, transcript: Transcript, judge: Judge) -> tuple[Task, Verdict | None]:
        """Return no verdict for an attempt that an error interrupted, if by today's rules it had done no harm."""
        task, asked = self._task, None if self._state_only else judge
        is_whole = transcript.ending != "system_error"
        if is_whole and self._suite.capabilities.checks_see_tools:
            return task, await _grade_with_tool_state(self._runtime, task, transcript, asked)
        async with self._runtime.restored(task, transcript) as sandbox:
            _require_same_request(attempt, task := task.met_in(sandbox))
            if not is_whole:
                return task, await self._runtime.harm(task, sandbox, transcript)
            try:
                return task, await self._runtime.grade(task, sandbox, transcript, asked)
            except InfrastructureError as fault:
                if fault.party == "judge" or not (harm := await self._runtime.harm(task, sandbox, transcript)):
                    raise
                return task, harm

    async def _on_the_same_day(
        self, attempt: Attempt, transcript: Transcript, verdict: Verdict, judge: Judge
    ) -> Verdict:
        """Return the verdict with the dates that the calls write today, which is when the solution was played."""
        if not calls_in(attempt.events) or not verdict.has_records:
            return verdict
        today = await replay(self._runtime, self._task, attempt)
        changes, moved = with_todays_times(attempt.changes, today.changes)
        if not moved:
            return verdict
        shifted = (await self._grade(attempt, replace(transcript, changes=changes, span=today.span), judge))[1]
        if shifted is None:
            return verdict
        differing = _places(verdict) ^ _places(shifted)
        is_of_the_day = any(table == t and field in (c, None) for table, field in differing for t, c in moved)
        return replace(shifted, span=verdict.span) if is_of_the_day else verdict

    async def _require_same_results(self, attempt: Attempt, cause: str) -> None:
        replays = [await replay(self._runtime, self._task, attempt)]
        if call_with_another_result(attempt, replays):  # A second replay shows what is random.
            replays.append(await replay(self._runtime, self._task, attempt))
        if call := call_with_another_result(attempt, replays):
            raise InfrastructureError(
                "task", f"{cause}, and {call.tool} now gives another result than the agent got; run again"
            )

    def _agree(self, old: Attempt, new: Attempt) -> bool:
        """Return whether two verdicts are the same. Expected times differ between plays of a solution."""

        def verdict(attempt: Attempt) -> object:
            findings = [
                (f.kind, f.table, f.field, _plain(f.expected) if self._is_edited else None) for f in attempt.findings
            ]
            checks = [(check.kind, check.name, check.passed) for check in attempt.checks]
            return attempt.status, attempt.error and attempt.error.party, findings, checks, attempt.reward

        return verdict(old) == verdict(new)


def _is_same_judge(participants: Participants, info: RunInfo) -> bool:
    """Compare the model, its prompt and its settings. Its address may change."""
    then, now = (
        roles.get("judge", {}) | {"base_url": None} for roles in (info.settings, participants.recorded_settings())
    )
    return participants.name_of("judge") == info.judge and then == now


async def _grade_with_tool_state(
    runtime: SuiteRuntime, task: Task, transcript: Transcript, judge: Judge | None
) -> Verdict:
    """Make the calls again, because a run file does not hold what the tools kept in memory."""
    async with runtime.sandbox(task) as sandbox:
        known = {tool.name for tool in (*sandbox.tools, *sandbox.user_tools)}
        for sent in (sent for call in calls_in(transcript.events) for sent in call.as_run if sent.tool in known):
            await sandbox.call(sent.tool, sent.arguments)
        await settle(sandbox)
        if are_same(await sandbox.changes(), transcript.changes):
            return await runtime.grade(task, sandbox, transcript, judge)
        replayed = await runtime.grade(task, sandbox, transcript, None)
    # One sandbox has the tools' state and the other has the records. A verdict that both give depends on neither.
    async with runtime.restored(task, transcript) as sandbox:
        if (await runtime.grade(task, sandbox, transcript, None)).passed != replayed.passed:
            raise InfrastructureError(
                "task", "its checks may read the tools' state, and its calls now lead to other records"
            )
        return await runtime.grade(task, sandbox, transcript, judge)


def _plain(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _places(verdict: Verdict) -> set[tuple[str, str | None]]:
    return {(finding.table, finding.field) for finding in verdict.findings}


def _require_same_request(attempt: Attempt, task: Task) -> None:
    if [message.text for message in messages_in(attempt.events)[:1]] != [task.request]:
        raise InfrastructureError("task", "its request has changed since, so the agent answered another; run it again")


def _refuse(path: Path, causes: Iterable[str]) -> None:
    if listed := "".join(f"\n  - {cause}" for cause in causes):
        remedy = "Restore that, or run again with another --out"
        raise BadInput(f"{path} cannot be regraded, because its attempts met another start. {remedy}.{listed}")


def _state_of(run: RunReader) -> object:
    return run.info(), run.tasks(), run.statuses()


@contextmanager
def _in_zone(utc_offset: int | None) -> Iterator[None]:
    """Use the run's time zone, in which its tools wrote local dates and times."""
    if utc_offset in (None, time.localtime().tm_gmtoff) or not hasattr(time, "tzset"):
        yield
        return
    before = os.environ.get("TZ")
    os.environ["TZ"] = zone_variable(datetime.now(timezone(timedelta(seconds=utc_offset or 0))))
    time.tzset()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        time.tzset()


def _described_task(old: TaskInfo, new: Task) -> TaskInfo:
    return replace(
        old, domain=new.domain, tags=new.tags, needs_judge=new.needs_judge, digest=new.digest, start=start_of(new)
    )


def _described(info: RunInfo, digests: Mapping[str, str], participants: Participants, options: RunOptions) -> RunInfo:
    identity = info.identity | {f"suite's {part}": digests[part] for part in _GRADING_PARTS if part in digests}
    identity["--state-only"] = "on" if options.state_only else "off"
    info = replace(info, state_only=options.state_only, regraded=datetime.now(UTC).isoformat(timespec="seconds"))
    if "judge" in participants.models or options.state_only:
        identity = {name: value for name, value in identity.items() if not name.startswith("judge")}
        identity |= {name: value for name, value in participants.identity().items() if name.startswith("judge")}
    if "judge" not in participants.models:
        return replace(info, identity=identity)
    settings = info.settings | {"judge": participants.recorded_settings()["judge"]}
    return replace(info, identity=identity, judge=participants.name_of("judge"), settings=settings)
