"""What makes a comparison of two runs unfair."""

from collections.abc import Mapping

from stategrade.core.phrases import counted, some
from stategrade.report.conditions import shown_conditions
from stategrade.report.results import Results
from stategrade.store.records import RunInfo

_ADDED = ("faults", "safeguards")  # conditions that a run states only if it has them


def mismatches(two: Mapping[str, Results], varied: str | None = None) -> list[str]:
    """`varied` is the condition that the runs are meant to differ in."""
    (first_name, first), (second_name, second) = two.items()
    ours, theirs = _circumstances(first.info), _circumstances(second.info)
    warnings = [
        f"the {what} differ{'s' * (what not in _ADDED)}: {ours[what]} in {first_name}, {theirs[what]} in {second_name}"
        for what in ours
        if what in theirs and ours[what] != theirs[what] and what != varied
    ]
    if first.info.suite == second.info.suite:
        parts = [part for part in first.info.identity if part.startswith("suite's ") and part in second.info.identity]
        warnings += [f"the {p} changed" for p in parts if first.info.identity[p] != second.info.identity[p]]
    for role in ("user", "judge"):
        settings = [run.info.settings.get(role, {}) | {"base_url": None} for run in (first, second)]
        if ours.get(role) == theirs.get(role) and not any(r.info.imported_from for r in two.values()):
            keys = [key for key in settings[0] | settings[1] if settings[0].get(key) != settings[1].get(key)]
            warnings += [f"the {role}'s settings differ: {', '.join(keys)}"] * bool(keys)

    digests = [{task.info.id: task.info.digest for task in run.tasks if task.graded} for run in (first, second)]
    shared = [task for task in digests[0] if task in digests[1]]
    if changed := [task for task in shared if len({known[task] for known in digests} - {""}) > 1]:
        warnings.append(f"the suite's definition of {counted(len(changed), 'task')} differs: {some(changed)}")
    for (name, run), own, others in zip(two.items(), digests, reversed(digests), strict=True):
        if alone := [task for task in own if task not in others]:
            warnings.append(f"left out, since only {name} has graded them: {some(alone)}")
        if not all(task.complete for task in run.tasks):
            warnings.append(f"{name} is incomplete")
    return warnings


def _circumstances(info: RunInfo) -> dict[str, str]:
    """An imported run names only what its file said. Its suite may be no more than that file's name."""
    stated = {"user": info.user, "judge": info.judge, **shown_conditions(info)}
    if (now := info.conditions.get("clock")) and now not in (stated["clock"] or ""):
        stated["suite's time"] = now
    if info.imported_from:
        return {what: value for what, value in stated.items() if value is not None}
    grading = "the records alone" if info.state_only else "records and rubrics"
    stated = dict.fromkeys((*_ADDED, "persona")) | stated
    return {"suite": info.suite, "grading": grading} | {what: value or "none" for what, value in stated.items()}
