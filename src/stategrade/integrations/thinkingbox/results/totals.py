"""The figures of `tb agg`, under the keys of its JSON. There a system error is an attempt that did not pass."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stategrade.core.attempt import Status
from stategrade.core.phrases import counted
from stategrade.integrations.thinkingbox.results.posterior import Posterior
from stategrade.integrations.thinkingbox.results.shapes import Result
from stategrade.results.stats.reliability import Tally, pass_all_curve

_KS = (1, 5, 10, 20, 50, 100)
_SURE = 0.95
_MEASURES: dict[str, Callable[[Result], float]] = {
    "assistant_turns": lambda result: sum(message.role == "assistant" for message in result.messages),
    "user_turns": lambda result: sum(message.role == "user" for message in result.messages),
    "tool_turns": lambda result: sum(message.is_tool_answer for message in result.messages),
    "output_tokens": lambda result: sum(usage.output_tokens for usage in result.usage or ()),
    "reasoning_tokens": lambda result: sum(u.output_tokens_details.reasoning_tokens for u in result.usage or ()),
    "char_lengths": lambda result: sum(len(message.content) for message in result.messages if message.role),
    "exec_time": lambda result: result.metadata.execution_time or 0.0,
}


@dataclass
class TaskTotals:
    counts: Counter[Status] = field(default_factory=Counter)
    measured: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in _MEASURES})

    @property
    def tally(self) -> Tally:
        return Tally(self.counts.total(), self.counts["passed"])


Totals = Mapping[str, TaskTotals]


def totals_of(results: Iterable[Result]) -> Totals:
    totals: dict[str, TaskTotals] = defaultdict(TaskTotals)
    for result in results:
        task = totals[result.uid]
        task.counts[result.status] += 1
        for name, measure in _MEASURES.items():
            task.measured[name].append(measure(result))
    return dict(totals)


def figures(totals: Totals) -> dict[str, Any]:
    return {"per_test": [_row(uid, task) for uid, task in totals.items()], "metrics": _metrics(totals)}


def unbiased_pass_all(totals: Totals) -> list[tuple[int, float]]:
    """pass^k as the rest of stategrade means it. At k = 1 the two estimates are one."""
    return _curve(totals, lambda tally, k: pass_all_curve(tally, k)[-1])[1:]


def cautions(totals: Totals) -> Iterator[str]:
    """What the figures do not say themselves."""
    if errors := sum(task.counts["error"] for task in totals.values()):
        yield f"the rates count {counted(errors, 'attempt')} with a system error or no test result as not passed"
    if len(sizes := {task.tally.n for task in totals.values()}) > 1:
        yield (
            f"the tests have from {min(sizes)} to {max(sizes)} runs, so the runs per test are the first test's, "
            "and pass@k and pass^k are left out"
        )


def _row(uid: str, task: TaskTotals) -> dict[str, Any]:
    tally = task.tally
    in_zone = Posterior(tally.passes, tally.n).chance_in_zone()
    return {
        "uid": uid,
        "runs": tally.n,
        "passed": tally.passes,
        "failed": task.counts["failed"],
        "error": task.counts["error"],
        **{name: _spread(values) for name, values in task.measured.items()},
        "success_pct": tally.passes / tally.n,
        "in_goldilocks_zone": in_zone >= _SURE,
        "likelihood_in_goldilocks_zone": in_zone,
    }


def _spread(values: Sequence[float]) -> dict[str, float]:
    mean = sum(values) / len(values)
    return {"avg_val": mean, "min_val": float(min(values)), "max_val": float(max(values)), "count": len(values)}


def _metrics(totals: Totals) -> dict[str, Any]:
    tallies = [task.tally for task in totals.values()]
    runs, passes = sum(tally.n for tally in tallies), sum(tally.passes for tally in tallies)
    low, high = Posterior(passes, runs).interval() if runs else (0.0, 0.0)
    return {
        "num_tests": len(tallies),
        "runs_per_test": tallies[0].n if tallies else -1,
        "total_runs": runs,
        "mean_pass": passes / runs if runs else 0.0,
        "mean_pass_ci_low": low,
        "mean_pass_ci_high": high,
        "unbiased_pass_at_k": _curve(totals, _pass_at),
        "pass_power_k": _curve(totals, lambda tally, k: (tally.passes / tally.n) ** k),
    }


def _pass_at(tally: Tally, k: int) -> float:
    """The value of `pass_at_curve`, as a product over the passes: its last bit decides how 0.125 is printed."""
    failures = tally.n - tally.passes
    return 1.0 if failures < k else 1.0 - math.prod(1 - k / left for left in range(failures + 1, tally.n + 1))


def _curve(totals: Totals, estimate: Callable[[Tally, int], float]) -> list[tuple[int, float]]:
    """Empty unless every task has as many attempts."""
    tallies = [task.tally for task in totals.values()]
    if len({tally.n for tally in tallies}) != 1:
        return []
    return [(k, sum(estimate(tally, k) for tally in tallies) / len(tallies)) for k in _KS if k <= tallies[0].n]
