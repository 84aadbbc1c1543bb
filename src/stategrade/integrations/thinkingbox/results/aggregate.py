"""Compute and format the statistics that `tb agg` and `tb sbs` print.

Scripts read this output, so its keys, columns, lines and arithmetic are ThinkingBox's. In particular, `tb agg` counts a
system error as an attempt that did not pass.
"""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich import box
from rich.table import Column, Table
from rich.text import Text
from scipy.special import betainc, betaincinv, betaln

from stategrade.core.attempt import Status
from stategrade.core.formatting import escape_controls, format_count
from stategrade.integrations.thinkingbox.messages import Text as TextMessage
from stategrade.integrations.thinkingbox.messages import ToolResponse
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.stats.reliability import Tally, pass_all_curve

logger = logging.getLogger(__name__)

Floats = NDArray[np.float64]
_ZONE = (1 / 16, 15 / 16)  # the "Goldilocks zone" of pass rates: neither hopeless nor trivial
_NODES = 200
_KS = (1, 5, 10, 20, 50, 100)
_ZONE_CONFIDENCE = 0.95


def _list_texts(result: Result) -> list[TextMessage]:
    return [message for message in result.messages if isinstance(message, TextMessage)]


_MEASURES: dict[str, Callable[[Result], float]] = {
    "assistant_turns": lambda result: sum(text.role == "assistant" for text in _list_texts(result)),
    "user_turns": lambda result: sum(text.role == "user" for text in _list_texts(result)),
    "tool_turns": lambda result: sum(isinstance(message, ToolResponse) for message in result.messages),
    "output_tokens": lambda result: sum(usage.output_tokens for usage in result.usage or ()),
    "reasoning_tokens": lambda result: sum(usage.reasoning_tokens for usage in result.usage or ()),
    "char_lengths": lambda result: sum(len(text.content) for text in _list_texts(result)),
    "exec_time": lambda result: result.metadata.execution_time or 0.0,
}
_COUNTS = {"runs": "Runs", "passed": "Pass", "failed": "Fail", "error": "Error"}
_SPREADS = {
    "assistant_turns": "Ast",
    "user_turns": "Usr",
    "tool_turns": "TC",
    "output_tokens": "OutTkns",
    "reasoning_tokens": "ReaTkns",
    "char_lengths": "CharLength",
    "exec_time": "ExecTime",
}


@dataclass(frozen=True, slots=True)
class Posterior:
    """Is the beta posterior of a pass rate under Jeffreys' prior, which ThinkingBox uses for all its inference."""

    passes: int
    n: int

    @property
    def _shape(self) -> tuple[float, float]:
        return self.passes + 0.5, self.n - self.passes + 0.5

    def interval(self) -> tuple[float, float]:
        """Return the central 95% credible interval."""
        tail = (1 - 0.95) / 2
        return float(betaincinv(*self._shape, tail)), float(betaincinv(*self._shape, 1 - tail))

    def chance_in_zone(self) -> float:
        return float(betainc(*self._shape, _ZONE[1]) - betainc(*self._shape, _ZONE[0]))

    def chance_above(self, other: "Posterior") -> float:
        """Return the probability that this rate exceeds the other.

        Like ThinkingBox, this integrates over rates. The result is slightly low if every attempt passed.
        """
        (a, b), (rates, weights) = self._shape, _quadrature()
        density = np.exp((a - 1) * np.log(rates) + (b - 1) * np.log1p(-rates) - betaln(a, b))
        return float(weights @ (density * betainc(*other._shape, rates)))

    def chance_ahead_by(self, other: "Posterior", lead: float) -> float:
        """Return the probability that this rate exceeds the other by `lead`.

        ThinkingBox estimates it from unseeded samples. Integrating over quantiles gives the same answer every time.
        """
        quantiles, weights = _quadrature()
        rates = betaincinv(*self._shape, quantiles)
        return float(weights @ betainc(*other._shape, np.clip(rates - lead, 0, 1)))


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Return the nodes and weights of Gauss-Legendre quadrature on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


@dataclass
class TaskTotals:
    """This class counts one test's results by status, and lists each measure's value for each result."""

    counts: Counter[Status] = field(default_factory=Counter)
    measured: dict[str, list[float]] = field(default_factory=lambda: {name: [] for name in _MEASURES})

    @property
    def tally(self) -> Tally:
        return Tally(self.counts.total(), self.counts["passed"])


Totals = Mapping[str, TaskTotals]


def total_by_test(results: Iterable[Result]) -> Totals:
    totals: dict[str, TaskTotals] = defaultdict(TaskTotals)
    for result in results:
        task = totals[result.uid]
        task.counts[result.status] += 1
        for name, measure in _MEASURES.items():
            task.measured[name].append(measure(result))
    return dict(totals)


def compute_figures(totals: Totals) -> dict[str, Any]:
    """Return the statistics as `tb agg --output-format json` prints them."""
    return {
        "per_test": [_build_task_row(uid, task) for uid, task in totals.items()],
        "metrics": _compute_metrics(totals),
    }


def compute_unbiased_pass_all(totals: Totals) -> list[tuple[int, float]]:
    """Return the unbiased pass^k that the rest of stategrade reports. At k = 1 it equals the plug-in one."""
    return _compute_curve(totals, lambda tally, k: pass_all_curve(tally, k)[-1])[1:]


def list_warnings(totals: Totals) -> Iterator[str]:
    """Yield warnings about what the figures hide."""
    if errors := sum(task.counts["error"] for task in totals.values()):
        yield f"the rates count {format_count(errors, 'attempt')} with a system error or no test result as not passed"
    if len(sizes := {task.tally.n for task in totals.values()}) > 1:
        yield (
            f"the tests have from {min(sizes)} to {max(sizes)} runs, so the runs per test are the first test's, "
            "and pass@k and pass^k are left out"
        )


def _build_task_row(uid: str, task: TaskTotals) -> dict[str, Any]:
    tally = task.tally
    in_zone = Posterior(tally.passes, tally.n).chance_in_zone()
    return {
        "uid": uid,
        "runs": tally.n,
        "passed": tally.passes,
        "failed": task.counts["failed"],
        "error": task.counts["error"],
        **{name: _summarise(values) for name, values in task.measured.items()},
        "success_pct": tally.passes / tally.n,
        "in_goldilocks_zone": in_zone >= _ZONE_CONFIDENCE,
        "likelihood_in_goldilocks_zone": in_zone,
    }


def _summarise(values: Sequence[float]) -> dict[str, float]:
    mean = sum(values) / len(values)
    return {"avg_val": mean, "min_val": float(min(values)), "max_val": float(max(values)), "count": len(values)}


def _compute_metrics(totals: Totals) -> dict[str, Any]:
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
        "unbiased_pass_at_k": _compute_curve(totals, _estimate_pass_at),
        "pass_power_k": _compute_curve(totals, lambda tally, k: (tally.passes / tally.n) ** k),
    }


def _estimate_pass_at(tally: Tally, k: int) -> float:
    """Return the unbiased pass@k.

    This equals `pass_at_curve`, but uses ThinkingBox's product, because the last bit decides how 0.125 is rounded.
    """
    failures = tally.n - tally.passes
    return 1.0 if failures < k else 1.0 - math.prod(1 - k / left for left in range(failures + 1, tally.n + 1))


def _compute_curve(totals: Totals, estimate: Callable[[Tally, int], float]) -> list[tuple[int, float]]:
    """Return the mean estimate for each k, or nothing if the tests have different numbers of attempts."""
    tallies = [task.tally for task in totals.values()]
    if len({tally.n for tally in tallies}) != 1:
        return []
    return [(k, sum(estimate(tally, k) for tally in tallies) / len(tallies)) for k in _KS if k <= tallies[0].n]


def build_task_table(rows: Sequence[Mapping[str, Any]], *, concise: bool) -> Table:
    """Return the table of `tb agg`, with a row for each test."""
    spreads = {} if concise else _SPREADS

    def cells(row: Mapping[str, Any]) -> Iterator[str]:
        yield row["uid"]
        yield from (str(row[key]) for key in _COUNTS)
        for key in spreads:
            digits = 2 if key == "exec_time" else 0
            mean, least, most = (f"{row[key][f'{part}_val']:.{digits}f}" for part in ("avg", "min", "max"))
            yield f"{mean} ({least}-{most})"
        yield f"{row['success_pct'] * 100:.2f}"
        yield "YES" if row["in_goldilocks_zone"] else "NO"
        yield f"{row['likelihood_in_goldilocks_zone']:.2f}"

    averages = [f"Avg-{name}(min,max)" for name in spreads.values()]
    return _build_table(
        "Test Results", [*_COUNTS.values(), *averages, "Success%", "GZ@95%", "P(GZ|Data)"], map(cells, rows)
    )


def format_metrics(metrics: Mapping[str, Any]) -> Iterator[str]:
    """Yield the summary lines below that table."""
    yield f"Number of tests: {metrics['num_tests']}"
    yield f"Runs per test: {metrics['runs_per_test']}"
    yield f"Total runs: {metrics['total_runs']}"
    low, high = metrics["mean_pass_ci_low"], metrics["mean_pass_ci_high"]
    yield f"Mean per-sample accuracy: {metrics['mean_pass']:.2f} (95% CI: {low:.2f}-{high:.2f})"
    for heading, sign, key in (("Pass@k:", "@", "unbiased_pass_at_k"), ("Plug-in Pass^k:", "^", "pass_power_k")):
        if metrics[key]:
            yield heading
            yield from (f"  pass{sign}{k}: {rate:.2f}" for k, rate in metrics[key])


def format_unbiased_curve(curve: Sequence[tuple[int, float]], biased: str) -> Iterator[str]:
    """Yield the unbiased pass^k, worded so that a script that searches for ThinkingBox's lines ignores it."""
    if curve:
        yield f"{biased} is (c/n)^k, which runs high. Unbiased, the chance that k attempts all pass is:"
        yield from (f"  all {k}: {rate:.2f}" for k, rate in curve)


def build_comparison_table(baseline: Totals, candidate: Totals, lead: float) -> Table:
    """Return the table of `tb sbs`. `lead` is the difference in pass rate that matters."""
    shared = sorted(baseline.keys() & candidate.keys(), reverse=True)
    graded_sides = {uid: sum(_build_posterior(side[uid]).n > 0 for side in (baseline, candidate)) for uid in shared}
    if alone := len(baseline.keys() ^ candidate.keys()):
        logger.warning("left out %s that only one of the files has", format_count(alone, "test"))
    if ungraded := list(graded_sides.values()).count(0):
        logger.warning("left out %s with nothing but errors in both files", format_count(ungraded, "test"))
    if one_sided := list(graded_sides.values()).count(1):
        logger.warning(
            "for %s with nothing but errors in one file, 0.00%% means unknown", format_count(one_sided, "test")
        )
    headings = [f"{side}:\nRun\nSuccess\nFail\nError" for side in ("Baseline", "Candidate")]
    headings += ["Baseline Success%", "Candidate Success%", "P(pCand > pBase)", f"P(pCand - pBase) > {lead * 100:g}%"]
    rows = ([uid, *_format_comparison(baseline[uid], candidate[uid], lead)] for uid in shared if graded_sides[uid])
    return _build_table("Comparison between base and candidate", headings, rows)


def _format_comparison(baseline: TaskTotals, candidate: TaskTotals, lead: float) -> list[str]:
    sides, before, after = (baseline, candidate), _build_posterior(baseline), _build_posterior(candidate)
    counts = [f"{s.tally.n}/{s.counts['passed']}/{s.counts['failed']}/{s.counts['error']}" for s in sides]
    rates = [side.tally.passes / side.tally.n for side in sides]
    rates += [after.chance_above(before), after.chance_ahead_by(before, lead)] if before.n and after.n else [0, 0]
    return [*counts, *(f"{rate:.2%}" for rate in rates)]


def _build_posterior(task: TaskTotals) -> Posterior:
    """Return a test's posterior. Unlike the printed rates, it leaves errors out."""
    return Posterior(task.counts["passed"], task.counts["passed"] + task.counts["failed"])


def _build_table(title: str, headings: Sequence[str], rows: Iterable[Iterable[str]]) -> Table:
    columns = (Column(heading, justify="right") for heading in headings)
    table = Table(Column("Test Case ID", style="cyan"), *columns, title=title, box=box.DOUBLE)
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    return table
