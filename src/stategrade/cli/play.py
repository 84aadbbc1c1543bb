"""Define `stategrade play`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options
from stategrade.cli.options import LoadFlags
from stategrade.core.errors import BadInput, describe_unknown
from stategrade.runner.options import RunOptions, parse_set_flags


def play(
    suite: options.SuiteName,
    task: Annotated[str, Argument(metavar="TASK", help="The id of a task.")],
    as_json: Annotated[
        bool | None, Option("--json/--text", help="Write JSON lines, or text. Default: text at a terminal.")
    ] = None,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Write a task file whose solution is what you did.")
    ] = None,
    request: Annotated[
        str | None, Option(metavar="TEXT", help="With --record: the user's request, for a TASK that is new.")
    ] = None,
    drafts: options.Drafts = False,
    user: options.User = None,
    persona: options.Persona = None,
    judge: options.Judge = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    settings: options.Settings = None,
    *,
    loading: LoadFlags,
) -> None:
    """Be the agent yourself.

    Type a message for the user, or /TOOL name=value ... to call a tool. /done or the end of input ends the attempt and
    prints its verdict. A program writes a line for each step, {"tool": NAME, "arguments": {...}} or {"say": TEXT},
    and reads a line of JSON in answer to each.
    """
    import asyncio

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code, print_message, show_warnings
    from stategrade.cli.play_console import ConsoleAgent, JsonView, TextView
    from stategrade.core.masking import mask_attempt
    from stategrade.runner.attempt import play_once
    from stategrade.runner.plan import describe_drafts
    from stategrade.suites.recording import begin_recording
    from stategrade.suites.task_sets import TaskSelection

    if request is not None and (record is None or not request.strip()):
        raise BadInput("--request takes the text of a new task's request, and needs --record FILE")
    requests = {task: request} if request else {}
    wanted = TaskSelection(recorded=requests if record else None, may_be_empty=bool(request))
    if as_json is None:
        as_json = not sys.stdin.isatty()
    view = JsonView(sys.stdout) if as_json else TextView(sys.stdout)
    run_options = RunOptions(
        user=user,
        persona=persona,
        judge=judge,
        seed=seed,
        base_url=base_url,
        settings=parse_set_flags(settings),
    )
    with isolate_suite_code():
        loaded = api.load_selected(suite, wanted, loading.now, loading.format_options).with_drafts(drafts)
        if any(draft.id == task for draft in loaded.drafts):
            raise BadInput(f"{loaded.name}: {describe_drafts([task])}")
        tasks = {known.id: known for known in loaded.tasks}
        if task not in tasks:
            hint = " (for a new task, give --request TEXT)" if record else ""
            raise BadInput(f"{loaded.name}: {describe_unknown('task', task, tasks)}{hint}")
        recording = begin_recording(loaded, tasks[task], record) if record else None
        attempt = asyncio.run(play_once(loaded, tasks[task], ConsoleAgent(view), run_options))
    if attempt.status == "error" or not (recording and recording.is_draft):
        view.show_verdict(
            mask_attempt(attempt), state_only=tasks[task].needs_judge and judge is None and user in (None, "scripted")
        )
    if recording and attempt.status != "error":
        if required := recording.describe_required_changes(mask_attempt(attempt)):
            print_message("\n  ".join(["The task will require these changes, and no others:", *required]))
        with show_warnings():
            recording.save(attempt)
        idle = "" if required else " It changes nothing, so an agent that does nothing will pass."
        print_message(f"Wrote {record}.{idle}")
    if attempt.status == "error":
        raise typer.Exit(options.SYSTEM_ERRORS)
