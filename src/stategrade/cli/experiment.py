"""`stategrade experiment`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.cli.reporting import Html, Json, Markdown
from stategrade.runner.options import DEFAULT_K, RunOptions

_SAFEGUARDS = "One to measure, named as for `run`. May be repeated. Default: verify, retry, narrow and approve."


def experiment(
    suite: options.SuiteName,
    agent: Annotated[str, Option("--agent", metavar="AGENT", help="As for `run`.")],
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each task, in each run.")] = DEFAULT_K,
    task: options.TaskGlobs = None,
    fault: options.Faults = None,
    safeguard: Annotated[list[str] | None, Option(metavar="NAME", help=_SAFEGUARDS)] = None,
    user: options.User = None,
    persona: options.Persona = None,
    judge: options.Judge = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of run files to write or resume. Default: in runs/.")
    ] = None,
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
    jobs: Annotated[int | None, Option("-j", metavar="N", help="The most attempts at once.")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes that make attempts.")] = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop each run before it costs more.")] = None,
    prices: options.Prices = None,
    settings: options.Settings = None,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Run a baseline and each safeguard on the same tasks and seeds, and print what each gains and costs."""
    from stategrade import api
    from stategrade.cli.destinations import Outputs
    from stategrade.cli.output import progress_display, running_suite_code, tell
    from stategrade.core.blocking import blocking
    from stategrade.report.experiment import read_experiment
    from stategrade.report.experiment_page import experiment_page
    from stategrade.report.markdown import markdown as markdown_text
    from stategrade.report.terminal import page_view
    from stategrade.runner.experiment import run_experiment

    outputs = Outputs([html, markdown], as_json)
    run_options = RunOptions(
        k=k,
        tasks=task or (),
        faults=fault or (),
        safeguards=safeguard or (),
        user=user,
        persona=persona,
        judge=judge,
        jobs=jobs,
        workers=workers,
        seed=seed,
        base_url=base_url,
        state_only=state_only,
        settings=options.parsed_settings(settings),
        max_cost=max_cost,
        prices=options.price_table(prices),
    )
    with running_suite_code():
        loaded = api.load(suite, server_python=server_python, now=now, typesense=typesense)
        folder = out or api.fresh_run_path(loaded, agent).with_suffix("")
        try:
            files = blocking(run_experiment, "experiment")(
                loaded, agent, folder, run_options, lambda name, own: progress_display(name, quiet=own.asks_a_person)
            )
        except KeyboardInterrupt:
            resume = f" The finished attempts are saved; to resume, run the same command with --out {folder}"
            tell("Stopped." + resume * folder.exists())
            raise typer.Exit(options.INTERRUPTED) from None
    measured = read_experiment(files, run_options.prices)
    page = experiment_page(measured)
    if html:
        from stategrade.report.html import experiment_html

        outputs.write(html, experiment_html(measured))
    if markdown:
        outputs.write(markdown, markdown_text(page))
    if as_json:
        print(json.dumps(measured.as_json(), indent=2))
    outputs.show(page_view(page))
    tell(f"\nSaved in {folder}. Read the attempts with: stategrade show {next(reversed(files.values()))}")
    if any(arm.report.errors for arm in (measured.baseline, *measured.safeguards.values())):
        tell(f"Some attempts ended in a system error. To make them again, run the same command with --out {folder}")
        raise typer.Exit(options.SYSTEM_ERRORS)
