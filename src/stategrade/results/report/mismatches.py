"""Finds the differences between two runs' set-ups, which could explain a difference in their scores."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from stategrade.core.attempt import Attempt
from stategrade.core.errors import OUTAGE_OR_CRASH
from stategrade.core.phrases import counted, some
from stategrade.results.report.results import Results, TaskResults
from stategrade.results.store.reader import RunReader
from stategrade.results.store.records import RunInfo


# MERGED: Turns the conditions that a run recorded into those that reports show.
def shown_conditions(info: RunInfo) -> dict[str, str]:
    """Put what each clock read in the place of the suite's time, which not all of them may have had."""
    shown = dict(info.conditions)
    if "clocks" in shown:
        shown["clock"] = shown.pop("clocks")
    elif "servers' tools" in shown:  # with no record that their clocks were set
        shown["clock"] = "real in the server"
    return shown


# MERGED: Finds attempts that passed only after a resume replaced an error that the agent may have caused.
#
# An outage strikes good and bad attempts alike, so making those again is fair. But a bad call can crash a tool, a wrong
# record can crash a check, and a scripted user's doubt matters only if changes are missing. Repeating those until they
# pass would hide the agent's failures.
_AGENTS_DOING = re.compile(rf"the tool \S+ (crashed|returned more)|{OUTAGE_OR_CRASH}")
_WARNING = "It passed only when it was made again, after an error that the agent may have caused, and counts as failed."


def second_chances(run: RunReader, results: Results) -> list[Attempt]:
    """Return the replaced errors that the agent may have caused, one for each attempt that now counts as passed."""
    passed = {(a.task, a.number): a for task in results.tasks for a in task.attempts if a.status == "passed"}
    errors = {}
    for old in run.replaced():
        if (new := passed.get((old.task, old.number))) and _may_be_the_agents(old, results.info):
            was_regraded = results.info.regraded and old.span and old.seconds == new.seconds
            if not was_regraded:
                errors[old.task, old.number] = old
    return list(errors.values())


def as_failures(results: Results, errors: list[Attempt]) -> Results:
    """Return the results with the attempts that replaced these errors counted as failed."""
    slots = {(error.task, error.number) for error in errors}

    def strict(task: TaskResults) -> TaskResults:
        attempts = [
            replace(a, status="failed", warnings=[_WARNING]) if (a.task, a.number) in slots else a
            for a in task.attempts
        ]
        return TaskResults.of(task.info, attempts, task.stopped_early, task.replaced_errors)

    return replace(results, tasks=list(map(strict, results.tasks)))


def _may_be_the_agents(attempt: Attempt, info: RunInfo) -> bool:
    if attempt.error is None:
        return False
    party, message = attempt.error.party, attempt.error.message
    return party == "task" or (party == "user" and info.user == "scripted") or bool(_AGENTS_DOING.match(message))


_ADDED = ("faults", "safeguards")  # conditions that a run states only if it has them
_TRANSPORT = ("base_url", "api")  # settings that say how a model is reached, not how it answers


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Describes one difference. `compare` can study the effect of harder tasks or faults, but a gate cannot."""

    text: str
    prevents: Literal["nothing", "gates", "verdicts"] = "nothing"
    remedy: str = ""


def mismatches(two: Mapping[str, Results], varied: str | None = None) -> list[Mismatch]:
    """List what differs, apart from the condition `varied`. The first run is the baseline."""
    (first_name, first), (second_name, second) = two.items()
    ours, theirs = _circumstances(first.info), _circumstances(second.info)
    is_judged = _is_judged(first, second) and not (first.info.state_only and second.info.state_only)
    roles = ("user", "judge", "grading") if is_judged else ("user",)
    same_roles = _role_remedy(two, with_judge=is_judged)

    def mismatch(what: str, text: str) -> Mismatch:
        if what in roles:
            return Mismatch(text, "verdicts", same_roles)
        if what in ("persona", "faults"):
            flag = f"--{what.removesuffix('s')}"
            return Mismatch(text, "gates" if what == "faults" else "verdicts", f"Give both runs the same {flag}.")
        return Mismatch(text)

    found = []
    for what in ours:
        if what in theirs and ours[what] != theirs[what] and what != varied:
            values = f"{ours[what]} in {first_name}, {theirs[what]} in {second_name}"
            found.append(mismatch(what, f"the {what} differ{'s' * (what not in _ADDED)}: {values}"))
    found += _changed_parts(two)
    for role in ("user", "judge"):
        if ours.get(role) == theirs.get(role) and (keys := _different_settings(role, first.info, second.info)):
            text = f"the {role}'s settings differ: {', '.join(keys)}"
            remedy = f"Make both runs with one release of stategrade, and the same --set {role}.{keys[0]}=VALUE."
            found.append(Mismatch(text, "verdicts", remedy) if role in roles else Mismatch(text))
    return [*found, *_task_mismatches(two)]


def _circumstances(info: RunInfo) -> dict[str, str]:
    """An imported run names only what its file said. Its suite may be no more than that file's name."""
    stated = {"user": info.user, "judge": info.judge, **shown_conditions(info)}
    if (now := info.conditions.get("clock")) and now not in (stated["clock"] or ""):
        stated["suite's time"] = now
    if info.state_only or info.judge or not info.imported_from:
        stated["grading"] = "the records alone" if info.state_only else "records and rubrics"
    if info.imported_from:
        return {what: value for what, value in stated.items() if value is not None}
    stated = dict.fromkeys((*_ADDED, "persona")) | stated
    return {"suite": info.suite} | {what: value or "none" for what, value in stated.items()}


def _is_judged(first: Results, second: Results) -> bool:
    """Return whether a judge may have decided a shared task. A task without a digest has no known definition."""
    shared = {task.info.id for task in first.tasks if task.graded} & {t.info.id for t in second.tasks if t.graded}
    return any(
        task.info.needs_judge or not task.info.digest or any(attempt.answers for attempt in task.attempts)
        for task in (*first.tasks, *second.tasks)
        if task.info.id in shared
    )


def _role_remedy(two: Mapping[str, Results], *, with_judge: bool) -> str:
    """Name the flags that give the second run the first one's user and judge."""
    (_, first), (name, second) = two.items()
    user, judge = first.info.user, first.info.judge
    flags = ["--user", user] if user else []
    if with_judge and first.info.state_only:
        flags += ["--state-only"]
    elif with_judge and judge:
        flags += ["--judge", judge]
    is_default = user == first.info.agent and second.info.user == second.info.agent
    cause = "A model plays its own user and judge unless others are named. " * is_default
    return f"{cause}Make {name} again with {shlex.join(flags) or 'the same --user and --judge'}."


def _different_settings(role: str, first: RunInfo, second: RunInfo) -> list[str]:
    if first.imported_from or second.imported_from:
        return []
    ours, theirs = first.settings.get(role, {}), second.settings.get(role, {})
    keys = [key for key in ours | theirs if key not in _TRANSPORT and ours.get(key) != theirs.get(key)]
    # Two servers that are compared as agents are two models, even under one name.
    is_the_agent = all(
        getattr(info, role) == info.agent and own.get("base_url") == info.settings.get("agent", {}).get("base_url")
        for info, own in ((first, ours), (second, theirs))
    )
    return keys + ["base_url"] * (is_the_agent and ours.get("base_url") != theirs.get("base_url"))


def _changed_parts(two: Mapping[str, Results]) -> Iterator[Mismatch]:
    (name, first), (_, second) = two.items()
    for part, digest in first.info.identity.items():
        if part.startswith("suite's ") and second.info.identity.get(part, digest) != digest:
            text = f"the {part} changed"
            yield Mismatch(text, "gates", _regrade_remedy(name)) if part == "suite's checks" else Mismatch(text)


def _task_mismatches(two: Mapping[str, Results]) -> Iterator[Mismatch]:
    digests = [{task.info.id: task.info.digest for task in run.tasks if task.graded} for run in two.values()]
    shared = [task for task in digests[0] if task in digests[1]]
    if changed := [task for task in shared if len({known[task] for known in digests} - {""}) > 1]:
        text = f"the suite's definition of {counted(len(changed), 'task')} differs: {some(changed)}"
        yield Mismatch(text, "gates", _regrade_remedy(next(iter(two))))
    for (name, run), own, others in zip(two.items(), digests, reversed(digests), strict=True):
        if alone := [task for task in own if task not in others]:
            yield Mismatch(f"left out, since only {name} has graded them: {some(alone)}")
        if not all(task.complete for task in run.tasks):
            yield Mismatch(f"{name} is incomplete")


def _regrade_remedy(name: str) -> str:
    return f"Bring {name} up to date with `stategrade regrade`, or make it again."
