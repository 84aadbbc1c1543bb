"""Counts the attempts that --stop-at-first-failure saves, on real runs of a scripted agent and on simulated models.

python benchmarks/early_stopping.py
"""

import tempfile
from pathlib import Path

import numpy as np

import stategrade

K = 20


def scripted(agent: str, folder: Path) -> None:
    whole, stopped = (
        stategrade.run("retail", agent, k=K, state_only=True, stop_at_first_failure=stop, out=folder / f"{agent}{stop}")
        for stop in (False, True)
    )
    full, short = whole.report(), stopped.report()
    print(
        f"{agent} (scripted) on retail: {short['attempts']:,} of {full['attempts']:,} attempts, "
        f"{1 - short['attempts'] / full['attempts']:.0%} saved; always {short['always']}, and {full['always']} in full"
    )


def simulated(name: str, passes: int, always: int, never: int, tasks: int = 507) -> None:
    """From published counts. The flaky tasks share the other passes evenly, each in a random order."""
    chance, flaky = np.random.default_rng(0), tasks - always - never
    shares = np.array_split(np.arange(passes - always * K), flaky)
    first_failures = [np.argmin(chance.permutation(np.arange(K) < len(share))) + 1 for share in shares]
    made = always * K + never + sum(first_failures)
    print(f"counts of {name}, simulated: {made:,} of {tasks * K:,} attempts, {1 - made / (tasks * K):.0%} saved")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for slips in (0.02, 0.1, 0.35):
            scripted(f"sloppy:{slips}", Path(scratch))
    simulated("GPT-5.4", passes=6627, always=128, never=45)
    simulated("Claude Opus 5", passes=6743, always=241, never=106)
