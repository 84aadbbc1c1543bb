"""`stategrade report` and `compare`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options
from stategrade.core.errors import BadInput

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write one page that needs no network.")]
Markdown = Annotated[Path | None, Option(metavar="FILE", help="Write a summary for a pull request; - prints it.")]


def report(
    run: options.RunPath,
    as_json: Json = False,
    html: Html = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML, with a test for each task.")] = None,
    markdown: Markdown = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="RULE", help="Exit 1 unless it holds: 'pass^20>=0.9', 'each:pass@1>=80%', 'flaky<=baseline'."),
    ] = None,
    baseline: Annotated[Path | None, Option(metavar="RUN", help="Exit 1 if worse than this run beyond chance.")] = None,
    prices: options.Prices = None,
) -> None:
    """Print a run's scorecard, and hold it to requirements."""
    from pydantic_core import to_jsonable_python

    from stategrade.cli.destinations import Outputs
    from stategrade.cli.output import showing_warnings
    from stategrade.report import gate as gates
    from stategrade.report.junit import junit as junit_xml
    from stategrade.report.markdown import markdown as markdown_text
    from stategrade.report.requirements import parse_requirement
    from stategrade.report.results import read_results
    from stategrade.report.scorecard import scorecard
    from stategrade.report.scorecard_page import gate_section, scorecard_page
    from stategrade.report.terminal import page_view, section_view
    from stategrade.store.reader import reading

    outputs = Outputs([html, junit, markdown], as_json)
    requirements, table = [parse_requirement(text) for text in require or ()], options.price_table(prices)
    with showing_warnings(), reading(run) as opened:
        results, earlier, gate = read_results(opened, table), None, None
        card = scorecard(results)
        if baseline is not None:
            with reading(baseline) as opened_baseline:
                earlier = read_results(opened_baseline, table)
        if requirements or earlier:
            gate = gates.gate(results, card, requirements, earlier)
        if html:
            from stategrade.report.html import report_html

            outputs.write(html, report_html(opened, results, card, gate))
    if junit:
        outputs.write(junit, junit_xml(results, card, gate))
    if markdown:
        outputs.write(markdown, markdown_text(scorecard_page(card, gate)))
    if as_json:
        print(json.dumps(card.as_json() | ({"gate": to_jsonable_python(gate)} if gate else {}), indent=2))
    outputs.show(page_view(scorecard_page(card, gate)), briefly=section_view(gate_section(gate)) if gate else None)
    if gate and not gate.passed:
        raise typer.Exit(options.NOT_MET)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Run files. The first is the baseline.")],
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
    prices: options.Prices = None,
) -> None:
    """Compare runs task by task, and say whether they differ by more than chance."""
    from stategrade.cli.destinations import Outputs
    from stategrade.cli.output import showing_warnings, tell
    from stategrade.report.comparison import compare as comparison_of
    from stategrade.report.comparison import named_runs
    from stategrade.report.comparison_page import comparison_page
    from stategrade.report.markdown import markdown as markdown_text
    from stategrade.report.terminal import page_view

    if len(runs) < 2:
        raise BadInput("compare takes two run files or more")
    outputs = Outputs([html, markdown], as_json)
    with showing_warnings():
        comparison = comparison_of(named_runs(runs, options.price_table(prices)))
    for warning in dict.fromkeys(warning for pair in comparison.pairs for warning in pair.warnings):
        tell(f"warning: {warning}")
    page = comparison_page(comparison)
    if html:
        from stategrade.report.html import comparison_html

        outputs.write(html, comparison_html(comparison))
    if markdown:
        outputs.write(markdown, markdown_text(page))
    if as_json:
        print(json.dumps(comparison.as_json(), indent=2))
    outputs.show(page_view(replace(page, notices=[])))
