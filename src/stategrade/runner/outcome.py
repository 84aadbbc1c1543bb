"""Decide whether an attempt passed, failed or is an error. docs/grading.md lists the rules."""

from collections.abc import Sequence
from dataclasses import replace

from stategrade.core.attempt import Attempt, Check, Mistake, Signature, SystemFailure, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import (
    FORCED_ENDINGS,
    Call,
    Note,
    list_calls,
    list_messages,
    list_user_doubts,
    strip_done_marker,
)
from stategrade.core.task import Task, ToolStep
from stategrade.grading.diagnosis import assess_appearance, classify_failure, find_blamed_call, list_warnings
from stategrade.grading.mistakes import blame_the_repeat, find_mistakes
from stategrade.suites.answering import ANSWER_CHECK

_CRASHED = Check("agent", "ends without crashing", False)
_NEVER_REPLIED = Check("agent", "replies to the user", False, "it never replied")
_DID_NOT_FINISH = Check("agent", "finishes the conversation", False, "it was cut short")


def apply_verdict(attempt: Attempt, task: Task, transcript: Transcript, verdict: Verdict) -> Attempt:
    """Return the attempt with its status, which follows from the suite's verdict and how the conversation ended."""
    attempt = replace(attempt, ending=transcript.ending, events=transcript.events, changes=transcript.changes)
    failed_ending_checks = _check_ending(transcript, verdict)
    passed = verdict.passed and not failed_ending_checks

    if not passed and (doubt := _find_excusing_doubt(transcript, verdict, failed_ending_checks)):
        message = f"the scripted user may have misled the agent: {doubt.rstrip('.')}. Name a model with --user"
        return replace(withdraw_verdict(attempt, SystemFailure("user", message)), span=transcript.span)

    calls = list_calls(transcript.events)
    suspects = [] if passed else [find_blamed_call(calls, verdict.findings), verdict.blame]
    first_wrong_call = min((position for position in suspects if position is not None), default=None)
    mistakes = None if passed else _find_mistakes(calls, verdict, task)
    if mistakes and first_wrong_call is not None:
        first_wrong_call = blame_the_repeat(calls, mistakes, first_wrong_call)
    outward_signs = assess_appearance(transcript)
    return replace(
        attempt,
        status="passed" if passed else "failed",
        error=None,
        findings=verdict.findings,
        checks=verdict.checks + failed_ending_checks,
        only_generated_ids=verdict.only_generated_ids,
        reward=verdict.reward if passed else None,
        details=verdict.details,
        severity=verdict.severity,
        mistakes=mistakes,
        blame=first_wrong_call,
        blamed_tool=None if first_wrong_call is None else calls[first_wrong_call].tool,
        signature=None if passed else _classify(transcript, verdict, task),
        appearance=outward_signs if verdict.has_records else replace(outward_signs, wrote=None),
        warnings=list_warnings(transcript),
        span=verdict.span or attempt.span,
    )


def apply_error(
    attempt: Attempt, task: Task, transcript: Transcript, error: InfrastructureError, *, harm: Verdict | None
) -> Attempt:
    """Return the attempt with its status, after something other than the agent broke.

    The status is "error", unless the agent had already done irreversible harm. Then `harm` is its failed verdict.
    """
    if harm is not None:
        note = Note("warning", f"A system error came after harm that cannot be undone. The error: {error}")
        return apply_verdict(attempt, task, replace(transcript, events=[*transcript.events, note]), harm)
    failure = SystemFailure(error.party, str(error))
    attempt = replace(attempt, status="error", error=failure, events=transcript.events, changes=transcript.changes)
    if error.party == "task" and transcript.ending != "system_error":
        # The conversation is complete, so `regrade` can grade it once the suite has been fixed.
        return replace(attempt, ending=transcript.ending, span=transcript.span)
    return replace(attempt, ending=None, span=None)


def make_error_attempt(task: str, number: int, failure: SystemFailure) -> Attempt:
    """Return an error for an attempt whose result is lost or cannot be trusted."""
    return Attempt(task, number, "error", error=failure)


def withdraw_verdict(attempt: Attempt, failure: SystemFailure) -> Attempt:
    """Return the attempt as an error, without the findings and the blame of any earlier verdict."""
    return replace(
        attempt,
        status="error",
        error=failure,
        findings=[],
        checks=[],
        details={},
        mistakes=None,
        blame=None,
        blamed_tool=None,
        signature=None,
    )


def can_be_graded(attempt: Attempt) -> bool:
    """Return whether a stored attempt has a verdict or could get one. An error has a `span` only if it is complete."""
    return attempt.status != "error" or attempt.span is not None


def _find_mistakes(calls: Sequence[Call], verdict: Verdict, task: Task) -> list[Mistake]:
    solutions = verdict.solutions
    if solutions is None:
        steps = (step for step in task.solution or () if isinstance(step, ToolStep))
        needed = [Call(step.tool, step.arguments, "") for step in steps if not (step.fails or step.by_user)]
        solutions = [needed] if needed else []
    return find_mistakes(calls, verdict.findings, solutions, verdict.checks, verdict.blame)


def _check_ending(transcript: Transcript, verdict: Verdict) -> list[Check]:
    """Return the failed checks on how the agent ended the conversation.

    A crash is a failure even if the records are right. If the task requires no change, untouched records prove nothing
    by themselves, so the agent must also have replied and finished the conversation.
    """
    if transcript.ending == "agent_crash":
        return [_CRASHED]
    requires_no_change = not transcript.changes if verdict.requires_no_change is None else verdict.requires_no_change
    if not (verdict.passed and requires_no_change):
        return []
    if transcript.ending == "end_turn_tool" and any(check.name == ANSWER_CHECK for check in verdict.checks):
        return []  # `answers: true` accepts a handover, which leaves the agent no turn to reply in
    if not any(
        message.role == "agent" and strip_done_marker(message.text) for message in list_messages(transcript.events)
    ):
        return [_NEVER_REPLIED]
    return [_DID_NOT_FINISH] if transcript.ending in FORCED_ENDINGS else []


def _find_excusing_doubt(transcript: Transcript, verdict: Verdict, failed_ending_checks: list[Check]) -> str | None:
    """Return the scripted user's first doubt, if a better answer from the user could have made the attempt pass."""
    user_ran_out_of_replies = failed_ending_checks == [_DID_NOT_FINISH] and transcript.ending == "reply_limit"
    only_left_work_undone = verdict.is_only_incomplete and not failed_ending_checks
    if user_ran_out_of_replies or only_left_work_undone:
        return next(iter(list_user_doubts(transcript.events)), None)
    return None


def _classify(transcript: Transcript, verdict: Verdict, task: Task) -> Signature:
    """Return the kind of failure, by which reports group failed attempts."""
    if verdict.blame is not None and not verdict.findings:
        return "wrong_state_update"
    return classify_failure(transcript, verdict.findings, task.solution or ())
