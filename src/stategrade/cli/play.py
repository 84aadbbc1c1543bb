"""`stategrade play`."""

import sys
from typing import Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options
from stategrade.core.errors import BadInput, unknown
from stategrade.runner.options import RunOptions


def play(
    suite: options.SuiteName,
    task: Annotated[str, Argument(metavar="TASK", help="The id of a task.")],
    as_json: Annotated[
        bool | None, Option("--json/--text", help="Write JSON lines, or text. Default: text at a terminal.")
    ] = None,
    user: options.User = None,
    judge: options.Judge = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Be the agent yourself.

    Type a message for the user, or /TOOL name=value ... to call a tool. /done or the end of input ends the attempt and
    prints its verdict. A program writes a line for each step, {"tool": NAME, "arguments": {...}} or {"say": TEXT},
    and reads a line of JSON in answer to each.
    """
    import asyncio

    from stategrade import api
    from stategrade.cli.output import running_suite_code
    from stategrade.cli.play_input import Visitor
    from stategrade.cli.play_views import JsonView, TextView
    from stategrade.runner.attempt import play_once

    at_terminal = sys.stdin.isatty()
    view = JsonView(sys.stdout) if (not at_terminal if as_json is None else as_json) else TextView(sys.stdout)
    run_options = RunOptions(1, (), user, judge, 1, seed, base_url, settings=options.parsed_settings(settings))
    with running_suite_code():
        loaded = api.load(suite, server_python=server_python, now=now, typesense=typesense)
        tasks = {known.id: known for known in loaded.tasks}
        if task not in tasks:
            raise BadInput(f"{loaded.name}: {unknown('task', task, tasks)}")
        attempt = asyncio.run(play_once(loaded, tasks[task], Visitor(view), run_options))
    view.verdict(attempt, state_only=tasks[task].needs_judge and judge is None and user in (None, "scripted"))
    if attempt.status == "error":
        raise typer.Exit(options.SYSTEM_ERRORS)
