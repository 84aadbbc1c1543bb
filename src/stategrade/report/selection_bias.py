"""Detects that one run's tasks were chosen by another run's results.

Tasks that are picked because they failed tend to do better the next time, even with the same agent. A run file does not
say why its tasks were chosen, so this goes by the results.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations

from stategrade.core.sampling import sample_tasks
from stategrade.report.mismatches import Mismatch
from stategrade.report.results import Results
from stategrade.stats.paired import LEVEL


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
