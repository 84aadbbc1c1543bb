"""`stategrade tb agg`, `pp` and `sbs`."""

import json
import math
import os
import subprocess
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from stategrade.core.errors import BadInput

if TYPE_CHECKING:
    from rich.table import Table

_UNLIMITED_WIDTH = 10_000
Input = Annotated[str, Argument(metavar="[INPUT]", help="A file of results. Default: standard input, also named -.")]


class Form(StrEnum):
    TABLE = "table"
    JSON = "json"


def agg(
    source: Input = "-",
    concise: Annotated[bool, Option("--concise", help="Leave out turns, tokens, lengths and times.")] = False,
    form: Annotated[Form, Option("--output-format", "-f", help="How to print the figures.")] = Form.TABLE,
) -> None:
    """Total a JSON Lines file of results, with ThinkingBox's arithmetic.

    Its pass^k (pass_power_k in JSON) is the plug-in (c/n)^k, which runs high, and it counts a system error as not
    passed. `stategrade import` and `stategrade report` do neither.
    """
    from stategrade.cli.output import showing_warnings, tell
    from stategrade.tb.results import tables, totals
    from stategrade.tb.results.reading import all_results

    with showing_warnings():
        tasks = totals.totals_of(all_results(source))
    figures, unbiased = totals.figures(tasks), totals.unbiased_pass_all(tasks)
    if form is Form.JSON:
        print(json.dumps(figures, indent=2))
        for line in tables.unbiased_lines(unbiased, "note: pass_power_k"):
            tell(line)
    elif tasks:
        _print_table(tables.task_table(figures["per_test"], concise=concise))
        print(*tables.metric_lines(figures["metrics"]), *tables.unbiased_lines(unbiased, "Plug-in"), sep="\n")
    else:
        print("No test results to display.")
    for caution in totals.cautions(tasks):
        tell(f"warning: {caution}")


def pp(
    source: Input = "-",
    less: Annotated[bool, Option("--less", help="Show it in the pager less.")] = False,
    line: Annotated[int | None, Option(metavar="N", min=1, help="The result on this line, counted from 1.")] = None,
) -> None:
    """Show one result, from YAML or JSON: its conversation and what its test said."""
    from stategrade.cli.output import showing_warnings
    from stategrade.tb.results.reading import one_result
    from stategrade.tb.results.transcript import transcript

    with showing_warnings():
        result = one_result(source, line)
    wants_colour = less or sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    text = transcript(result, coloured=wants_colour and not os.environ.get("NO_COLOR"))
    if not less:
        sys.stdout.write(text)
        return
    try:
        subprocess.run(["less", "-R"], input=text.encode(), check=False)
    except OSError as error:
        raise BadInput(f"--less: the program less cannot be run: {error.strerror}") from None


def sbs(
    baseline: Annotated[str, Option("--baseline", "-b", metavar="FILE", help="The results to compare with.")],
    candidate: Annotated[str, Option("--candidate", "-c", metavar="FILE", help="The results that may be better.")],
    pct_lift: Annotated[float, Option(metavar="SHARE", help="The lead that matters: 0.03 is 3 points.")] = 0.03,
) -> None:
    """For each test in two JSON Lines files of results, the chance that the candidate passes it more often."""
    from stategrade.cli.output import showing_warnings
    from stategrade.tb.results.reading import all_results
    from stategrade.tb.results.tables import comparison_table
    from stategrade.tb.results.totals import totals_of

    if math.isnan(pct_lift) or abs(pct_lift) > 1:
        raise BadInput(f"--pct-lift is a share, as in 0.03 for 3 points, not {pct_lift:g}")
    if baseline == candidate == "-":
        raise BadInput("only one of --baseline and --candidate can be standard input")
    with showing_warnings():
        _print_table(comparison_table(totals_of(all_results(baseline)), totals_of(all_results(candidate)), pct_lift))


def _print_table(table: "Table") -> None:
    """A pipe gets whole cells, unless COLUMNS says how wide it is."""
    from rich.console import Console

    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    Console(width=None if has_width else _UNLIMITED_WIDTH).print(table)
