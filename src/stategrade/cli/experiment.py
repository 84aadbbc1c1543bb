"""Define `stategrade experiment`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.cli.options import LoadFlags
from stategrade.runner.options import RunOptions

_SAFEGUARDS = "A safeguard to measure, as in `run`. May be repeated. Default: verify, retry, narrow and approve."


@options.add_run_flags(without=("safeguards", "stop_at_first_failure", "ray"))
def experiment(
    suite: options.SuiteName,
    agent: options.AgentName,
    run_options: RunOptions,
    safeguard: Annotated[list[str] | None, Option(metavar="NAME", help=_SAFEGUARDS)] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of run files to write or resume. Default: in runs/.")
    ] = None,
    as_json: options.Json = False,
    html: options.Html = None,
    markdown: options.Markdown = None,
    *,
    loading: LoadFlags,
) -> None:
    """Measure what each safeguard gains and costs.

    It runs a baseline and each safeguard on the same tasks, seeds and faults.
    """
    from stategrade import api
    from stategrade.cli.destinations import HTML, Outputs, write_file
    from stategrade.cli.output import isolate_suite_code, print_message
    from stategrade.cli.progress import show_run_progress
    from stategrade.core.concurrency import make_sync
    from stategrade.results.report.experiment import read_experiment
    from stategrade.results.report.text.experiment import build_experiment_page
    from stategrade.runner.experiment import run_experiment

    outputs = Outputs(as_json, markdown, html)
    run_options = replace(run_options, safeguards=safeguard or ())
    with isolate_suite_code():
        loaded = loading.load(suite)
        folder = out or api.choose_run_path(loaded, agent).with_suffix("")
        outputs.check_run_folder(folder)
        try:
            files = make_sync(run_experiment, "experiment")(loaded, agent, folder, run_options, show_run_progress)
        except KeyboardInterrupt:
            resume = f" The finished attempts are saved; to resume, run the same command with --out {folder}"
            print_message(f"Stopped.{resume}" if folder.exists() else "Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    measured = read_experiment(files, run_options.price_table)
    if html:
        from stategrade.results.report.html.pages import render_experiment_html

        write_file(html, HTML, render_experiment_html(measured))
    outputs.show(build_experiment_page(measured), measured.as_json)
    print_message(f"\nSaved in {folder}. Read the attempts with: stategrade show {next(reversed(files.values()))}")
    if any(arm.report.errors for arm in (measured.baseline, *measured.safeguards.values())):
        print_message(f"Some attempts ended in a system error. To retry them, run the same command with --out {folder}")
        raise typer.Exit(options.SYSTEM_ERRORS)
