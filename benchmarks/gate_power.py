"""Simulates agents with known pass rates, and counts how often `--baseline` fails them.

python benchmarks/gate_power.py [alarms|power] [--repeats N]
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.typing import NDArray

from stategrade.core.attempt import Attempt
from stategrade.results.report.baseline import TaskPair, count_testable
from stategrade.results.report.results import TaskResults
from stategrade.results.stats.regression import has_regressed
from stategrade.results.store.records import TaskInfo

Rates = NDArray[np.float64]
Spread = Callable[[np.random.Generator, int, int], Rates]  # each task's true rate, given the number of tasks and k

SPREADS: dict[str, Spread] = {
    "mixed": lambda chance, tasks, k: chance.beta(0.55, 0.29, tasks),  # close to GPT-5.4's published counts
    "all at 50%": lambda chance, tasks, k: np.full(tasks, 0.5),
    "all at 95%": lambda chance, tasks, k: np.full(tasks, 0.95),
    # A flawless baseline is then common, and so are three failures: the worst case for the rule about those.
    "2 failures a run": lambda chance, tasks, k: np.full(tasks, max(0.5, 1 - 2 / (tasks * k))),
    "4 failures a run": lambda chance, tasks, k: np.full(tasks, max(0.5, 1 - 4 / (tasks * k))),
}
# The baseline's k as a multiple of the run's, and whether the baseline and the run stop at the first failure.
DESIGNS = {
    "equal k": (1, False, False),
    "baseline at 4 times the k": (4, False, False),
    "baseline at a quarter of the k": (0.25, False, False),
    "the run stops early": (1, False, True),
    "both stop early": (1, True, True),
}
_ATTEMPTS = {True: Attempt("", 0, "passed"), False: Attempt("", 0, "failed")}


def play(chance: np.random.Generator, rates: Rates, k: int, stops_early: bool = False) -> list[TaskResults]:
    tasks = []
    for passes in (chance.random((len(rates), k)) < rates[:, None]).tolist():
        made = passes[: passes.index(False) + 1] if stops_early and False in passes else passes
        tasks.append(TaskResults.of(TaskInfo("", k), [_ATTEMPTS[passed] for passed in made], stops_early))
    return tasks


def fails(baseline: list[TaskResults], run: list[TaskResults]) -> bool:
    pairs: list[TaskPair] = list(zip(baseline, run, strict=True))
    return has_regressed(count_testable(pairs))


def false_alarms(spread: str, tasks: int, k: int, repeats: int, design: str = "equal k") -> float:
    """Return the share of gates that an unchanged agent fails."""
    chance, alarms = np.random.default_rng([tasks, k]), 0
    factor, baseline_stops, run_stops = DESIGNS[design]
    for _ in range(repeats):
        rates = SPREADS[spread](chance, tasks, k)
        baseline = play(chance, rates, max(1, round(k * factor)), baseline_stops)
        alarms += fails(baseline, play(chance, rates, k, run_stops))
    return alarms / repeats


def _beside_mixed(old: list[float], new: list[float], tasks: int) -> Callable[..., tuple[Rates, Rates]]:
    def rates(chance: np.random.Generator) -> tuple[Rates, Rates]:
        others = SPREADS["mixed"](chance, tasks - len(old), 0)
        return np.append(old, others), np.append(new, others)

    return rates


def _scaled(factor: float, tasks: int) -> Callable[..., tuple[Rates, Rates]]:
    return lambda chance: (rates := SPREADS["mixed"](chance, tasks, 0), rates * factor)


def _from_flawless(new: list[float]) -> Callable[..., tuple[Rates, Rates]]:
    return lambda chance: (np.ones(len(new)), np.array(new))


DROPS = {
    "12 flawless tasks; 5 go to never": _from_flawless([0] * 5 + [1] * 7),
    "12 flawless tasks; 1 goes to never": _from_flawless([0] + [1] * 11),
    "20 flawless tasks; true pass^20 falls to 75%": _from_flawless([0.75 ** (1 / 20)] * 20),
    "20 flawless tasks; pass@1 falls to 95%": _from_flawless([0.95] * 20),
    "12 mixed tasks; 5 go from always to never": _beside_mixed([1] * 5, [0] * 5, 12),
    "100 mixed tasks; 1 goes from always to never": _beside_mixed([1], [0], 100),
    "100 mixed tasks; 3 go from always to never": _beside_mixed([1] * 3, [0] * 3, 100),
    "100 mixed tasks; 5 go from always to never, and 5 from never to always": _beside_mixed(
        [1] * 5 + [0] * 5, [0] * 5 + [1] * 5, 100
    ),
    "100 mixed tasks; 20 go from always to 90%": _beside_mixed([1] * 20, [0.9] * 20, 100),
    "20 mixed tasks; pass@1 falls from 65% to 55%": _scaled(55 / 65, 20),
    "100 mixed tasks; pass@1 falls from 65% to 60%": _scaled(60 / 65, 100),
}


def caught(drop: str, k: int, repeats: int) -> float:
    """Return the share of gates that fail after that drop."""
    chance = np.random.default_rng(k)
    return sum(fails(*(play(chance, rates, k) for rates in DROPS[drop](chance))) for _ in range(repeats)) / repeats


def print_alarms(repeats: int) -> None:
    sizes = [*product((1, 5, 20), (1, 2, 5, 20)), (1, 100), (100, 1), (100, 20)]
    cases = [("equal k", tasks, k) for tasks, k in sizes] + [(design, 12, 8) for design in list(DESIGNS)[1:]]
    print("design | tasks | k |", " | ".join(SPREADS))
    for design, tasks, k in cases:
        shares = (f"{false_alarms(spread, tasks, k, repeats, design):.1%}" for spread in SPREADS)
        print(design, tasks, k, *shares, sep=" | ", flush=True)


def print_power(repeats: int) -> None:
    depths = (1, 3, 5, 10, 20)
    print("drop", *(f"k = {k}" for k in depths), sep=" | ")
    for drop in DROPS:
        print(drop, *(f"{caught(drop, k, repeats):.0%}" for k in depths), sep=" | ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=["alarms", "power"])
    parser.add_argument("--repeats", type=int, help="by default 2,000 for alarms and 300 for power")
    given = parser.parse_args()
    if given.table != "power":
        print_alarms(given.repeats or 2000)
    if given.table != "alarms":
        print_power(given.repeats or 300)


if __name__ == "__main__":
    main()
