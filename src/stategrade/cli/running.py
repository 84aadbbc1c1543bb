"""`stategrade run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.runner.options import DEFAULT_JOBS, DEFAULT_K, RunOptions

_AGENTS = "PROVIDER/MODEL (openai, anthropic, azure, openrouter, ollama), reference, idle, sloppy:P or replay:FILE."


def run(
    suite: options.SuiteName,
    agent: Annotated[str, Option("--agent", metavar="AGENT", help=_AGENTS)],
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each task.")] = DEFAULT_K,
    task: Annotated[list[str] | None, Option(metavar="GLOB", help="Only the tasks with such ids.")] = None,
    user: options.User = None,
    judge: options.Judge = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run file to write or resume. Default: in runs/.")
    ] = None,
    jobs: Annotated[int | None, Option("-j", metavar="N", help=f"Attempts at once. Default: {DEFAULT_JOBS}.")] = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    settings: options.Settings = None,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Run an agent k times on each task of a suite, and print the scorecard."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import print_result, progress_display, running_suite_code, tell
    from stategrade.report.terminal import scorecard_view
    from stategrade.runner.campaign import run_campaign

    given = options.parsed_settings(settings)
    run_options = RunOptions(k, task or (), user, judge, jobs, seed, base_url, state_only, given)
    with running_suite_code():
        loaded = api.load(suite, server_python=server_python, now=now, typesense=typesense)
        path = out or api.fresh_run_path(loaded, agent)
        try:
            with progress_display(loaded.name) as watch:
                asyncio.run(run_campaign(loaded, agent, path, run_options, watch))
        except KeyboardInterrupt:
            resume = "run the same command again" if out else f"run the same command with --out {path}"
            tell(f"Stopped. The finished attempts are saved; to resume, {resume}." if path.exists() else "Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    card = api.Run(path).report()
    print_result(scorecard_view(card))
    tell(f"\nSaved in {path}. Read the attempts with: stategrade show {path}")
    if card["errors"]:
        tell(f"Some attempts ended in a system error. To make them again, run the same command with --out {path}")
        raise typer.Exit(options.SYSTEM_ERRORS)
