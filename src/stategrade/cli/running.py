"""`stategrade run` and `regrade`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.core.errors import BadInput
from stategrade.runner.options import DEFAULT_JOBS, DEFAULT_K, JOBS_WITH_A_PROVIDER, RunOptions

_AGENTS = (
    "A model, as PROVIDER/MODEL (openai, anthropic, azure, openrouter, ollama) or hf:MODEL (in this process); "
    "your own, as python:MODULE:FUNCTION, command:COMMAND or a URL; "
    "or a scripted one: reference, idle, sloppy:P, replay:FILE."
)
_SAFEGUARDS = (
    "verify, retry, narrow (or narrow:PROVIDER/MODEL), approve (by a rule; or approve:person, "
    "approve:PROVIDER/MODEL, approve:python:MODULE:FUNCTION), or your own as python:MODULE:NAME. May be repeated."
)
_JOBS = f"The most attempts at once. Default: {DEFAULT_JOBS} a process, and {JOBS_WITH_A_PROVIDER} for a hosted model."


def run(
    suite: options.SuiteName,
    agent: Annotated[str, Option("--agent", metavar="AGENT", help=_AGENTS)],
    k: Annotated[int, Option("-k", metavar="N", help="Attempts at each task.")] = DEFAULT_K,
    task: options.TaskGlobs = None,
    user: options.User = None,
    persona: options.Persona = None,
    judge: options.Judge = None,
    out: Annotated[
        Path | None, Option(metavar="RUN", help="The run file to write or resume. Default: in runs/.")
    ] = None,
    jobs: Annotated[int | None, Option("-j", metavar="N", help=_JOBS)] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes that make attempts. Default: one, or every core if that helps.")
    ] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Make the attempts on a running Ray cluster.")] = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    fault: options.Faults = None,
    safeguard: Annotated[list[str] | None, Option(metavar="NAME", help=_SAFEGUARDS)] = None,
    stop_at_first_failure: Annotated[
        bool, Option("--stop-at-first-failure", help='Make no more attempts at a task once it is not "always".')
    ] = False,
    max_cost: Annotated[float | None, Option(metavar="USD", help="Stop before all roles together cost more.")] = None,
    prices: options.Prices = None,
    settings: options.Settings = None,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Run an agent k times on each task of a suite, and print the scorecard."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import print_result, progress_display, running_suite_code, tell
    from stategrade.report.scorecard import read_scorecard
    from stategrade.report.scorecard_page import scorecard_page
    from stategrade.report.terminal import page_view
    from stategrade.runner.campaign import run_campaign

    run_options = RunOptions(
        k=k,
        tasks=task or (),
        user=user,
        persona=persona,
        judge=judge,
        jobs=jobs,
        workers=workers,
        ray=ray,
        faults=fault or (),
        safeguards=safeguard or (),
        seed=seed,
        base_url=base_url,
        state_only=state_only,
        settings=options.parsed_settings(settings),
        stop_at_first_failure=stop_at_first_failure,
        max_cost=max_cost,
        prices=options.price_table(prices),
    )
    with running_suite_code():
        loaded = api.load(suite, server_python=server_python, now=now, typesense=typesense)
        path = out or api.fresh_run_path(loaded, agent)
        try:
            with progress_display(loaded.name, quiet=run_options.asks_a_person) as watch:
                asyncio.run(run_campaign(loaded, agent, path, run_options, watch))
        except KeyboardInterrupt:
            resume = "run the same command again" if out else f"run the same command with --out {path}"
            tell(f"Stopped. The finished attempts are saved; to resume, {resume}." if path.exists() else "Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    card = read_scorecard(path, run_options.prices)
    print_result(page_view(scorecard_page(card)))
    tell(f"\nSaved in {path}. Read the attempts with: stategrade show {path}")
    if card.errors:
        tell(f"Some attempts ended in a system error. To make them again, run the same command with --out {path}")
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
) -> None:
    """Grade a run's stored attempts again, by the suite as it is today. No agent is called."""
    import asyncio

    from stategrade import api
    from stategrade.cli.output import print_result, running_suite_code
    from stategrade.report.scorecard import read_scorecard
    from stategrade.report.scorecard_page import changed_verdicts, scorecard_page
    from stategrade.report.terminal import page_view, section_view
    from stategrade.runner.regrade import regrade as regrade_run
    from stategrade.store.reader import reading

    with reading(run) as opened:
        info = opened.info()
    if info.imported_from or not info.source:
        raise BadInput(f"{run} holds imported results, so there is no suite and no end state to grade again")
    records_alone = state_only or (info.state_only and judge is None)
    given = RunOptions(
        judge=judge, base_url=base_url, state_only=records_alone, settings=options.parsed_settings(settings)
    )
    with running_suite_code():
        loaded = api.load(suite or info.source, server_python=server_python, now=info.now, typesense=typesense)
        outcome = asyncio.run(regrade_run(run, loaded, given))
    print_result(page_view(scorecard_page(read_scorecard(run))), "")
    print_result(section_view(changed_verdicts(outcome.attempts, outcome.changed)))
