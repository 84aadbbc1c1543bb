"""Simulates agents whose true rates are known, and counts how often the intervals and `compare` are right.

python benchmarks/calibration.py [--repeats 2000]
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stategrade.results.stats import significance as paired
from stategrade.results.stats.intervals import estimate_differences, estimate_rates
from stategrade.results.stats.reliability import Tally, pass_all_curve, pass_at_curve

K = 20
Rates = NDArray[np.float64]


@dataclass(frozen=True)
class Population:
    name: str
    draw: Callable[[np.random.Generator, int], Rates]  # the true pass rate of each task


POPULATIONS = [
    Population("like GPT-5.4: Beta(0.55, 0.29)", lambda chance, tasks: chance.beta(0.55, 0.29, tasks)),
    Population("strong: Beta(1, 0.25)", lambda chance, tasks: chance.beta(1, 0.25, tasks)),
    Population("every task at 0.9", lambda chance, tasks: np.full(tasks, 0.9)),
]


def measures(tally: Tally) -> list[float]:
    return [tally.passes / tally.n, pass_at_curve(tally, K)[-1], pass_all_curve(tally, K)[-1]]


BY_PASSES = np.array([measures(Tally(K, passes)) for passes in range(K + 1)])


def truth(true_rates: Rates) -> Rates:
    return np.array([true_rates.mean(), 1 - ((1 - true_rates) ** K).mean(), (true_rates**K).mean()])


def simulate(population: Population, tasks: int, repeats: int, seed: int = 0) -> dict[str, float]:
    chance = np.random.default_rng(seed)
    many = population.draw(chance, 2_000_000)
    true, true_gap = truth(many), truth(many**1.5) - truth(many)
    covered, gap_covered, alarms = np.zeros(3), np.zeros(3), 0
    for _ in range(repeats):
        true_rates = population.draw(chance, tasks)
        first, equal, worse = (chance.binomial(K, p) for p in (true_rates, true_rates, true_rates**1.5))
        covered += [
            e.interval[0] <= t <= e.interval[1] for e, t in zip(estimate_rates(BY_PASSES[first]), true, strict=True)
        ]
        gaps = estimate_differences(BY_PASSES[worse] - BY_PASSES[first])
        gap_covered += [e.interval[0] <= t <= e.interval[1] for e, t in zip(gaps, true_gap, strict=True)]
        if tasks >= paired.MIN_TASKS_TO_GENERALISE:
            p_values = paired.compute_p_across_tasks(BY_PASSES[equal] - BY_PASSES[first])
        else:
            tallies = [(Tally(K, int(a)), Tally(K, int(b))) for a, b in zip(first, equal, strict=True)]
            p_values = paired.compute_p_within_tasks(tallies, measures)
        alarms += min(p_values) <= paired.SIGNIFICANCE_LEVEL
    names = ["pass@1", f"pass@{K}", f"pass^{K}"]
    return {
        **dict(zip(names, covered / repeats, strict=True)),
        **dict(zip((f"gap in {name}" for name in names), gap_covered / repeats, strict=True)),
        "false alarms": alarms / repeats,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    repeats = parser.parse_args().repeats
    for population in POPULATIONS:
        print(population.name)
        for tasks in (8, 20, 100, 507):
            shares = simulate(population, tasks, repeats)
            print(
                f"  {tasks:>3} tasks:", ", ".join(f"{name} {share:.1%}" for name, share in shares.items()), flush=True
            )


if __name__ == "__main__":
    main()
