"""Keep an attempt's verdict from resting on a write that a reused process still had to make for an earlier attempt."""

from dataclasses import replace

from stategrade.core.attempt import Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import list_calls
from stategrade.core.protocols import AttemptRuntime, Sandbox, wait_for_late_writes
from stategrade.core.task import Task
from stategrade.episode.playback import repeat_call
from stategrade.sandbox.attempt import AttemptSandbox
from stategrade.suites.backends import allow_reuse

_REMEDY = "Raise `settle_time` until it covers the process's slowest work, or remove `reuse: true`"


async def rule_out_stray_writes(
    runtime: AttemptRuntime, task: Task, sandbox: Sandbox, transcript: Transcript, verdict: Verdict
) -> None:
    """Raise `InfrastructureError` if an earlier attempt's write may have decided the verdict. `sandbox` has closed.

    A write during a call looks like that call's own. So wrong rows are always confirmed, by repeating the calls.
    """
    if not (isinstance(sandbox, AttemptSandbox) and sandbox.stop_reuse and transcript.changes):
        return
    calls = list_calls(transcript.events)
    is_announced = any(call.writes == "later" for call in calls)
    is_suspect = sandbox.has_written_outside_calls
    if (enclosure := sandbox.stand_ins.enclosure) and enclosure.is_sealed:
        is_suspect |= any(call.changes for call in calls if call.writes == "never")
        needs_replay = verdict.findings or (is_suspect and not is_announced)
        if not needs_replay or await _is_confirmed(runtime, task, transcript, verdict, is_suspect):
            return
        problem = "its calls lead to another verdict in a new process"
    elif is_suspect and not (sandbox.writes_late or is_announced):  # no replay, which could reach the outside
        problem = "a write came between its calls"
    else:
        return
    sandbox.stop_reuse()
    raise InfrastructureError(
        "sandbox", f"{problem}, so an earlier attempt's work may have landed in this one. {_REMEDY}"
    )


async def _is_confirmed(
    runtime: AttemptRuntime, task: Task, transcript: Transcript, verdict: Verdict, is_suspect: bool
) -> bool:
    """Return whether a replay judges the rows alike: a cheap one, or else one in a new process that waits for jobs."""
    for is_quick in (False,) if is_suspect else (True, False):  # suspect calls could leave work in a reused one
        try:
            with allow_reuse(is_quick):
                replayed = await _grade_replay(runtime, task, transcript, waits=not is_quick)
        except InfrastructureError:
            if is_quick:
                continue
            return bool(verdict.findings)  # these calls do not pass there either
        if bool(replayed.findings) == bool(verdict.findings):
            return True
    return False


async def _grade_replay(runtime: AttemptRuntime, task: Task, transcript: Transcript, *, waits: bool) -> Verdict:
    async with runtime.sandbox(task) as sandbox:
        for call in list_calls(transcript.events):
            for sent in call.executed_calls:
                await repeat_call(sandbox, sent, call.forms)
            if waits and call.writes == "later":
                await wait_for_late_writes(sandbox)
        await wait_for_late_writes(sandbox)
        return await runtime.grade(task, sandbox, replace(transcript, changes=await sandbox.changes()), None)
