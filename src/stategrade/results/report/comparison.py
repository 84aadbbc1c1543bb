"""Runs against each other, paired by task. A `Comparison` is what `compare --json` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, permutations
from pathlib import Path
from typing import Any, Literal

import numpy as np

from stategrade.core.errors import BadInput
from stategrade.core.prices import PriceTable
from stategrade.core.task import sample_tasks
from stategrade.results.report.mismatches import Mismatch, as_failures, mismatches, second_chances
from stategrade.results.report.results import Results, TaskResults, as_plain, read_results
from stategrade.results.report.scorecard import Scorecard, scorecard
from stategrade.results.stats import significance
from stategrade.results.stats.intervals import differences
from stategrade.results.stats.reliability import Tally, pass_all_curve, pass_at_curve
from stategrade.results.stats.significance import LEVEL
from stategrade.results.store.reader import reading


# MERGED: Detects that one run's tasks were chosen by another run's results.
#
# Tasks that are picked because they failed tend to do better the next time, even with the same agent. A run file does not
# say why its tasks were chosen, so this goes by the results.
def selection_bias(two: Mapping[str, Results]) -> list[Mismatch]:
    """Return a mismatch for each run whose tasks look chosen by the results of the other."""
    return [
        Mismatch(
            f"the tasks of {name} look chosen by their results in {source}, which biases the difference",
            "verdicts",
            "Run the same tasks in both: the whole suite, a --sample, or these tasks once more "
            f"with the agent of {source} and another --seed.",
        )
        for source, name in permutations(two)
        if _is_chosen_by(two[source], two[name])
    ]


def _is_chosen_by(source: Results, run: Results) -> bool:
    planned = {task.info.id for task in run.tasks if task.info.planned or task.attempts}
    rates = {task.info.id: task.tally.passes / task.tally.n for task in source.tasks if task.graded}
    kept = [rate for task, rate in rates.items() if task in planned]
    left = [rate for task, rate in rates.items() if task not in planned]
    if not (kept and left) or len(set(rates.values())) == 1 or _is_older(run, source):
        return False
    if planned == sample_tasks({task.info.id: task.info.domain for task in source.tasks}, len(planned)):
        return False
    only_failures, the_best = max(kept) < 1 == max(left), min(kept) > max(left)
    return only_failures or the_best or max(kept) < min(left) or _rank_differently(kept, left)


def _is_older(run: Results, other: Results) -> bool:
    """Compare the starts, unless another harness wrote one in a form of its own."""
    ours, theirs = (None if each.info.imported_from else each.info.started for each in (run, other))
    return bool(ours and theirs and ours < theirs)


def _rank_differently(kept: Sequence[float], left: Sequence[float]) -> bool:
    from scipy.stats import mannwhitneyu  # slow to import, and most comparisons never get here

    return bool(mannwhitneyu(kept, left, method="asymptotic").pvalue <= LEVEL)


Verdict = Literal["better", "worse", "not distinguishable", "no verdict"]


@dataclass(frozen=True, slots=True)
class Difference:
    difference: float
    interval: tuple[float, float] | None
    p_value: float | None  # with allowance for the other measures; None with no verdict
    verdict: Verdict


@dataclass(frozen=True, slots=True)
class TaskChange:
    task: str
    baseline: Tally
    run: Tally
    beyond_chance: bool


@dataclass(frozen=True, slots=True)
class Pairing:
    """`run` less `baseline`, on the tasks that both have graded."""

    baseline: str
    run: str
    tasks: int
    k: int
    generalises: bool  # to other tasks like these; with few tasks the verdict is about those alone
    verdict: Verdict | Literal["mixed"]
    measures: dict[str, Difference]
    better: list[TaskChange]
    worse: list[TaskChange]
    warnings: list[str]
    obstacles: list[str]  # the warnings that rule out a verdict
    remedies: list[str]


@dataclass(frozen=True, slots=True)
class Comparison:
    tasks: int  # that every run has graded; `runs`, `rankings` and `frontier` are about these
    k: int
    runs: dict[str, Scorecard]
    pairs: list[Pairing]  # the first run is the baseline of the first ones
    rankings: dict[str, list[str]]  # by measure, best first; empty like the next two unless every pair has a verdict
    flips: list[str]
    frontier: list[str]

    @property
    def warnings(self) -> list[str]:
        """Those of all pairs, each once."""
        return list(dict.fromkeys(warning for pair in self.pairs for warning in pair.warnings))

    @property
    def is_ranked(self) -> bool:
        return not any(pair.obstacles for pair in self.pairs)

    def as_json(self) -> dict[str, Any]:
        return as_plain(self)


def named_runs(paths: Sequence[Path], prices: PriceTable) -> dict[str, Results]:
    """Under their files' names, or their whole paths where names repeat."""
    runs: dict[str, Results] = {}
    for path in paths:
        name = path.name if [other.name for other in paths].count(path.name) == 1 else str(path)
        while name in runs:
            name += " (again)"
        with reading(path) as run:
            results = read_results(run, prices)
            runs[name] = as_failures(results, second_chances(run, results))
    return runs


def compare(runs: Mapping[str, Results]) -> Comparison:
    shared = shared_tasks(runs)
    cards = {name: scorecard(Results(runs[name].info, tasks)) for name, tasks in shared.items()}
    k = min(card.k for card in cards.values())
    figures = {name: _headline_figures(card, k) for name, card in cards.items()}
    measures = [m for m in next(iter(figures.values())) if all(m in known for known in figures.values())]
    comparison = Comparison(
        tasks=len(next(iter(shared.values()))),
        k=k,
        runs=cards,
        pairs=[pairing({name: runs[name] for name in names}) for names in combinations(runs, 2)],
        rankings={measure: sorted(runs, key=lambda name: -figures[name][measure]) for measure in measures},
        flips=_flips({name: {m: known[m] for m in measures} for name, known in figures.items()}),
        frontier=_frontier(cards),
    )
    if comparison.is_ranked:
        return comparison
    return replace(comparison, rankings={measure: [] for measure in measures}, flips=[], frontier=[])


def shared_tasks(runs: Mapping[str, Results]) -> dict[str, list[TaskResults]]:
    """Each run's results at the tasks that all have graded, in one order."""
    graded = {name: {task.info.id: task for task in run.tasks if task.graded} for name, run in runs.items()}
    ids = [task for task in next(iter(graded.values())) if all(task in tasks for tasks in graded.values())]
    if not ids:
        raise BadInput(f"{' and '.join(runs)} have no graded task in common, so they cannot be compared")
    return {name: [tasks[task] for task in ids] for name, tasks in graded.items()}


def common_depth(shared: Mapping[str, Sequence[TaskResults]]) -> int:
    """The highest k that every task of every run supports."""
    return min(task.depth for tasks in shared.values() for task in tasks)


def equally_deep(shared: Mapping[str, Sequence[TaskResults]]) -> dict[str, list[TaskResults]]:
    """Without the attempts that another run never planned. More attempts make more tasks flaky."""
    k = common_depth(shared)
    limits = [max(k, min(task.info.planned for task in same)) for same in zip(*shared.values(), strict=True)]

    def up_to(task: TaskResults, planned: int) -> TaskResults:
        attempts = [attempt for attempt in task.attempts if attempt.number < planned]
        trimmed = TaskResults.of(replace(task.info, planned=planned), attempts, task.stopped_early)
        return trimmed if trimmed.depth >= k else task

    return {name: list(map(up_to, tasks, limits)) for name, tasks in shared.items()}


def pairing(two: Mapping[str, Results], *, k: int | None = None, varied: str | None = None) -> Pairing:
    (baseline, before), (run, after) = shared_tasks(two).items()
    k = k or min(task.depth for task in before + after)
    stopped_early = before[0].stopped_early or after[0].stopped_early
    names = ["pass@1"] if k == 1 else ["pass@1", f"pass^{k}"] if stopped_early else ["pass@1", f"pass@{k}", f"pass^{k}"]

    def measured(pass_at: Sequence[float], pass_all: Sequence[float]) -> list[float]:
        known = {f"pass@{k}": pass_at[-1], f"pass^{k}": pass_all[-1], "pass@1": pass_all[0]}
        return [known[name] for name in names]

    old, new = (np.array([measured(t.pass_at(k), t.pass_all(k)) for t in tasks]) for tasks in (before, after))
    tallies = [(first.tally, second.tally) for first, second in zip(before, after, strict=True)]
    generalises = len(tallies) >= significance.FEWEST_TO_GENERALISE or stopped_early
    p_values = (
        significance.across_tasks(new - old)
        if generalises
        else significance.within_tasks(
            tallies, lambda tally: measured(pass_at_curve(tally, k), pass_all_curve(tally, k))
        )
    )
    unfair = [*mismatches(two, varied), *_unequal_attempts({baseline: before, run: after}), *selection_bias(two)]
    obstacles = [mismatch for mismatch in unfair if mismatch.prevents == "verdicts"]
    measures = {
        name: Difference(estimate.value, None, None, "no verdict")
        if obstacles
        else Difference(estimate.value, estimate.interval, p_value, _verdict(estimate.value, p_value))
        for name, estimate, p_value in zip(names, differences(new - old), p_values, strict=True)
    }
    # Counts that stop at the first failure fit no such test. There, a task has changed if it lost or won "always".
    certain = [False] * len(tallies) if stopped_early or obstacles else significance.changed_beyond_chance(tallies)
    gaps = (new - old)[:, -1 if stopped_early else 0]
    changes = [
        (gap, TaskChange(t.info.id, *pair, sure))
        for gap, t, pair, sure in zip(gaps, before, tallies, certain, strict=True)
    ]
    changes.sort(key=lambda entry: -abs(entry[0]))
    found = {measure.verdict for measure in measures.values()} - {"not distinguishable"}
    return Pairing(
        baseline=baseline,
        run=run,
        tasks=len(tallies),
        k=k,
        generalises=generalises,
        verdict="mixed" if len(found) > 1 else found.pop() if found else "not distinguishable",
        measures=measures,
        better=[change for gap, change in changes if gap > 0],
        worse=[change for gap, change in changes if gap < 0],
        warnings=[mismatch.text for mismatch in unfair],
        obstacles=[mismatch.text for mismatch in obstacles],
        remedies=list(dict.fromkeys(mismatch.remedy for mismatch in obstacles)),
    )


def _unequal_attempts(shared: Mapping[str, Sequence[TaskResults]]) -> list[Mismatch]:
    planned = {name: sum(task.info.planned for task in tasks) for name, tasks in shared.items()}
    if len(set(planned.values())) == 1:
        return []
    counts = ", ".join(f"{count:,} in {name}" for name, count in planned.items())
    text = f"the numbers of attempts differ: {counts}, so `always` and the cost of a dependable task do not compare"
    return [Mismatch(text)]


def _verdict(difference: float, p_value: float) -> Verdict:
    return "not distinguishable" if p_value > significance.LEVEL else "better" if difference > 0 else "worse"


def _headline_figures(card: Scorecard, k: int) -> dict[str, float]:
    figures = {"pass@1": card.pass_at["1"]}
    if k > 1:
        figures |= {f"pass@{k}": card.pass_at[str(k)], f"pass^{k}": card.pass_all[str(k)]}
    return {measure: round(value, 12) for measure, value in figures.items() if value is not None}


def _flips(figures: Mapping[str, Mapping[str, float]]) -> list[str]:
    flips = []
    for first, second in combinations(figures, 2):
        ahead, behind = (
            " and ".join(measure for measure, value in figures[one].items() if value > figures[other][measure])
            for one, other in ((first, second), (second, first))
        )
        if ahead and behind:
            flips.append(f"{first} is ahead on {ahead}, and {second} on {behind}")
    return flips


def _frontier(cards: Mapping[str, Scorecard]) -> list[str]:
    """The runs that no other beats on both cost per success and pass@1, cheapest first. An unpriced run is off it."""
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
