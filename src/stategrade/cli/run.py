"""Define `stategrade run` and `stategrade regrade`."""

import signal
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.cli.options import LoadFlags
from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.runner.options import RunOptions, parse_set_flags


@options.add_run_flags()
def run(
    suite: options.SuiteName,
    agent: options.AgentName,
    run_options: RunOptions,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run file to write or resume. Default: in runs/.")
    ] = None,
    *,
    loading: LoadFlags,
) -> None:
    """Run an agent k times on each task, and print the scorecard."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code, print_message, print_result
    from stategrade.cli.progress import show_run_progress
    from stategrade.results.report.scorecard import read_scorecard
    from stategrade.results.report.text.scorecard import build_scorecard_page
    from stategrade.results.report.text.terminal import render_page
    from stategrade.runner.scheduler import run_suite

    with isolate_suite_code():
        loaded = loading.load(suite)
        path = out or api.choose_run_path(loaded, run_options.label or agent)
        try:
            with show_run_progress(loaded.name, quiet=run_options.asks_a_person) as on_progress:
                asyncio.run(run_suite(loaded, agent, path, run_options, on_progress))
        except KeyboardInterrupt:
            resume = "run the same command again" if out else f"run the same command with --out {path}"
            print_message(
                f"Stopped. The finished attempts are saved; to resume, {resume}." if path.exists() else "Stopped."
            )
            raise typer.Exit(options.INTERRUPTED) from None
    card = read_scorecard(path, run_options.price_table)
    print_result(render_page(build_scorecard_page(card)))
    print_message(f"\nSaved in {path}. Read the attempts with: stategrade show {path}")
    if card.errors:
        print_message(_advise_on_errors(card.errors_by_party, path))
        raise typer.Exit(options.SYSTEM_ERRORS)


def regrade(
    run: options.RunPath,
    suite: Annotated[
        str | None, Option("--suite", metavar="SUITE", help="Where the suite is, if it has moved.")
    ] = None,
    judge: Annotated[
        str | None, Option(metavar="MODEL", help="Answers the rubrics that have no stored answer.")
    ] = None,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    settings: options.Settings = None,
    server_python: options.ServerPython = None,
    typesense: options.Typesense = None,
    option: options.FormatOptions = None,
) -> None:
    """Grade stored attempts with the current suite. No agent is called."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code, print_message, print_result
    from stategrade.results.report.scorecard import read_scorecard
    from stategrade.results.report.text.scorecard import build_regrade_section, build_scorecard_page
    from stategrade.results.report.text.terminal import render_page, render_section
    from stategrade.results.store.reader import open_reader
    from stategrade.runner.regrade.regrade import find_run_clock
    from stategrade.runner.regrade.regrade import regrade as regrade_run

    with open_reader(run) as reader:
        info = reader.info()
    if info.imported_from or not info.source:
        raise BadInput(f"{run} holds imported results, so there is no suite and no end state to grade again")
    is_state_only = state_only or (info.state_only and judge is None)
    run_options = RunOptions(
        judge=judge, base_url=base_url, state_only=is_state_only, settings=parse_set_flags(settings)
    )
    try:
        with isolate_suite_code():
            given = options.parse_format_options(option, server_python=server_python, typesense=typesense)
            loaded = api.load(suite or info.source, now=find_run_clock(info), **api.find_recorded_options(info) | given)
            outcome = asyncio.run(regrade_run(run, loaded.with_drafts(), run_options))
        # Ignore Ctrl-C while saving. Otherwise we could not tell the user whether the file had changed.
        previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    except KeyboardInterrupt:
        print_message(f"Stopped. {run} is unchanged.")
        raise typer.Exit(options.INTERRUPTED) from None
    try:
        outcome.save()
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    card = read_scorecard(run)
    print_result(render_page(build_scorecard_page(card)), "")
    print_result(render_section(build_regrade_section(outcome.attempts, outcome.changed)))
    if outcome.changed:
        print_message(f"\nThe replaced verdicts are kept. Read them with: stategrade show {run} TASK")
    if card.errors:
        print_message(f"\nStill without a verdict: {format_count(card.errors, 'attempt')}.")
        print_message(_advise_on_errors(card.errors_by_party, run))


def _advise_on_errors(parties: Collection[str], path: Path) -> str:
    """Say how to get verdicts for the attempts that are errors. A retry does not help if the suite is wrong."""
    advice = []
    if "task" in parties:
        advice.append(f"Some attempts could not be graded. Fix the suite, and then run: stategrade regrade {path}")
    if set(parties) - {"task"}:
        advice.append(f"Some attempts ended in a system error. To retry them, run the same command with --out {path}")
    return "\n".join(advice)
