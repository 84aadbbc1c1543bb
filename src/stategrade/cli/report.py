"""Define `stategrade report`, `stategrade show` and `stategrade compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options
from stategrade.core.errors import BadInput, describe_unknown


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
    """Print a run's scorecard, and check it against requirements."""
    from pydantic_core import to_jsonable_python

    from stategrade.cli.destinations import HTML, JUNIT, Outputs, write_file
    from stategrade.cli.output import show_warnings
    from stategrade.models.prices import load_price_table
    from stategrade.results.report.gate import evaluate_gate
    from stategrade.results.report.junit import format_junit
    from stategrade.results.report.requirements import parse_requirement
    from stategrade.results.report.results import read_results
    from stategrade.results.report.scorecard import build_scorecard, read_scorecard
    from stategrade.results.report.text.scorecard import build_gate_section, build_scorecard_page
    from stategrade.results.store.reader import open_reader

    outputs = Outputs(as_json, markdown, html, junit)
    requirements = [parse_requirement(text) for text in require or ()]
    table = load_price_table(prices)
    if not (html or junit or requirements or baseline):  # only these need every attempt in memory at once
        with show_warnings():
            card = read_scorecard(run, table)
        outputs.show(build_scorecard_page(card), card.as_json)
        return
    with show_warnings(), open_reader(run) as reader:
        results = read_results(reader, table)
        card = build_scorecard(results)
        gate = evaluate_gate(reader, results, requirements, baseline, table) if requirements or baseline else None
        if html:
            from stategrade.results.report.html.pages import render_report_html

            write_file(html, HTML, render_report_html(reader, results, card, gate))
    if junit:
        write_file(junit, JUNIT, format_junit(results, card, gate))
    outputs.show(
        build_scorecard_page(card, gate),
        lambda: card.as_json() | ({"gate": to_jsonable_python(gate)} if gate else {}),
        essential=build_gate_section(gate) if gate else None,
    )
    if gate and not gate.passed:
        raise typer.Exit(options.NOT_MET)


def show(
    run: options.RunPath,
    task: Annotated[str | None, Argument(metavar="TASK", help="List its attempts, and show its first failure.")] = None,
    attempt: Annotated[int | None, Argument(metavar="ATTEMPT", help="Show this attempt. The first is 0.")] = None,
    full: Annotated[bool, Option("--full", help="Do not shorten tool results and reasoning.")] = False,
) -> None:
    """Show a conversation, with what each call changed. With no task, list the tasks."""
    from stategrade.cli.output import print_result
    from stategrade.results.report.divergence import PassingAttempts
    from stategrade.results.report.explanations import explain_by_passes
    from stategrade.results.report.text.terminal import plain_text
    from stategrade.results.report.text.transcript import (
        render_attempt,
        render_attempt_list,
        render_divergence,
        render_task_list,
    )
    from stategrade.results.report.wording import format_agent
    from stategrade.results.store.reader import open_reader

    with open_reader(run) as reader:
        info = reader.info()
        ids = [known.id for known in reader.tasks()]
        if task is not None and task not in ids:
            raise BadInput(f"{run}: {describe_unknown('task', task, ids)}")
        attempts = (
            list(reader.attempts(transcripts=False)) if task is None else explain_by_passes([*reader.attempts(task)])
        )
        replaced = [old for old in reader.replaced_attempts() if old.task == task and attempt in (None, old.number)]
    agent = format_agent(info.agent, info.scripted)
    if task is None:
        return print_result(plain_text(f"{agent} on {info.suite}\n", "bold"), render_task_list(attempts))
    chosen = [each for each in attempts if attempt in (None, each.number)]
    if not chosen:
        numbers = f"its attempts are {attempts[0].number} to {attempts[-1].number}" if attempts else "it has none yet"
        raise BadInput(f"{run}: there is no such attempt at {task}; {numbers}")
    if len(chosen) > 1:
        print_result(render_attempt_list(chosen), "")
    if replaced:
        print_result(
            plain_text("Replaced by a resume or by regrade, oldest first:\n", "bold"), render_attempt_list(replaced), ""
        )
    shown = min(chosen, key=lambda each: ("failed", "error", "passed").index(each.status))
    print_result(render_attempt(shown, agent, full=full))
    if (
        attempt is None
        and shown.status == "failed"
        and (divergence := PassingAttempts(attempts).find_divergence(shown))
    ):
        print_result(
            plain_text("\nThe task is flaky. The most similar pass, beside this failure:\n", "bold"),
            render_divergence(divergence),
        )
    return None


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Run files. The first is the baseline.")],
    as_json: options.Json = False,
    html: options.Html = None,
    markdown: options.Markdown = None,
    prices: options.Prices = None,
) -> None:
    """Say whether runs differ by more than chance, task by task."""
    from stategrade.cli.destinations import HTML, Outputs, write_file
    from stategrade.cli.output import print_message, show_warnings
    from stategrade.models.prices import load_price_table
    from stategrade.results.report.comparison import compare_runs, read_named_runs
    from stategrade.results.report.text.comparison import build_comparison_page, build_differences_section

    if len(runs) < 2:
        raise BadInput("compare takes two run files or more")
    outputs = Outputs(as_json, markdown, html)
    with show_warnings():
        named = read_named_runs(runs, load_price_table(prices))
        comparison = compare_runs(named)
    for warning in comparison.warnings:
        print_message(f"warning: {warning}")
    if html:
        from stategrade.results.report.html.pages import render_comparison_html

        write_file(html, HTML, render_comparison_html(comparison, named))
    verdict = build_differences_section(comparison.pairs[0]) if html and len(runs) == 2 else None
    outputs.show(
        build_comparison_page(comparison),
        comparison.as_json,
        essential=verdict,
        already_warned=len(comparison.warnings),
    )
