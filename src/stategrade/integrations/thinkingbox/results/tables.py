"""What `tb agg` and `tb sbs` print. Scripts read it, so the columns and lines are in ThinkingBox's order and form."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from stategrade.core.phrases import counted, printable
from stategrade.integrations.thinkingbox.results.posterior import Posterior
from stategrade.integrations.thinkingbox.results.totals import TaskTotals, Totals

logger = logging.getLogger(__name__)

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


def task_table(rows: Sequence[Mapping[str, Any]], *, concise: bool) -> Table:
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
    return _table("Test Results", [*_COUNTS.values(), *averages, "Success%", "GZ@95%", "P(GZ|Data)"], map(cells, rows))


def metric_lines(metrics: Mapping[str, Any]) -> Iterator[str]:
    yield f"Number of tests: {metrics['num_tests']}"
    yield f"Runs per test: {metrics['runs_per_test']}"
    yield f"Total runs: {metrics['total_runs']}"
    low, high = metrics["mean_pass_ci_low"], metrics["mean_pass_ci_high"]
    yield f"Mean per-sample accuracy: {metrics['mean_pass']:.2f} (95% CI: {low:.2f}-{high:.2f})"
    for heading, sign, key in (("Pass@k:", "@", "unbiased_pass_at_k"), ("Plug-in Pass^k:", "^", "pass_power_k")):
        if metrics[key]:
            yield heading
            yield from (f"  pass{sign}{k}: {rate:.2f}" for k, rate in metrics[key])


def unbiased_lines(curve: Sequence[tuple[int, float]], biased: str) -> Iterator[str]:
    """No line of these matches a script's search for one of ThinkingBox's."""
    if curve:
        yield f"{biased} is (c/n)^k, which runs high. Unbiased, the chance that k attempts all pass is:"
        yield from (f"  all {k}: {rate:.2f}" for k, rate in curve)


def comparison_table(baseline: Totals, candidate: Totals, lead: float) -> Table:
    shared = sorted(baseline.keys() & candidate.keys(), reverse=True)
    graded_sides = {uid: sum(_posterior(side[uid]).n > 0 for side in (baseline, candidate)) for uid in shared}
    if alone := len(baseline.keys() ^ candidate.keys()):
        logger.warning("left out %s that only one of the files has", counted(alone, "test"))
    if ungraded := list(graded_sides.values()).count(0):
        logger.warning("left out %s with nothing but errors in both files", counted(ungraded, "test"))
    if one_sided := list(graded_sides.values()).count(1):
        logger.warning("for %s with nothing but errors in one file, 0.00%% means unknown", counted(one_sided, "test"))
    headings = [f"{side}:\nRun\nSuccess\nFail\nError" for side in ("Baseline", "Candidate")]
    headings += ["Baseline Success%", "Candidate Success%", "P(pCand > pBase)", f"P(pCand - pBase) > {lead * 100:g}%"]
    rows = ([uid, *_compared(baseline[uid], candidate[uid], lead)] for uid in shared if graded_sides[uid])
    return _table("Comparison between base and candidate", headings, rows)


def _compared(baseline: TaskTotals, candidate: TaskTotals, lead: float) -> list[str]:
    sides, before, after = (baseline, candidate), _posterior(baseline), _posterior(candidate)
    counts = [f"{s.tally.n}/{s.counts['passed']}/{s.counts['failed']}/{s.counts['error']}" for s in sides]
    rates = [side.tally.passes / side.tally.n for side in sides]
    rates += [after.chance_above(before), after.chance_ahead_by(before, lead)] if before.n and after.n else [0, 0]
    return [*counts, *(f"{rate:.2%}" for rate in rates)]


def _posterior(task: TaskTotals) -> Posterior:
    """Unlike the rates, this leaves errors out."""
    return Posterior(task.counts["passed"], task.counts["passed"] + task.counts["failed"])


def _table(title: str, headings: Sequence[str], rows: Iterable[Iterable[str]]) -> Table:
    figures = (Column(heading, justify="right") for heading in headings)
    table = Table(Column("Test Case ID", style="cyan"), *figures, title=title, box=box.DOUBLE)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
