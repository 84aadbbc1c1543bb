"""`stategrade report` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options
from stategrade.core.errors import BadInput


def report(
    run: options.RunPath,
    as_json: options.Json = False,
    html: options.Html = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML, with a test for each task.")] = None,
    markdown: options.Markdown = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="RULE", help="Exit 1 unless it holds: 'pass^20>=0.9', 'each:pass@1>=80%'. May be repeated."),
    ] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN", help="Exit 1 if worse than this run beyond chance, or if a task of it is missing."),
    ] = None,
    prices: options.Prices = None,
) -> None:
    """Print a run's scorecard, and hold it to requirements."""
    from pydantic_core import to_jsonable_python

    from stategrade.cli.destinations import Outputs, write_file
    from stategrade.cli.output import showing_warnings
    from stategrade.cli.output_kinds import HTML, JUNIT
    from stategrade.price_file import price_table
    from stategrade.report import gate as gates
    from stategrade.report.junit import junit as junit_xml
    from stategrade.report.requirements import parse_requirement
    from stategrade.report.results import read_results
    from stategrade.report.scorecard import read_scorecard, scorecard
    from stategrade.report.scorecard_page import gate_section, scorecard_page
    from stategrade.store.reader import reading

    outputs = Outputs(as_json, markdown, html, junit)
    requirements, table = [parse_requirement(text) for text in require or ()], price_table(prices)
    if not (html or junit or requirements or baseline):  # only these need every attempt in memory at once
        with showing_warnings():
            card = read_scorecard(run, table)
        outputs.show(scorecard_page(card), card.as_json)
        return
    with showing_warnings(), reading(run) as opened:
        results = read_results(opened, table)
        card = scorecard(results)
        gate = gates.gate(opened, results, requirements, baseline, table) if requirements or baseline else None
        if html:
            from stategrade.report.html import report_html

            write_file(html, HTML, report_html(opened, results, card, gate))
    if junit:
        write_file(junit, JUNIT, junit_xml(results, card, gate))
    outputs.show(
        scorecard_page(card, gate),
        lambda: card.as_json() | ({"gate": to_jsonable_python(gate)} if gate else {}),
        briefly=gate_section(gate) if gate else None,
    )
    if gate and not gate.passed:
        raise typer.Exit(options.NOT_MET)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Run files. The first is the baseline.")],
    as_json: options.Json = False,
    html: options.Html = None,
    markdown: options.Markdown = None,
    prices: options.Prices = None,
) -> None:
    """Say whether runs differ by more than chance, task by task."""
    from stategrade.cli.destinations import Outputs, write_file
    from stategrade.cli.output import showing_warnings, tell
    from stategrade.cli.output_kinds import HTML
    from stategrade.price_file import price_table
    from stategrade.report.comparison import compare as comparison_of
    from stategrade.report.comparison import named_runs
    from stategrade.report.comparison_page import comparison_page, differences_section

    if len(runs) < 2:
        raise BadInput("compare takes two run files or more")
    outputs = Outputs(as_json, markdown, html)
    with showing_warnings():
        named = named_runs(runs, price_table(prices))
        comparison = comparison_of(named)
    for warning in comparison.warnings:
        tell(f"warning: {warning}")
    if html:
        from stategrade.report.html import comparison_html

        write_file(html, HTML, comparison_html(comparison, named))
    verdict = differences_section(comparison.pairs[0]) if html and len(runs) == 2 else None
    outputs.show(comparison_page(comparison), comparison.as_json, briefly=verdict, warned=len(comparison.warnings))
