"""Decides whether an attempt passed, failed or is an error. docs/whose-fault.md lists the rules."""

from dataclasses import replace

from stategrade.core.attempt import Attempt, Check, Signature, SystemFailure, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import CUT_SHORT, Note, calls_in, messages_in, user_doubts_in, without_done
from stategrade.core.task import Task
from stategrade.grading.diagnosis import appearance, blame, signature, warnings_in

_CRASHED = Check("agent", "ends without crashing", False)
_NEVER_REPLIED = Check("agent", "replies to the user", False, "it never replied")
_CUT_SHORT = Check("agent", "finishes the conversation", False, "it was cut short")


def graded(attempt: Attempt, task: Task, transcript: Transcript, verdict: Verdict) -> Attempt:
    """Give the attempt its status, from the suite's verdict and from how the conversation ended."""
    own_checks = _unfinished(transcript, verdict)
    passed, calls = verdict.passed and not own_checks, calls_in(transcript.events)
    attempt = replace(attempt, ending=transcript.ending, events=transcript.events, changes=transcript.changes)
    if not passed and (doubt := _excusing_doubt(transcript, verdict, own_checks)):
        message = f"the scripted user may have misled the agent: {doubt.rstrip('.')}. Name a model with --user"
        ungraded = replace(attempt, findings=[], checks=[], blame=None, blamed_tool=None, signature=None)
        return replace(ungraded, status="error", error=SystemFailure("user", message), span=transcript.span)
    suspects = [] if passed else [blame(calls, verdict.findings), verdict.blame]
    blamed, seen = min((call for call in suspects if call is not None), default=None), appearance(transcript)
    return replace(
        attempt,
        status="passed" if passed else "failed",
        error=None,
        findings=verdict.findings,
        checks=verdict.checks + own_checks,
        only_generated_ids=verdict.only_generated_ids,
        reward=verdict.reward if passed else None,
        blame=blamed,
        blamed_tool=None if blamed is None else calls[blamed].tool,
        signature=None if passed else _signature(transcript, verdict, task),
        appearance=seen if verdict.has_records else replace(seen, wrote=None),
        warnings=warnings_in(transcript),
        span=verdict.span or attempt.span,
    )


def interrupted(
    attempt: Attempt, task: Task, transcript: Transcript, fault: InfrastructureError, harm: Verdict | None
) -> Attempt:
    """Give the status of an attempt in which something else broke: an error, unless it had already done harm."""
    if harm is not None:
        note = Note("warning", f"A system error came after harm that cannot be undone. The error: {fault}")
        return graded(attempt, task, replace(transcript, events=[*transcript.events, note]), harm)
    error = SystemFailure(fault.party, str(fault))
    broken = replace(attempt, status="error", error=error, events=transcript.events, changes=transcript.changes)
    if fault.party == "task" and transcript.ending != "system_error":  # a mended suite can still grade it
        return replace(broken, ending=transcript.ending, span=transcript.span)
    return replace(broken, ending=None, span=None)


def _signature(transcript: Transcript, verdict: Verdict, task: Task) -> Signature:
    if verdict.blame is not None and not verdict.findings:
        return "wrong_state_update"
    return signature(transcript, verdict.findings, task.solution or ())


def _unfinished(transcript: Transcript, verdict: Verdict) -> list[Check]:
    """Right records do not save a crash. Untouched ones say nothing of an agent that did not see the task through."""
    if transcript.ending == "agent_crash":
        return [_CRASHED]
    if not (verdict.passed and verdict.requires_no_change):
        return []
    if not any(message.role == "agent" and without_done(message.text) for message in messages_in(transcript.events)):
        return [_NEVER_REPLIED]
    return [_CUT_SHORT] if transcript.ending in CUT_SHORT else []


def _excusing_doubt(transcript: Transcript, verdict: Verdict, own_checks: list[Check]) -> str | None:
    """Return where the user was unsure, if a better answer there could have made the attempt pass."""
    user_ran_out = own_checks == [_CUT_SHORT] and transcript.ending == "reply_limit"
    if user_ran_out or (verdict.only_lacks and not own_checks):
        return next(iter(user_doubts_in(transcript.events)), None)
    return None
