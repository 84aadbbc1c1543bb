"""Find the differences between two runs' set-ups, which could explain a difference in their scores."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Literal

from stategrade.core.formatting import format_count, format_names
from stategrade.core.task import sample_tasks
from stategrade.results.report.results import Results
from stategrade.results.stats.significance import SIGNIFICANCE_LEVEL
from stategrade.results.store.records import TASKS_CHOSEN, RunInfo

_OPTIONAL_CONDITIONS = ("faults", "safeguards")  # conditions that a run states only if it has them
_TRANSPORT_SETTINGS = ("base_url", "api")  # settings that say how a model is reached, not how it answers


@dataclass(frozen=True, slots=True)
class Mismatch:
    """Describes a difference and what it rules out. Changed tasks or faults rule out a gate, but not `compare`."""

    text: str
    prevents: Literal["nothing", "gates", "verdicts"] = "nothing"
    remedy: str = ""


def find_mismatches(runs: Mapping[str, Results], varied: str | None = None) -> list[Mismatch]:
    """List the differences between two runs, ignoring the condition `varied`. The first run is the baseline."""
    (first_name, first), (second_name, second) = runs.items()
    ours, theirs = _describe_set_up(first.info), _describe_set_up(second.info)
    is_judged = _is_judged(first, second) and not (first.info.state_only and second.info.state_only)
    roles = ("user", "judge", "grading") if is_judged else ("user",)
    role_remedy = _suggest_role_flags(runs, with_judge=is_judged)

    def classify(condition: str, text: str) -> Mismatch:
        if condition in roles:
            return Mismatch(text, "verdicts", role_remedy)
        if condition in ("persona", "faults"):
            flag = f"--{condition.removesuffix('s')}"
            return Mismatch(text, "gates" if condition == "faults" else "verdicts", f"Give both runs the same {flag}.")
        return Mismatch(text)

    found = []
    for condition in ours:
        if condition in theirs and ours[condition] != theirs[condition] and condition != varied:
            values = f"{ours[condition]} in {first_name}, {theirs[condition]} in {second_name}"
            verb = "differ" if condition in _OPTIONAL_CONDITIONS else "differs"
            found.append(classify(condition, f"the {condition} {verb}: {values}"))
    found += _find_suite_changes(runs)
    for role in ("user", "judge"):
        if ours.get(role) == theirs.get(role) and (keys := _find_different_settings(role, first.info, second.info)):
            text = f"the {role}'s settings differ: {', '.join(keys)}"
            remedy = f"Make both runs with one release of stategrade, and the same --set {role}.{keys[0]}=VALUE."
            found.append(Mismatch(text, "verdicts", remedy) if role in roles else Mismatch(text))
    return [*found, *_find_task_mismatches(runs)]


def describe_conditions(info: RunInfo) -> dict[str, str]:
    """Return a run's conditions for reports, with the time that each clock really showed instead of the suite's."""
    shown = dict(info.conditions)
    if "clocks" in shown:
        shown["clock"] = shown.pop("clocks")
    elif "servers' tools" in shown:  # nothing records that the servers' clocks were set
        shown["clock"] = "real in the server"
    return shown


def _describe_set_up(info: RunInfo) -> dict[str, str]:
    """Return the comparable parts of a set-up. An imported run has only what its file stated, and no reliable suite."""
    stated = {"user": info.user, "judge": info.judge, **describe_conditions(info)}
    if (now := info.conditions.get("clock")) and now not in (stated["clock"] or ""):
        stated["suite's time"] = now
    if info.state_only or info.judge or not info.imported_from:
        stated["grading"] = "the records alone" if info.state_only else "records and rubrics"
    if info.imported_from:
        return {what: value for what, value in stated.items() if value is not None}
    stated = dict.fromkeys((*_OPTIONAL_CONDITIONS, "persona")) | stated
    return {"suite": info.suite} | {what: value or "none" for what, value in stated.items()}


def _is_judged(first: Results, second: Results) -> bool:
    """Return whether a judge may have decided a shared task. A task without a digest has no known definition."""
    shared = {task.info.id for task in first.tasks if task.graded} & {t.info.id for t in second.tasks if t.graded}
    return any(
        task.info.needs_judge or not task.info.digest or any(attempt.answers for attempt in task.attempts)
        for task in (*first.tasks, *second.tasks)
        if task.info.id in shared
    )


def _suggest_role_flags(runs: Mapping[str, Results], *, with_judge: bool) -> str:
    """Name the flags that give the second run the same user and judge as the first."""
    (_, first), (name, _) = runs.items()
    user, judge = first.info.user, first.info.judge
    flags = ["--user", user] if user else []
    if with_judge and first.info.state_only:
        flags += ["--state-only"]
    elif with_judge and judge:
        flags += ["--judge", judge]
    is_default = all(run.info.user == run.info.unlabelled_agent for run in runs.values())
    cause = "A model plays its own user and judge unless others are named. " if is_default else ""
    return f"{cause}Make {name} again with {shlex.join(flags) or 'the same --user and --judge'}."


def _find_different_settings(role: str, first: RunInfo, second: RunInfo) -> list[str]:
    if first.imported_from or second.imported_from:
        return []
    ours, theirs = first.settings.get(role, {}), second.settings.get(role, {})
    keys = [key for key in ours | theirs if key not in _TRANSPORT_SETTINGS and ours.get(key) != theirs.get(key)]
    # If the agent also plays this role, two different servers are two different models, even under one name.
    is_the_agent = all(
        getattr(info, role) == info.unlabelled_agent
        and own.get("base_url") == info.settings.get("agent", {}).get("base_url")
        for info, own in ((first, ours), (second, theirs))
    )
    if is_the_agent and ours.get("base_url") != theirs.get("base_url"):
        keys.append("base_url")
    return keys


def _find_suite_changes(runs: Mapping[str, Results]) -> Iterator[Mismatch]:
    (name, first), (_, second) = runs.items()
    for part, digest in first.info.identity.items():
        if part.startswith("suite's ") and second.info.identity.get(part, digest) != digest:
            text = f"the {part} changed"
            yield (
                Mismatch(text, "gates", _suggest_regrade(name))
                if part in ("suite's checks", "suite's file or data")
                else Mismatch(text)
            )


def _find_task_mismatches(runs: Mapping[str, Results]) -> Iterator[Mismatch]:
    digests = [{task.info.id: task.info.digest for task in run.tasks if task.graded} for run in runs.values()]
    shared = [task for task in digests[0] if task in digests[1]]
    if changed := [task for task in shared if len({known[task] for known in digests} - {""}) > 1]:
        text = f"the suite's definition of {format_count(len(changed), 'task')} differs: {format_names(changed)}"
        yield Mismatch(text, "gates", _suggest_regrade(next(iter(runs))))
    for (name, run), own, others in zip(runs.items(), digests, reversed(digests), strict=True):
        if alone := [task for task in own if task not in others]:
            yield Mismatch(f"left out, since only {name} has graded them: {format_names(alone)}")
        if not all(task.complete for task in run.tasks):
            yield Mismatch(f"{name} is incomplete")


def _suggest_regrade(name: str) -> str:
    return f"Bring {name} up to date with `stategrade regrade`, or make it again."


def find_selection_bias(runs: Mapping[str, Results]) -> list[Mismatch]:
    """Return a mismatch for each run whose tasks seem to have been chosen by the other run's results.

    Tasks that are picked because they failed tend to do better the next time, even with the same agent. `--failed-in`
    records that choice. One that was made with `--task` is inferred from the results.
    """
    found = []
    for source, name in permutations(runs):
        chosen = runs[name].info.conditions.get(TASKS_CHOSEN)
        if chosen and chosen != runs[source].info.conditions.get(TASKS_CHOSEN):
            cause = f"are {chosen}"
        elif not chosen and _is_chosen_by(runs[source], runs[name]):
            cause = f"look chosen by their results in {source}"
        else:
            continue
        remedy = (
            f"Run the same tasks in both: the whole suite, a --sample, or these tasks once more with the agent of "
            f"{source}{', the same --failed-in' if chosen else ''} and another --seed."
        )
        found.append(Mismatch(f"the tasks of {name} {cause}, which biases the difference", "verdicts", remedy))
    return found


def _is_chosen_by(source: Results, run: Results) -> bool:
    planned = {task.info.id for task in run.tasks if task.info.planned or task.attempts}
    rates = {task.info.id: task.tally.passes / task.tally.n for task in source.tasks if task.graded}
    kept = [rate for task, rate in rates.items() if task in planned]
    omitted = [rate for task, rate in rates.items() if task not in planned]
    if not (kept and omitted) or len(set(rates.values())) == 1 or _is_older(run, source):
        return False
    if planned == sample_tasks({task.info.id: task.info.domain for task in source.tasks}, len(planned)):
        return False
    only_failures = max(kept) < 1 and max(omitted) == 1
    only_best = min(kept) > max(omitted)
    only_worst = max(kept) < min(omitted)
    return only_failures or only_best or only_worst or _rank_differently(kept, omitted)


def _is_older(run: Results, other: Results) -> bool:
    """Return whether `run` started before `other`. An imported start time may have any format, so it is ignored."""
    ours, theirs = (None if each.info.imported_from else each.info.started for each in (run, other))
    return bool(ours and theirs and ours < theirs)


def _rank_differently(kept: Sequence[float], omitted: Sequence[float]) -> bool:
    from scipy.stats import mannwhitneyu  # slow to import, and most comparisons never get here

    return bool(mannwhitneyu(kept, omitted, method="asymptotic").pvalue <= SIGNIFICANCE_LEVEL)
