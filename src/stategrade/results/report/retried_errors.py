"""Find attempts that passed only after a resume retried an error that the agent may have caused.

An outage hits good and bad attempts alike, so retrying those is fair. But a bad call can crash a tool, a wrong record
can crash a check, and a scripted user's doubt matters only if changes are missing. Retrying such errors until they pass
would hide the agent's failures.
"""

import re
from dataclasses import replace

from stategrade.core.attempt import Attempt
from stategrade.core.errors import OUTAGE_OR_CRASH
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo

_AGENT_CAUSED = re.compile(rf"the tool \S+ (crashed|returned more)|{OUTAGE_OR_CRASH}")
_WARNING = "It passed only when it was made again, after an error that the agent may have caused, and counts as failed."


def find_retried_errors(run: RunReader, results: Results) -> list[Attempt]:
    """Return the replaced errors that the agent may have caused, one for each attempt that now counts as passed."""
    passed = {(a.task, a.number): a for task in results.tasks for a in task.attempts if a.status == "passed"}
    errors = {}
    for old in run.replaced_attempts():
        if (new := passed.get((old.task, old.number))) and _may_be_caused_by_agent(old, results.info):
            was_regraded = results.info.regraded and old.span and old.seconds == new.seconds
            if not was_regraded:
                errors[old.task, old.number] = old
    return list(errors.values())


def count_as_failures(results: Results, errors: list[Attempt]) -> Results:
    """Return the results, with the attempts that replaced these errors counted as failed."""
    slots = {(error.task, error.number) for error in errors}

    def mark_failures(task: TaskResults) -> TaskResults:
        attempts = [
            replace(a, status="failed", warnings=[_WARNING]) if (a.task, a.number) in slots else a
            for a in task.attempts
        ]
        return TaskResults.of(task.info, attempts, task.stopped_early, task.replaced_errors)

    return replace(results, tasks=list(map(mark_failures, results.tasks)))


def _may_be_caused_by_agent(attempt: Attempt, info: RunInfo) -> bool:
    if attempt.error is None:
        return False
    party, message = attempt.error.party, attempt.error.message
    return party == "task" or (party == "user" and info.user == "scripted") or bool(_AGENT_CAUSED.match(message))
