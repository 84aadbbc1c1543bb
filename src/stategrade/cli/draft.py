"""Define `stategrade draft`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.core.errors import BadInput


def draft(
    suite: options.SuiteName,
    logs: Annotated[
        list[Path],
        Option(
            "--from",
            metavar="FILE",
            help='JSON Lines of {"messages": […]} from OpenAI or Anthropic, OpenTelemetry spans, a run file, what '
            "`import` reads, or a folder of these. May be repeated.",
        ),
    ],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where to write. Default: the suite's tasks.")] = None,
    per_group: Annotated[
        int | None, Option(metavar="N", help="The most drafts of one kind. Default: 5, or one for each task of a run.")
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A field of results not to compare, or a logged tool to skip. May be repeated."),
    ] = None,
    now: options.Now = None,
) -> None:
    """Draft tasks from logged conversations.

    It replays each conversation's calls on a fresh copy of the database. No model is called.
    """
    import asyncio
    import shlex

    from stategrade import api
    from stategrade.cli.output import isolate_suite_code, print_message, print_result
    from stategrade.cli.progress import show_progress_bar
    from stategrade.drafting.draft import draft_tasks
    from stategrade.drafting.report import build_drafting_page
    from stategrade.results.report.text.terminal import render_page
    from stategrade.suites.task_sets import TaskSelection

    if out is None and suite.partition(":")[0] in api.bundled_names():
        raise BadInput(f"{suite} is a bundled world, whose tasks are fixed; name a folder with --out")
    with isolate_suite_code():
        loaded = api.load_selected(suite, TaskSelection(may_be_empty=True), now, {})
        try:
            with show_progress_bar(loaded.name) as on_progress:
                drafting = draft_tasks(
                    loaded, logs, out, per_group=per_group, ignored=ignore or (), on_progress=on_progress
                )
                result = asyncio.run(drafting)
        except KeyboardInterrupt:
            print_message("Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    print_result(render_page(build_drafting_page(loaded.name, result)))
    if not (result.written or result.existing):
        print_message("\nNo draft was written.")
        raise typer.Exit(options.NOT_MET)
    move = "" if result.is_in_suite else "move them among the suite's tasks, and "
    print_message(
        f"\nThe drafts are in {result.folder}. A log shows what was done, and not what was right: check each, and "
        f"remove its `draft: true`.\nTo try them first, {move}run: "
        f"stategrade run {shlex.quote(suite)} --drafts --agent AGENT"
    )
