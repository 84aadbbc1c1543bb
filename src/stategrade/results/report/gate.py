"""Check a run against requirements and a baseline. An incomplete run or an unknown figure never passes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.core.formatting import escape_controls, format_count, format_names
from stategrade.core.prices import PriceTable
from stategrade.results.report.baseline import (
    check_against_baseline,
)
from stategrade.results.report.comparison import select_shared_tasks, trim_to_equal_attempts
from stategrade.results.report.mismatches import find_mismatches
from stategrade.results.report.notices import format_progress, format_task_count
from stategrade.results.report.requirements import Requirement, parse_requirement
from stategrade.results.report.results import Results, TaskResults, read_results
from stategrade.results.report.retried_errors import count_as_failures, find_retried_errors
from stategrade.results.report.scorecard import Scorecard, build_subset_scorecard, get_domain
from stategrade.results.report.wording import format_tally
from stategrade.results.store.reader import RunReader, open_reader
from stategrade.results.store.records import TASKS_CHOSEN

logger = logging.getLogger(__name__)

RUN, BASELINE = "this run", "the baseline"


@dataclass(frozen=True, slots=True)
class RequirementResult:
    """Says whether a run meets one requirement, and why."""

    requirement: str
    met: bool
    detail: str
    # For a requirement on each task: why that task does not meet it, or None.
    tasks: dict[str, str | None] = field(default_factory=dict)
    limits_failures: bool = False  # false for a rule on cost or time, which a task that always fails can meet


@dataclass(frozen=True, slots=True)
class Gate:
    passed: bool
    outcomes: list[RequirementResult]


def evaluate_gate(
    run: RunReader,
    results: Results,
    requirements: Sequence[Requirement],
    baseline_path: Path | None,
    prices: PriceTable | None = None,
) -> Gate:
    """Check every requirement. Raise `BadInput` if nothing fails but the baseline cannot decide."""
    baseline = None if baseline_path is None else _read_baseline(baseline_path, run.path, results, prices)
    retried_errors = find_retried_errors(run, results)
    planned = _index_planned(results)
    missing_tasks = [task for task in _index_planned(baseline) if task not in planned] if baseline else []
    outcomes = [_check_completeness(results, missing_tasks, retried_errors)]
    for name, gated in ((RUN, results), (BASELINE, baseline)):
        if gated and (chosen := gated.info.conditions.get(TASKS_CHOSEN)):
            detail = f"the tasks of {name} are {chosen}. Run the suite without --failed-in"
            return _build_gate([*outcomes, RequirementResult("the tasks were not chosen by results", False, detail)])
    results = count_as_failures(results, retried_errors)
    if baseline is None:
        return _build_gate(
            [*outcomes, *(_check_requirement(requirement, results, None) for requirement in requirements)]
        )

    before, after = _index_graded(baseline), _index_graded(results)
    pairs = [(before[task], after[task]) for task in before if task in after]
    outcomes += [
        _check_requirement(rule, results, baseline) for rule in requirements if pairs or rule.baseline_factor is None
    ]
    if problems := _find_baseline_problems(results, baseline):
        outcomes.append(RequirementResult("the baseline is comparable", False, "\n".join(problems)))
    elif pairs and not missing_tasks and not any(requirement.replaces_baseline_test for requirement in requirements):
        test = check_against_baseline(pairs)
        if test.result == "unknown" and all(outcome.met for outcome in outcomes):
            raise BadInput(f"--baseline {baseline_path} cannot decide: {test.detail}")
        new = [f"{name} ({format_tally(task.tally)})" for name, task in after.items() if name not in before]
        detail = f"{test.detail}\nnew, and so not compared: {format_names(new)}" if new else test.detail
        outcomes.append(
            RequirementResult("no worse than the baseline, beyond chance", test.result == "no worse", detail)
        )
    return _build_gate(outcomes)


def assert_gate(path: Path, rules: Sequence[str], baseline_path: Path | None, prices: PriceTable) -> None:
    """Raise `AssertionError` with what is not met, unless the gate passes."""
    if not rules and baseline_path is None:
        raise BadInput("a gate needs a rule, such as 'pass^20>=0.9', or a baseline")
    with open_reader(path) as run:
        result = evaluate_gate(
            run, read_results(run, prices), list(map(parse_requirement, rules)), baseline_path, prices
        )
    if not result.passed:
        lines = [f"{'met' if o.met else 'NOT MET'}: {o.requirement}: {o.detail}" for o in result.outcomes]
        raise AssertionError(escape_controls("\n".join([f"{path} fails the gate", *lines])))


def _build_gate(outcomes: list[RequirementResult]) -> Gate:
    return Gate(all(outcome.met for outcome in outcomes), outcomes)


def _index_graded(results: Results) -> dict[str, TaskResults]:
    return {task.info.id: task for task in results.tasks if task.graded}


def _index_planned(results: Results) -> dict[str, TaskResults]:
    return {task.info.id: task for task in results.tasks if task.info.planned or task.attempts}


def _read_baseline(path: Path, run_path: Path, results: Results, prices: PriceTable | None) -> Results:
    with open_reader(path) as opened:
        baseline = read_results(opened, prices)
        if path.samefile(run_path) or _is_copy(results, baseline):
            raise BadInput(
                f"--baseline {path} holds the same attempts as {run_path}, so it could never fail the gate; "
                "name a run of the earlier agent, and give each run an --out of its own"
            )
        return count_as_failures(baseline, find_retried_errors(opened, baseline))


def _is_copy(first: Results, second: Results) -> bool:
    """Return whether two files hold the same run, even if one of them was resumed or regraded since."""
    ours, theirs = (
        {(a.task, a.number): a.seconds for task in run.tasks for a in task.graded} for run in (first, second)
    )
    shared = ours.keys() & theirs.keys()
    same_start = (first.info.started, first.info.agent) == (second.info.started, second.info.agent)
    return same_start and any(ours[slot] for slot in shared) and all(ours[slot] == theirs[slot] for slot in shared)


def _check_completeness(
    results: Results, missing_tasks: Sequence[str], retried_errors: Sequence[Attempt]
) -> RequirementResult:
    """Require every planned attempt and every task of the baseline, and say what else limits the gate's meaning."""
    card = build_subset_scorecard(results.info, results.tasks)
    lines = [format_progress(card)]
    is_partial = card.tasks < (card.suite_tasks or 0)
    if missing_tasks:
        lines.append(
            f"the baseline has {format_count(len(missing_tasks), 'task')} that this run lacks: "
            f"{format_names(missing_tasks)}. "
            "Run every task that it has, or make a new baseline"
        )
    elif is_partial:
        lines.append(f"the gate covers only {format_task_count(card.tasks, card.suite_tasks)}")
    if card.scripted:
        lines.append("the agent is scripted")
    if card.state_only and any(task.info.needs_judge for task in results.tasks):
        lines.append("rubrics were left out by --state-only")
    if replaced := sum(card.replaced_errors.values()):
        lines.append(f"{format_count(replaced, 'earlier error')} since replaced")
    if retried_errors:
        causes = format_names(list(dict.fromkeys(attempt.error.party for attempt in retried_errors if attempt.error)))
        lines.append(
            f"counted as failed below: {format_count(len(retried_errors), 'attempt')} "
            f"that passed only when made again, "
            f"after an error ({causes}) that the agent may have caused. Fix the cause, and run with a new --out"
        )
    name = "the chosen tasks are complete" if is_partial and not missing_tasks else "the run is complete"
    return RequirementResult(name, card.complete and not missing_tasks, "\n".join(lines))


def _find_baseline_problems(results: Results, baseline: Results) -> list[str]:
    """List what would let a broken agent pass against this baseline. Other differences are logged as warnings."""
    by_remedy = defaultdict(list)
    for mismatch in find_mismatches({BASELINE: baseline, RUN: results}):
        if mismatch.prevents == "nothing":
            logger.warning("%s", mismatch.text)
        else:
            by_remedy[mismatch.remedy].append(mismatch.text)
    if results.info.scripted and not baseline.info.scripted:
        by_remedy["Run the agent itself."].append(f"{results.info.agent} is scripted, and the baseline's agent is not")
    planned, graded = _index_planned(baseline), _index_graded(baseline)
    if ungraded := [task for task in planned if task not in graded]:
        by_remedy["Resume the baseline."].append(f"it has no graded attempt at {format_names(ungraded)}")
    unchosen = [task for task in _index_planned(results) if task not in planned]
    if unchosen and len(baseline.tasks) < (baseline.info.suite_tasks or 0):
        by_remedy["Give both runs the same tasks."].append(
            f"it covers a part of its suite, without {format_names(unchosen)}"
        )
    return [f"{'; '.join(texts)}. {remedy}" for remedy, texts in by_remedy.items()]


def _check_requirement(requirement: Requirement, results: Results, baseline: Results | None) -> RequirementResult:
    tasks = list(_index_planned(results).values())
    earlier: dict[str, TaskResults] = {}
    if requirement.baseline_factor is not None:
        if baseline is None:
            raise BadInput(f"--require {requirement.text}: name the baseline with --baseline RUN")
        shared = select_shared_tasks({RUN: results, BASELINE: baseline})
        # More attempts only improve a rate's estimate. Counts and totals need equal numbers of attempts.
        tasks, matching = (shared if requirement.figure.startswith("pass") else trim_to_equal_attempts(shared)).values()
        earlier = {task.info.id: task for task in matching}

    verdicts: dict[str, tuple[bool, str]] = {}
    for name, group in _group_by_scope(requirement, results, tasks).items():
        card = build_subset_scorecard(results.info, group)
        old = (
            build_subset_scorecard(baseline.info, [earlier[task.info.id] for task in group])
            if baseline and earlier
            else None
        )
        verdicts[name] = _check_figure(requirement, card, old)
    if requirement.scope is None:
        return RequirementResult(requirement.text, *verdicts[""], limits_failures=requirement.limits_failures)
    kind = requirement.scope[0]
    unmet = [f"{name}: {detail}" for name, (met, detail) in verdicts.items() if not met]
    per_task = {name: None if met else detail for name, (met, detail) in verdicts.items()} if kind == "task" else {}
    detail = "\n".join(unmet) or f"holds for {format_names(list(verdicts))}"
    return RequirementResult(requirement.text, not unmet, detail, per_task, requirement.limits_failures)


def _check_figure(requirement: Requirement, card: Scorecard, old: Scorecard | None) -> tuple[bool, str]:
    """Return whether a scorecard meets the requirement, and an explanation. `old` is the baseline's scorecard."""
    k = min(card.k, old.k) if old else card.k
    value = requirement.read_figure(card, k)
    before = requirement.read_figure(old, k) if old else None
    bound = requirement.bound(before)
    if value is None or bound is None:
        whose, lacking = (BASELINE, old) if value is not None and old else (RUN, card)
        hint = f" (it has k = {lacking.k})" if requirement.figure.startswith("pass") else ""
        return False, f"{whose} does not know {requirement.figure}{hint}"
    against = "" if before is None else f", and {before:.6g} in the baseline"
    return requirement.holds(value, bound), f"{requirement.figure} is {value:.6g}{against}"


def _group_by_scope(
    requirement: Requirement, results: Results, tasks: list[TaskResults]
) -> dict[str, list[TaskResults]]:
    """Return the groups of tasks that must each meet the requirement, by name."""
    if requirement.scope is None:
        return {"": tasks}
    kind, glob = requirement.scope
    groups = defaultdict(list)
    for task in tasks:
        names = {"task": [task.info.id], "domain": [get_domain(task, results.info)], "tag": task.info.tags}[kind]
        for name in dict.fromkeys(names):
            groups[name].append(task)
    if not (matching := {name: group for name, group in groups.items() if name == glob or fnmatchcase(name, glob)}):
        raise BadInput(f"--require {requirement.text}: {describe_unknown(kind, glob, groups)}")
    return matching
