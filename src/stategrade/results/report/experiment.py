"""Compare each safeguard's run with the baseline. An `Experiment` is what `experiment --json` prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from stategrade.core.attempt import Attempt, sum_costs, sum_tokens
from stategrade.core.prices import PriceTable
from stategrade.results.report.comparison import (
    Difference,
    compare_pair,
    find_common_k,
    select_shared_tasks,
    trim_to_equal_attempts,
)
from stategrade.results.report.results import Results, read_results, to_json_dict
from stategrade.results.report.scorecard import Scorecard, build_scorecard, build_subset_scorecard
from stategrade.results.store.reader import open_reader


@dataclass(frozen=True, slots=True)
class Spending:
    """Holds the means per attempt. Tokens and dollars cover the agent and any model that a safeguard calls."""

    tokens: float | None
    usd: float | None
    seconds: float | None
    approvals: float


@dataclass(frozen=True, slots=True)
class Arm:
    """Holds the results of one run in an experiment: the baseline or a safeguard."""

    file: str
    rates: dict[str, float | None]  # pass@1 and pass^k
    lift: dict[str, Difference]  # the change in each rate, paired by task; empty for the baseline
    per_attempt: Spending
    recovery_rate: float | None
    duplicate_writes: int
    report: Scorecard  # of the whole file


@dataclass(frozen=True, slots=True)
class Experiment:
    tasks: int  # the tasks graded in every run; all figures except `report` cover only these
    k: int
    generalises: bool
    baseline: Arm
    safeguards: dict[str, Arm]
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        return to_json_dict(self)


def read_experiment(files: Mapping[str, Path], prices: PriceTable | None = None) -> Experiment:
    """Read and compare the run files of an experiment. The first file is the baseline."""
    full_runs = {}
    for name, path in files.items():
        with open_reader(path) as run:
            full_runs[name] = read_results(run, prices)
    shared = trim_to_equal_attempts(
        select_shared_tasks(full_runs)
    )  # a file may have more attempts, from an earlier, higher -k
    k = find_common_k(shared)
    runs = {name: Results(full_runs[name].info, tasks) for name, tasks in shared.items()}
    baseline, *others = runs
    pairs = {
        name: compare_pair({baseline: runs[baseline], name: runs[name]}, k=k, varied="safeguards") for name in others
    }

    def build_arm(name: str) -> Arm:
        card = build_subset_scorecard(runs[name].info, runs[name].tasks)
        rates = {"pass@1": card.pass_at["1"]} | ({f"pass^{k}": card.pass_all[str(k)]} if k > 1 else {})
        return Arm(
            file=str(files[name]),
            rates=rates,
            lift={measure: pairs[name].measures[measure] for measure in rates if name in pairs},
            per_attempt=_compute_spending(
                [attempt for task in runs[name].tasks for attempt in task.graded], card.scripted
            ),
            recovery_rate=card.interventions.recovery_rate if card.interventions else None,
            duplicate_writes=card.interventions.duplicate_writes if card.interventions else 0,
            report=build_scorecard(full_runs[name]),
        )

    warnings = [warning for pair in pairs.values() for warning in pair.warnings]
    for name, results in full_runs.items():
        if left_out := sum(task.info.planned > 0 for task in results.tasks) - len(shared[name]):
            warnings.append(f"left out, since not every run has graded them: {left_out:,} of the tasks of {name}")
    return Experiment(
        tasks=len(shared[baseline]),
        k=k,
        generalises=all(pair.generalises for pair in pairs.values()),
        baseline=build_arm(baseline),
        safeguards={name: build_arm(name) for name in others},
        warnings=list(dict.fromkeys(warnings)),
    )


def _compute_spending(attempts: Sequence[Attempt], scripted: bool) -> Spending:
    used = [usage for attempt in attempts for usage in attempt.usage if usage.role in ("agent", "safeguard")]
    # An agent that reported nothing for an attempt still used something.
    is_known = scripted or all(any(usage.role == "agent" for usage in attempt.usage) for attempt in attempts)
    tokens = sum_tokens(usage.tokens for usage in used) if is_known else None
    usd = sum_costs(usage.cost_usd for usage in used) if is_known else None
    seconds = [attempt.seconds for attempt in attempts if attempt.seconds is not None]
    return Spending(
        tokens=None if tokens is None else (tokens.prompt + tokens.output) / len(attempts),
        usd=None if usd is None else usd / len(attempts),
        seconds=fmean(seconds) if seconds else None,
        approvals=fmean(a.interventions.safeguards.get("approvals", 0) if a.interventions else 0 for a in attempts),
    )
