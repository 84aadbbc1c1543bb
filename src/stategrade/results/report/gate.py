"""Holds a run to requirements, and to a baseline. What is incomplete or unknown never passes."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import fmean
from typing import Literal

from stategrade.core.attempt import Attempt
from stategrade.core.errors import BadInput, unknown
from stategrade.core.phrases import counted, some
from stategrade.core.prices import PriceTable
from stategrade.results.report.comparison import equally_deep, shared_tasks
from stategrade.results.report.mismatches import as_failures, mismatches, second_chances
from stategrade.results.report.notices import progress_text, tasks_among
from stategrade.results.report.requirements import Requirement, parse_requirement
from stategrade.results.report.results import Results, TaskResults, read_results
from stategrade.results.report.scorecard import Scorecard, domain_of, scorecard_of
from stategrade.results.report.wording import percent, printable, tally_text
from stategrade.results.stats.reliability import Tally
from stategrade.results.stats.significance import Counts, fewest_visible_losses, has_regressed
from stategrade.results.store.reader import RunReader, reading

# MERGED: Decides whether a run is worse than its baseline, and words the result.
TaskPair = tuple[TaskResults, TaskResults]  # in the baseline and in the run


@dataclass(frozen=True, slots=True)
class BaselineTest:
    result: Literal["no worse", "worse", "unknown"]
    detail: str


def against_baseline(pairs: Sequence[TaskPair]) -> BaselineTest:
    """Test for a regression. The result is unknown where one could not have shown and the run gives cause for doubt."""
    counts, figures = counts_of(pairs), _figures(pairs)
    lower = sorted((pair for pair in pairs if _drop(pair) > 0), key=_drop, reverse=True)
    if has_regressed(counts):
        return BaselineTest("worse", f"{figures}\n{counted(len(lower), 'task')} fell: {_changes(lower)}")
    if counts.streaks and (fallen := [(old, new) for old, new in lower if not old.has_failed and _rate(new) < 0.5]):
        return BaselineTest(
            "unknown",
            f"--stop-at-first-failure left too few attempts to tell how far these tasks fell: {_changes(fallen)}. "
            "Resume each run without that option",
        )
    if (fewest := fewest_visible_losses(counts)) is not None:
        reach = f"it would take {counted(fewest, 'more task')} going to never to fail this test"
        return BaselineTest("no worse", f"{figures}\n{'within chance' if lower else 'no task fell'}; {reach}")
    if lower or not any(new.tally.passes for _, new in pairs):
        return BaselineTest(
            "unknown",
            f"{figures}, but the baseline has too few passes for any drop to be told from chance. "
            "Make both runs with a higher -k, or set a bar with --require alone",
        )
    return BaselineTest("no worse", f"{figures}\nno task fell, but there are too few attempts to test; raise -k")


def counts_of(pairs: Sequence[TaskPair]) -> Counts:
    """Count what can be tested. After an early stop that is each first attempt, and whether the first k all passed."""

    def sampled(task: TaskResults) -> Tally:
        return Tally(len(task.sample), sum(attempt.status == "passed" for attempt in task.sample))

    def streak(task: TaskResults, k: int) -> Tally:
        return Tally(1, int(all(attempt.status == "passed" for attempt in task.graded[:k])))

    attempts = [(sampled(old), sampled(new)) for old, new in pairs]
    depths = [min(old.depth, new.depth) for old, new in pairs]
    if max(depths) == 1 or not any(task.stopped_early for task in pairs[0]):
        return Counts(attempts)
    return Counts(attempts, [(streak(old, k), streak(new, k)) for (old, new), k in zip(pairs, depths, strict=True)])


def _rate(task: TaskResults) -> float:
    return task.tally.passes / task.tally.n


def _drop(pair: TaskPair) -> float:
    return _rate(pair[0]) - _rate(pair[1])


def _changes(pairs: Sequence[TaskPair]) -> str:
    return some([f"{old.info.id} from {tally_text(old.tally)} to {tally_text(new.tally)}" for old, new in pairs])


def _figures(pairs: Sequence[TaskPair]) -> str:
    parts = []
    for k in sorted({1, min(task.depth for pair in pairs for task in pair)}):
        old, new = (percent(fmean(task.pass_all(k)[-1] for task in run)) for run in zip(*pairs, strict=True))
        parts.append(
            f"{'pass@1' if k == 1 else f'pass^{k}'} {f'stayed at {old}' if old == new else f'went from {old} to {new}'}"
        )
    return ", and ".join(parts)


logger = logging.getLogger(__name__)

RUN, BASELINE = "this run", "the baseline"


@dataclass(frozen=True, slots=True)
class Outcome:
    requirement: str
    met: bool
    detail: str
    # For a requirement on each task: why that task does not meet it, or None.
    tasks: dict[str, str | None] = field(default_factory=dict)
    limits_failures: bool = False  # false for a rule on cost or time, which a task that always fails can meet


@dataclass(frozen=True, slots=True)
class Gate:
    passed: bool
    outcomes: list[Outcome]


def gate(
    run: RunReader,
    results: Results,
    requirements: Sequence[Requirement],
    baseline_path: Path | None,
    prices: PriceTable | None = None,
) -> Gate:
    """Check every requirement. Raise `BadInput` if nothing fails but the baseline cannot decide."""
    baseline = None if baseline_path is None else _read_baseline(baseline_path, run.path, results, prices)
    repeated = second_chances(run, results)
    planned = _planned(results)
    lost = [task for task in _planned(baseline) if task not in planned] if baseline else []
    outcomes = [_completeness(results, lost, repeated)]
    results = as_failures(results, repeated)
    if baseline is None:
        return _gate_of([*outcomes, *(_outcome(requirement, results, None) for requirement in requirements)])

    before, after = _graded(baseline), _graded(results)
    pairs = [(before[task], after[task]) for task in before if task in after]
    outcomes += [_outcome(rule, results, baseline) for rule in requirements if pairs or rule.baseline_factor is None]
    if problems := _baseline_problems(results, baseline):
        outcomes.append(Outcome("the baseline is comparable", False, "\n".join(problems)))
    elif pairs and not lost and not any(requirement.replaces_baseline_test for requirement in requirements):
        test = against_baseline(pairs)
        if test.result == "unknown" and all(outcome.met for outcome in outcomes):
            raise BadInput(f"--baseline {baseline_path} cannot decide: {test.detail}")
        new = [f"{name} ({tally_text(task.tally)})" for name, task in after.items() if name not in before]
        detail = test.detail + f"\nnew, and so not compared: {some(new)}" * bool(new)
        outcomes.append(Outcome("no worse than the baseline, beyond chance", test.result == "no worse", detail))
    return _gate_of(outcomes)


def assert_gate(path: Path, rules: Sequence[str], baseline_path: Path | None, prices: PriceTable) -> None:
    """Raise `AssertionError` with what is not met, unless the gate passes."""
    if not rules and baseline_path is None:
        raise BadInput("a gate needs a rule, such as 'pass^20>=0.9', or a baseline")
    with reading(path) as run:
        result = gate(run, read_results(run, prices), list(map(parse_requirement, rules)), baseline_path, prices)
    if not result.passed:
        lines = [f"{'met' if o.met else 'NOT MET'}: {o.requirement}: {o.detail}" for o in result.outcomes]
        raise AssertionError(printable("\n".join([f"{path} fails the gate", *lines])))


def _gate_of(outcomes: list[Outcome]) -> Gate:
    return Gate(all(outcome.met for outcome in outcomes), outcomes)


def _graded(results: Results) -> dict[str, TaskResults]:
    return {task.info.id: task for task in results.tasks if task.graded}


def _planned(results: Results) -> dict[str, TaskResults]:
    return {task.info.id: task for task in results.tasks if task.info.planned or task.attempts}


def _read_baseline(path: Path, run_path: Path, results: Results, prices: PriceTable | None) -> Results:
    with reading(path) as opened:
        baseline = read_results(opened, prices)
        if path.samefile(run_path) or _is_copy(results, baseline):
            raise BadInput(
                f"--baseline {path} holds the same attempts as {run_path}, so it could never fail the gate; "
                "name a run of the earlier agent, and give each run an --out of its own"
            )
        return as_failures(baseline, second_chances(opened, baseline))


def _is_copy(first: Results, second: Results) -> bool:
    """Recognise one run in two files, also after one of them was resumed or regraded."""
    ours, theirs = (
        {(a.task, a.number): a.seconds for task in run.tasks for a in task.graded} for run in (first, second)
    )
    shared = ours.keys() & theirs.keys()
    same_start = (first.info.started, first.info.agent) == (second.info.started, second.info.agent)
    return same_start and any(ours[slot] for slot in shared) and all(ours[slot] == theirs[slot] for slot in shared)


def _completeness(results: Results, lost: Sequence[str], repeated: Sequence[Attempt]) -> Outcome:
    """Require every planned attempt and every task of the baseline, and say what else limits the gate's meaning."""
    card = scorecard_of(results.info, results.tasks)
    lines, is_partial = [progress_text(card)], card.tasks < (card.suite_tasks or 0)
    if lost:
        lines.append(
            f"the baseline has {counted(len(lost), 'task')} that this run lacks: {some(lost)}. "
            "Run every task that it has, or make a new baseline"
        )
    elif is_partial:
        lines.append(f"the gate covers only {tasks_among(card.tasks, card.suite_tasks)}")
    if card.scripted:
        lines.append("the agent is scripted")
    if card.state_only and any(task.info.needs_judge for task in results.tasks):
        lines.append("rubrics were left out by --state-only")
    if replaced := sum(card.replaced_errors.values()):
        lines.append(f"{counted(replaced, 'earlier error')} since replaced")
    if repeated:
        causes = some(list(dict.fromkeys(attempt.error.party for attempt in repeated if attempt.error)))
        lines.append(
            f"counted as failed below: {counted(len(repeated), 'attempt')} that passed only when made again, after an "
            f"error ({causes}) that the agent may have caused. Mend the cause, and run with a new --out"
        )
    name = "the chosen tasks are complete" if is_partial and not lost else "the run is complete"
    return Outcome(name, card.complete and not lost, "\n".join(lines))


def _baseline_problems(results: Results, baseline: Results) -> list[str]:
    """List what would let a broken agent pass against this baseline. Other differences are logged as warnings."""
    by_remedy = defaultdict(list)
    for mismatch in mismatches({BASELINE: baseline, RUN: results}):
        if mismatch.prevents == "nothing":
            logger.warning("%s", mismatch.text)
        else:
            by_remedy[mismatch.remedy].append(mismatch.text)
    if results.info.scripted and not baseline.info.scripted:
        by_remedy["Run the agent itself."].append(f"{results.info.agent} is scripted, and the baseline's agent is not")
    planned, graded = _planned(baseline), _graded(baseline)
    if ungraded := [task for task in planned if task not in graded]:
        by_remedy["Resume the baseline."].append(f"it has no graded attempt at {some(ungraded)}")
    unchosen = [task for task in _planned(results) if task not in planned]
    if unchosen and len(baseline.tasks) < (baseline.info.suite_tasks or 0):
        by_remedy["Give both runs the same tasks."].append(f"it covers a part of its suite, without {some(unchosen)}")
    return [f"{'; '.join(texts)}. {remedy}" for remedy, texts in by_remedy.items()]


def _outcome(requirement: Requirement, results: Results, baseline: Results | None) -> Outcome:
    tasks = list(_planned(results).values())
    earlier: dict[str, TaskResults] = {}
    if requirement.baseline_factor is not None:
        if baseline is None:
            raise BadInput(f"--require {requirement.text}: name the baseline with --baseline RUN")
        shared = shared_tasks({RUN: results, BASELINE: baseline})
        # A rate is the better for every attempt. A count or a total would go by how many were made.
        tasks, matching = (shared if requirement.figure.startswith("pass") else equally_deep(shared)).values()
        earlier = {task.info.id: task for task in matching}

    verdicts: dict[str, tuple[bool, str]] = {}
    for name, group in _groups(requirement, results, tasks).items():
        card = scorecard_of(results.info, group)
        old = scorecard_of(baseline.info, [earlier[task.info.id] for task in group]) if baseline and earlier else None
        verdicts[name] = _verdict(requirement, card, old)
    if requirement.scope is None:
        return Outcome(requirement.text, *verdicts[""], limits_failures=requirement.limits_failures)
    kind = requirement.scope[0]
    short = [f"{name}: {detail}" for name, (met, detail) in verdicts.items() if not met]
    per_task = {name: None if met else detail for name, (met, detail) in verdicts.items()} if kind == "task" else {}
    detail = "\n".join(short) or f"holds for {some(list(verdicts))}"
    return Outcome(requirement.text, not short, detail, per_task, requirement.limits_failures)


def _verdict(requirement: Requirement, card: Scorecard, old: Scorecard | None) -> tuple[bool, str]:
    k = min(card.k, old.k) if old else card.k
    value, before = requirement.figure_in(card, k), requirement.figure_in(old, k) if old else None
    bound = requirement.bound(before)
    if value is None or bound is None:
        whose, lacking = (BASELINE, old) if value is not None and old else (RUN, card)
        hint = f" (it has k = {lacking.k})" if requirement.figure.startswith("pass") else ""
        return False, f"{whose} does not know {requirement.figure}{hint}"
    against = "" if before is None else f", and {before:.6g} in the baseline"
    return requirement.holds(value, bound), f"{requirement.figure} is {value:.6g}{against}"


def _groups(requirement: Requirement, results: Results, tasks: list[TaskResults]) -> dict[str, list[TaskResults]]:
    if requirement.scope is None:
        return {"": tasks}
    kind, glob = requirement.scope
    groups = defaultdict(list)
    for task in tasks:
        names = {"task": [task.info.id], "domain": [domain_of(task, results.info)], "tag": task.info.tags}[kind]
        for name in dict.fromkeys(names):
            groups[name].append(task)
    if not (matching := {name: group for name, group in groups.items() if name == glob or fnmatchcase(name, glob)}):
        raise BadInput(f"--require {requirement.text}: {unknown(kind, glob, groups)}")
    return matching
