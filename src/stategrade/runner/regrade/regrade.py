"""Grade stored attempts again with the current suite.

No agent and no user is called. The judge is asked only the questions that it has not answered yet.
"""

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
from operator import attrgetter
from pathlib import Path

import time_machine

from stategrade.agents.inputs.suite_tracker import track_suite_inputs
from stategrade.core.attempt import Attempt, Status, SystemFailure, TimeSpan, Transcript, Verdict
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import list_calls, list_messages
from stategrade.core.formatting import format_count, format_names
from stategrade.core.protocols import Judge, Suite, SuiteRuntime, wait_for_late_writes
from stategrade.core.task import Task
from stategrade.episode.playback import are_same_changes, repeat_call, trace_changes
from stategrade.episode.state import AttemptState
from stategrade.results.store.reader import RunReader, open_reader
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.schema import decode_attempt, encode_attempt
from stategrade.results.store.writer import open_writer
from stategrade.runner.attempt import attempt_seed
from stategrade.runner.judge_cache import CachingJudge, was_judged_without_calls
from stategrade.runner.options import RunOptions
from stategrade.runner.outcome import apply_verdict, can_be_graded, withdraw_verdict
from stategrade.runner.participants import SCRIPTED_USER, Participants, open_participants
from stategrade.runner.plan import digest_start
from stategrade.runner.regrade.replay import find_differing_call, replay, use_replayed_times
from stategrade.runner.regrade.start import find_changed_conditions, find_changed_data, find_unknown_detail
from stategrade.runner.regrade.unmasking import Unmasker
from stategrade.runner.solution_cache import cache_solutions
from stategrade.sandbox.clock.server_clock import format_tz_variable

logger = logging.getLogger(__name__)

# These parts of a suite affect only grading, so a regraded run can be resumed with their current versions.
_GRADING_PARTS = ("checks", "file or data", "settings")
_READ_BY_THE_AGENT = ("policy", "knowledge", "agent prompt")
# These are saved when they change, although they are no part of the verdict.
_get_explanation = attrgetter("answers", "usage", "details", "mistakes", "blame", "blamed_tool", "signature")
_NO_HARM = SystemFailure("sandbox", "a system error interrupted it, and by today's suite it had done no harm")


@dataclass
class RegradeResult:
    """This holds new verdicts until `save` writes them to the run file."""

    path: Path
    snapshot: object  # of the file when it was read
    info: RunInfo
    tasks: list[TaskInfo]
    attempts: int = 0
    judged_without_calls: int = 0
    changed: Counter[tuple[str, Status, Status]] = field(default_factory=Counter)  # by task, old and new status
    # For each attempt to save: the attempt without its transcript, its encoded form, and whether its verdict changed.
    updates: list[tuple[Attempt, tuple[str, bytes], bool]] = field(default_factory=list)

    def save(self) -> None:
        """Save all verdicts or none, so that a file never mixes verdicts from two sets of rules."""
        with open_writer(self.path) as writer, writer.transaction():
            if _snapshot(writer) != self.snapshot:
                raise BadInput(f"{self.path} was written to during regrading, so nothing was changed; regrade it again")
            for attempt, encoded, verdict_changed in self.updates:
                writer.save(attempt, encoded, keep_replaced=verdict_changed)
            writer.save_description(self.info, self.tasks, {})


def find_run_clock(info: RunInfo) -> str | None:
    """Return the `--now` with which to load a run's suite. For `--now real`, that is the time when the run began."""
    clock = info.conditions.get("clock", "real")
    return clock if info.now == "real" and "real" not in clock else info.now


async def regrade(path: Path, suite: Suite, options: RunOptions) -> RegradeResult:
    """Grade a run's attempts again without changing the file. Raise `BadInput` if they cannot be regraded fairly."""
    with open_reader(path) as run:
        info = run.info()
        current = {task.id: task for task in suite.tasks}
        attempted = {task_id for task_id, _ in run.statuses()}
        stored = [task for task in run.tasks() if task.planned]
        if gone := [task.id for task in stored if task.id not in current]:
            raise BadInput(f"{path} cannot be regraded, because {suite.name} no longer has {format_names(gone)}")
        started = [task for task in stored if task.id in attempted]
        _require_same_start(path, find_changed_data(info, suite.digests, started, current))
        tasks = [_update_task_info(task, current[task.id]) for task in stored]
        running = suite.runtime.open_for_run([current[task.id] for task in stored], scripted=True)
        with (
            _use_time_zone(info.utc_offset),
            track_suite_inputs(suite.capabilities.files) as watch,
            cache_solutions(suite, watch),
        ):
            async with open_participants(suite, "idle", options) as participants, running as conditions:
                _require_same_start(path, find_changed_conditions(info, conditions))
                new_info = _update_run_info(info, suite.digests, participants, options)
                result = RegradeResult(path, _snapshot(run), new_info, tasks)
                unmasker = Unmasker(suite, stored, info, result.info)
                tool_inputs = {part: inputs for part, inputs in (info.suite_inputs or {}).items() if part != "checks"}
                differences = watch.compare_with(tool_inputs) if watch else {}
                edited = [part for part, found in differences.items() if found.changes]
                for task in stored:
                    grader = _TaskRegrader(suite, participants, options, info, task, current[task.id], edited)
                    for attempt in filter(can_be_graded, run.attempts(task.id, as_stored=True)):
                        await asyncio.sleep(0)  # Grading in memory never waits, and Ctrl-C only arrives at a wait.
                        await grader.add(attempt, result, unmasker)
                if watch is not None:
                    watch.note_end()
                    check_inputs = {part: inputs for part, inputs in watch.inputs.items() if part == "checks"}
                    result.info = replace(result.info, suite_inputs=tool_inputs | check_inputs)
    if result.judged_without_calls:
        logger.warning(
            "an earlier release's judge, which saw no tool calls, answered the rubrics of %s; "
            "add --judge MODEL to ask again",
            format_count(result.judged_without_calls, "attempt"),
        )
    return result


class _TaskRegrader:
    """This regrades the attempts at one task."""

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
        self._suite = suite
        self._runtime = suite.runtime
        self._participants = participants
        self._info = info
        self._task = task
        self._state_only = options.state_only
        self._is_edited = stored.digest != task.digest
        self._start_is_unknown = self._is_edited and not stored.start  # Earlier releases did not store it.
        # The parts of the suite that the agent used, and that have changed since.
        self._changed_parts = [
            part
            for part, value in suite.digests.items()
            if part not in _GRADING_PARTS and info.identity.get(f"suite's {part}", value) != value
        ] + edited

    async def add(self, attempt: Attempt, result: RegradeResult, unmasker: Unmasker) -> None:
        """Regrade one attempt, and add it to `result`."""
        try:
            encoded = encode_attempt(await unmasker.regrade(attempt, self._task, self._regrade))
        except InfrastructureError as error:
            if attempt.status == "error":
                return
            place = f"{result.path}: {attempt.task}, attempt {attempt.number}"
            raise BadInput(f"{place} cannot be regraded, so nothing was changed: {error}") from None
        regraded = decode_attempt(encoded[0], None)  # Decode it, so that both attempts are in their stored form.
        result.attempts += 1
        result.judged_without_calls += was_judged_without_calls(regraded)
        if regraded.status != attempt.status:
            result.changed[attempt.task, attempt.status, regraded.status] += 1
        verdict_changed = not self._have_same_verdict(attempt, regraded)
        if verdict_changed or _get_explanation(regraded) != _get_explanation(attempt):
            result.updates.append((regraded, encoded, verdict_changed))

    async def _regrade(self, attempt: Attempt) -> Attempt:
        """Return the attempt with its new verdict. Raise `InfrastructureError` if that verdict would be unfair."""
        if self._task.has_fixed_request:
            _require_same_request(attempt, self._task)
        if self._start_is_unknown:
            await self._require_same_results(attempt, "its task has changed")
            is_scripted = self._info.user == SCRIPTED_USER and "persona" not in self._info.conditions
            if is_scripted and (detail := find_unknown_detail(attempt, self._task)):
                raise InfrastructureError("task", f"its user said {detail}, which the task no longer has; run again")

        state = AttemptState()
        seed = attempt_seed(self._info.seed or 0, attempt.task, attempt.number)
        model_judge = self._participants.make_judge(state, seed)
        same_judge = model_judge is None or _is_same_judge(self._participants, self._info)
        judge = CachingJudge(model_judge, attempt.answers if same_judge else ())
        began = datetime.fromisoformat(self._info.started).timestamp() if self._info.started else 0
        span = attempt.span or TimeSpan(began, time.time())
        transcript = Transcript(attempt.events, attempt.changes, attempt.ending or "agent_done", span, attempt.checks)
        is_today = not span.start or time.localtime(span.start)[:3] == time.localtime()[:3]
        with nullcontext() if is_today else time_machine.travel(span.start):  # for checks that read the real clock
            task, verdict = await self._grade(attempt, transcript, judge)
        if verdict is None:
            regraded = replace(withdraw_verdict(attempt, _NO_HARM), ending=None, span=None)
        else:
            is_same = self._have_same_verdict(attempt, apply_verdict(attempt, task, transcript, verdict))
            if not is_same or (self._is_edited and not is_today):
                verdict = await self._grade_with_todays_dates(attempt, transcript, verdict, judge)
            judged = replace(attempt, answers=judge.answers, usage=attempt.usage + state.usage)
            regraded = apply_verdict(judged, task, transcript, verdict)

        # A verdict may change only if the agent saw the same texts and tool results as it would see now.
        if self._changed_parts and regraded.status != attempt.status:
            if read := [part for part in self._changed_parts if part in _READ_BY_THE_AGENT]:
                raise InfrastructureError("task", f"the {read[0]} changed after the run; restore it, or run again")
            await self._require_same_results(attempt, f"the suite's {self._changed_parts[0]} changed")
        needs_explaining = attempt.mistakes is None or not self._have_same_verdict(attempt, regraded)
        if verdict and verdict.has_records and not verdict.passed and needs_explaining:
            with suppress(InfrastructureError):  # The verdict is valid without its explanation.
                events = await trace_changes(self._runtime, task, attempt.events, attempt.changes)
                regraded = apply_verdict(regraded, task, replace(transcript, events=events), verdict)
        return regraded

    async def _grade(self, attempt: Attempt, transcript: Transcript, judge: Judge) -> tuple[Task, Verdict | None]:
        """Return the task with its placeholders resolved, and the verdict.

        The verdict is None for an interrupted attempt that did no harm by the current rules.
        """
        task = self._task
        active_judge = None if self._state_only else judge
        is_complete = transcript.ending != "system_error"
        if is_complete and self._suite.capabilities.checks_see_tools:
            return task, await _grade_with_tool_state(self._runtime, task, transcript, active_judge)
        async with self._runtime.restore_sandbox(task, transcript) as sandbox:
            task = task.resolve_placeholders(sandbox)
            _require_same_request(attempt, task)
            if not is_complete:
                return task, await self._runtime.grade_harm(task, sandbox, transcript)
            try:
                return task, await self._runtime.grade(task, sandbox, transcript, active_judge)
            except InfrastructureError as error:
                if error.party == "judge" or not (harm := await self._runtime.grade_harm(task, sandbox, transcript)):
                    raise
                return task, harm

    async def _grade_with_todays_dates(
        self, attempt: Attempt, transcript: Transcript, verdict: Verdict, judge: Judge
    ) -> Verdict:
        """Return the verdict that the attempt would get if its calls were made today.

        The task's solution was played today, so a tool that reads the real clock made the task require today's dates.
        """
        if not list_calls(attempt.events) or not verdict.has_records:
            return verdict
        replayed = await replay(self._runtime, self._task, attempt)
        changes, moved = use_replayed_times(attempt.changes, replayed.changes)
        if not moved:
            return verdict
        _, shifted = await self._grade(attempt, replace(transcript, changes=changes, span=replayed.span), judge)
        if shifted is None:
            return verdict
        differing = _find_wrong_fields(verdict) ^ _find_wrong_fields(shifted)
        depends_on_date = any(table == t and field in (c, None) for table, field in differing for t, c in moved)
        return replace(shifted, span=verdict.span) if depends_on_date else verdict

    async def _require_same_results(self, attempt: Attempt, cause: str) -> None:
        """Raise `InfrastructureError` if a tool now gives another result than the agent saw."""
        replays = [await replay(self._runtime, self._task, attempt)]
        if find_differing_call(attempt, replays):  # A second replay shows what is random.
            replays.append(await replay(self._runtime, self._task, attempt))
        if call := find_differing_call(attempt, replays):
            raise InfrastructureError(
                "task", f"{cause}, and {call.tool} now gives another result than the agent got; run again"
            )

    def _have_same_verdict(self, old: Attempt, new: Attempt) -> bool:
        """Return whether two verdicts are the same.

        Expected values count only if the task was edited, since expected times differ between plays of a solution.
        """

        def verdict(attempt: Attempt) -> object:
            findings = [
                (f.kind, f.table, f.field, _as_json(f.expected) if self._is_edited else None) for f in attempt.findings
            ]
            checks = [(check.kind, check.name, check.passed, check.severity) for check in attempt.checks]
            party = attempt.error and attempt.error.party
            return attempt.status, party, findings, checks, attempt.reward, attempt.is_critical

        return verdict(old) == verdict(new)


def _is_same_judge(participants: Participants, info: RunInfo) -> bool:
    """Return whether the judge has the stored model, prompt and settings. Its URL may differ."""
    then, now = (
        roles.get("judge", {}) | {"base_url": None} for roles in (info.settings, participants.recorded_settings())
    )
    return participants.name_of("judge") == info.judge and then == now


async def _grade_with_tool_state(
    runtime: SuiteRuntime, task: Task, transcript: Transcript, judge: Judge | None
) -> Verdict:
    """Replay the calls and then grade, because a run file does not hold what the tools kept in memory."""
    async with runtime.sandbox(task) as sandbox:
        for call in list_calls(transcript.events):
            for sent in call.executed_calls:
                await repeat_call(sandbox, sent, call.forms)
        await wait_for_late_writes(sandbox)
        if are_same_changes(await sandbox.changes(), transcript.changes):
            return await runtime.grade(task, sandbox, transcript, judge)
        replayed = await runtime.grade(task, sandbox, transcript, None)
    # One sandbox has the tools' state and the other has the records. If both give the same verdict, trust it.
    async with runtime.restore_sandbox(task, transcript) as sandbox:
        if (await runtime.grade(task, sandbox, transcript, None)).passed != replayed.passed:
            raise InfrastructureError(
                "task", "its checks may read the tools' state, and its calls now lead to other records"
            )
        return await runtime.grade(task, sandbox, transcript, judge)


def _as_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def _find_wrong_fields(verdict: Verdict) -> set[tuple[str, str | None]]:
    return {(finding.table, finding.field) for finding in verdict.findings}


def _require_same_request(attempt: Attempt, task: Task) -> None:
    if not task.user.opens and [message.text for message in list_messages(attempt.events)[:1]] != [task.request]:
        raise InfrastructureError("task", "its request has changed since, so the agent answered another; run it again")


def _require_same_start(path: Path, causes: Iterable[str]) -> None:
    if listed := "".join(f"\n  - {cause}" for cause in causes):
        remedy = "Undo these changes, or run again with another --out"
        raise BadInput(f"{path} cannot be regraded, because its attempts started from another state. {remedy}.{listed}")


def _snapshot(run: RunReader) -> object:
    """Return a value that changes when another process adds to the run file."""
    return run.info(), run.tasks(), run.statuses()


@contextmanager
def _use_time_zone(utc_offset: int | None) -> Iterator[None]:
    """Switch to the run's time zone, in which its tools wrote local dates and times."""
    if utc_offset in (None, time.localtime().tm_gmtoff) or not hasattr(time, "tzset"):
        yield
        return
    before = os.environ.get("TZ")
    os.environ["TZ"] = format_tz_variable(datetime.now(timezone(timedelta(seconds=utc_offset or 0))))
    time.tzset()
    try:
        yield
    finally:
        if before is None:
            del os.environ["TZ"]
        else:
            os.environ["TZ"] = before
        time.tzset()


def _update_task_info(old: TaskInfo, new: Task) -> TaskInfo:
    return replace(
        old, domain=new.domain, tags=new.tags, needs_judge=new.needs_judge, digest=new.digest, start=digest_start(new)
    )


def _update_run_info(
    info: RunInfo, digests: Mapping[str, str], participants: Participants, options: RunOptions
) -> RunInfo:
    """Return the run's description with the checks and the judge that regrading uses."""
    identity = info.identity | {f"suite's {part}": digests[part] for part in _GRADING_PARTS if part in digests}
    identity["--state-only"] = "on" if options.state_only else "off"
    info = replace(info, state_only=options.state_only, regraded=datetime.now(UTC).isoformat(timespec="seconds"))
    if "judge" in participants.models or options.state_only:
        identity = {name: value for name, value in identity.items() if not name.startswith("judge")}
        identity |= {name: value for name, value in participants.identity().items() if name.startswith("judge")}
    if "judge" not in participants.models:
        return replace(info, identity=identity)
    settings = info.settings | {"judge": participants.recorded_settings()["judge"]}
    in_force = info.in_force | {"judge": participants.settings_in_force(())["judge"]}
    return replace(info, identity=identity, judge=participants.name_of("judge"), settings=settings, in_force=in_force)
