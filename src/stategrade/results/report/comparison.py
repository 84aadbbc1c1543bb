"""Compare runs, paired by task. A `Comparison` is what `compare --json` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stategrade.core.errors import BadInput
from stategrade.core.prices import PriceTable
from stategrade.results.report.mismatches import (
    Mismatch,
    find_mismatches,
    find_selection_bias,
)
from stategrade.results.report.results import Results, TaskResults, read_results, to_json_dict
from stategrade.results.report.retried_errors import count_as_failures, find_retried_errors
from stategrade.results.report.scorecard import Scorecard, build_scorecard
from stategrade.results.stats import significance
from stategrade.results.stats.intervals import estimate_differences
from stategrade.results.stats.reliability import Tally, pass_all_curve, pass_at_curve
from stategrade.results.store.reader import open_reader

Verdict = Literal["better", "worse", "not distinguishable", "no verdict"]


@dataclass(frozen=True, slots=True)
class Difference:
    difference: float
    interval: tuple[float, float] | None
    p_value: float | None  # corrected for testing several measures; None if there is no verdict
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class TaskChange:
    task: str
    baseline: Tally
    run: Tally
    beyond_chance: bool


@dataclass(frozen=True, slots=True)
class PairComparison:
    """Holds the differences of `run` minus `baseline`, on the tasks that both have graded."""

    baseline: str
    run: str
    tasks: int
    k: int
    generalises: bool  # whether the verdict also speaks for similar tasks, which takes enough tasks
    verdict: Verdict | Literal["mixed"]
    measures: dict[str, Difference]
    better: list[TaskChange]
    worse: list[TaskChange]
    warnings: list[str]
    obstacles: list[str]  # the warnings that rule out a verdict
    remedies: list[str]


@dataclass(frozen=True, slots=True)
class Comparison:
    tasks: int  # the tasks graded in every run; `runs`, `rankings` and `frontier` cover only these
    k: int
    runs: dict[str, Scorecard]
    pairs: list[PairComparison]  # every pair of runs, with the earlier one as the baseline
    rankings: dict[str, list[str]]  # by measure, best first; empty like the next two unless every pair has a verdict
    flips: list[str]
    frontier: list[str]

    @property
    def warnings(self) -> list[str]:
        """Return the warnings of all pairs, without duplicates."""
        return list(dict.fromkeys(warning for pair in self.pairs for warning in pair.warnings))

    @property
    def is_ranked(self) -> bool:
        return not any(pair.obstacles for pair in self.pairs)

    def as_json(self) -> dict[str, Any]:
        return to_json_dict(self)


def read_named_runs(paths: Sequence[Path], prices: PriceTable) -> dict[str, Results]:
    """Read runs, keyed by file name, or by whole path where names repeat."""
    runs: dict[str, Results] = {}
    for path in paths:
        name = path.name if [other.name for other in paths].count(path.name) == 1 else str(path)
        while name in runs:
            name += " (again)"
        with open_reader(path) as run:
            results = read_results(run, prices)
            runs[name] = count_as_failures(results, find_retried_errors(run, results))
    return runs


def compare_runs(runs: Mapping[str, Results]) -> Comparison:
    shared = select_shared_tasks(runs)
    scorecards = {name: build_scorecard(Results(runs[name].info, tasks)) for name, tasks in shared.items()}
    k = min(card.k for card in scorecards.values())
    figures = {name: _get_headline_figures(card, k) for name, card in scorecards.items()}
    measures = [m for m in next(iter(figures.values())) if all(m in values for values in figures.values())]
    comparison = Comparison(
        tasks=len(next(iter(shared.values()))),
        k=k,
        runs=scorecards,
        pairs=[compare_pair({name: runs[name] for name in names}) for names in combinations(runs, 2)],
        rankings={measure: sorted(runs, key=lambda name: -figures[name][measure]) for measure in measures},
        flips=_describe_flips({name: {m: values[m] for m in measures} for name, values in figures.items()}),
        frontier=_find_frontier(scorecards),
    )
    if comparison.is_ranked:
        return comparison
    return replace(comparison, rankings={measure: [] for measure in measures}, flips=[], frontier=[])


def select_shared_tasks(runs: Mapping[str, Results]) -> dict[str, list[TaskResults]]:
    """Return each run's results for the tasks that all runs have graded, in the same order."""
    graded = {name: {task.info.id: task for task in run.tasks if task.graded} for name, run in runs.items()}
    ids = [task for task in next(iter(graded.values())) if all(task in tasks for tasks in graded.values())]
    if not ids:
        raise BadInput(f"{' and '.join(runs)} have no graded task in common, so they cannot be compared")
    return {name: [tasks[task] for task in ids] for name, tasks in graded.items()}


def find_common_k(shared: Mapping[str, Sequence[TaskResults]]) -> int:
    """Return the highest k that every task of every run supports."""
    return min(task.max_k for tasks in shared.values() for task in tasks)


def trim_to_equal_attempts(shared: Mapping[str, Sequence[TaskResults]]) -> dict[str, list[TaskResults]]:
    """Drop the attempts that another run never planned, because more attempts make more tasks look flaky."""
    k = find_common_k(shared)
    limits = [max(k, min(task.info.planned for task in same)) for same in zip(*shared.values(), strict=True)]

    def trim(task: TaskResults, planned: int) -> TaskResults:
        attempts = [attempt for attempt in task.attempts if attempt.number < planned]
        trimmed = TaskResults.of(replace(task.info, planned=planned), attempts, task.stopped_early)
        return trimmed if trimmed.max_k >= k else task

    return {name: list(map(trim, tasks, limits)) for name, tasks in shared.items()}


def compare_pair(runs: Mapping[str, Results], *, k: int | None = None, varied: str | None = None) -> PairComparison:
    """Compare the second of two runs with the first. `varied` names a condition that differs on purpose."""
    (baseline, before), (run, after) = select_shared_tasks(runs).items()
    k = k or min(task.max_k for task in before + after)
    stopped_early = before[0].stopped_early or after[0].stopped_early
    names = ["pass@1"]
    if k > 1:
        names += [f"pass^{k}"] if stopped_early else [f"pass@{k}", f"pass^{k}"]

    def select_measures(pass_at: Sequence[float], pass_all: Sequence[float]) -> list[float]:
        values = {f"pass@{k}": pass_at[-1], f"pass^{k}": pass_all[-1], "pass@1": pass_all[0]}
        return [values[name] for name in names]

    old = np.array([select_measures(task.pass_at(k), task.pass_all(k)) for task in before])
    new = np.array([select_measures(task.pass_at(k), task.pass_all(k)) for task in after])
    tallies = [(first.tally, second.tally) for first, second in zip(before, after, strict=True)]
    generalises = len(tallies) >= significance.MIN_TASKS_TO_GENERALISE or stopped_early
    if generalises:
        p_values = significance.compute_p_across_tasks(new - old)
    else:
        p_values = significance.compute_p_within_tasks(
            tallies, lambda tally: select_measures(pass_at_curve(tally, k), pass_all_curve(tally, k))
        )

    unfair = [
        *find_mismatches(runs, varied),
        *_find_unequal_attempts({baseline: before, run: after}),
        *find_selection_bias(runs),
    ]
    obstacles = [mismatch for mismatch in unfair if mismatch.prevents == "verdicts"]
    measures = {}
    for name, estimate, p_value in zip(names, estimate_differences(new - old), p_values, strict=True):
        if obstacles:
            measures[name] = Difference(estimate.value, None, None, "no verdict")
        else:
            measures[name] = Difference(
                estimate.value, estimate.interval, p_value, _decide_verdict(estimate.value, p_value)
            )

    # Fisher's test is not valid after an early stop. There, a task has changed if its pass^k has.
    significant = (
        [False] * len(tallies) if stopped_early or obstacles else significance.find_significant_changes(tallies)
    )
    gaps = (new - old)[:, -1 if stopped_early else 0]
    changes = [
        (gap, TaskChange(task.info.id, *pair, is_significant))
        for gap, task, pair, is_significant in zip(gaps, before, tallies, significant, strict=True)
    ]
    changes.sort(key=lambda entry: -abs(entry[0]))
    verdicts = {measure.verdict for measure in measures.values()} - {"not distinguishable"}
    return PairComparison(
        baseline=baseline,
        run=run,
        tasks=len(tallies),
        k=k,
        generalises=generalises,
        verdict="mixed" if len(verdicts) > 1 else next(iter(verdicts), "not distinguishable"),
        measures=measures,
        better=[change for gap, change in changes if gap > 0],
        worse=[change for gap, change in changes if gap < 0],
        warnings=[mismatch.text for mismatch in unfair],
        obstacles=[mismatch.text for mismatch in obstacles],
        remedies=list(dict.fromkeys(mismatch.remedy for mismatch in obstacles)),
    )


def _find_unequal_attempts(shared: Mapping[str, Sequence[TaskResults]]) -> list[Mismatch]:
    planned = {name: sum(task.info.planned for task in tasks) for name, tasks in shared.items()}
    if len(set(planned.values())) == 1:
        return []
    counts = ", ".join(f"{count:,} in {name}" for name, count in planned.items())
    text = f"the numbers of attempts differ: {counts}, so `always` and the cost of a dependable task do not compare"
    return [Mismatch(text)]


def _decide_verdict(difference: float, p_value: float) -> Verdict:
    if p_value > significance.SIGNIFICANCE_LEVEL:
        return "not distinguishable"
    return "better" if difference > 0 else "worse"


def _get_headline_figures(card: Scorecard, k: int) -> dict[str, float]:
    figures = {"pass@1": card.pass_at["1"]}
    if k > 1:
        figures |= {f"pass@{k}": card.pass_at[str(k)], f"pass^{k}": card.pass_all[str(k)]}
    return {measure: round(value, 12) for measure, value in figures.items() if value is not None}


def _describe_flips(figures: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Describe each pair of runs whose order depends on the measure."""
    flips = []
    for first, second in combinations(figures, 2):
        ahead, behind = (
            " and ".join(measure for measure, value in figures[one].items() if value > figures[other][measure])
            for one, other in ((first, second), (second, first))
        )
        if ahead and behind:
            flips.append(f"{first} is ahead on {ahead}, and {second} on {behind}")
    return flips


def _find_frontier(cards: Mapping[str, Scorecard]) -> list[str]:
    """Return the priced runs that no other run beats on both cost per success and pass@1, cheapest first."""
    points = {
        name: (round(card.cost_usd.per_success, 12), -round(card.pass_at["1"] or 0, 12))
        for name, card in cards.items()
        if card.cost_usd.per_success is not None
    }
    beaten = {
        name
        for name, point in points.items()
        if any(other != point and other[0] <= point[0] and other[1] <= point[1] for other in points.values())
    }
    return sorted((name for name in points if name not in beaten), key=points.__getitem__)
