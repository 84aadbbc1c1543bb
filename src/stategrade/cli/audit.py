"""Define `stategrade audit`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options
from stategrade.cli.options import LoadFlags


def audit(
    suite: options.SuiteName,
    as_json: options.Json = False,
    task: options.TaskGlobs = None,
    sample: options.Sample = None,
    drafts: options.Drafts = False,
    runs: Annotated[
        list[Path] | None,
        Option("--run", metavar="RUN", help="Also list the tasks that no attempt in it passed. May be repeated."),
    ] = None,
    replays: Annotated[
        Path | None, Option(metavar="FILE", help="Write each finding's replay there, for --agent replay:FILE.")
    ] = None,
    jobs: Annotated[int, Option("-j", metavar="N", help="The most tasks at once.")] = 4,
    *,
    loading: LoadFlags,
) -> None:
    """Check that tasks can be done and are graded correctly.

    It plays each solution, and variations of it. No model is called.
    """
    import asyncio
    import json

    from stategrade.audit.audit import audit_suite
    from stategrade.audit.report import build_audit_page
    from stategrade.cli.destinations import AUDIT_REPLAYS, check_files, is_standard_output, write_file
    from stategrade.cli.output import isolate_suite_code, print_message, print_result
    from stategrade.cli.progress import show_progress_bar
    from stategrade.core.masking import mask_value
    from stategrade.results.report.text.terminal import render_page
    from stategrade.runner.plan import select_tasks
    from stategrade.suites.tasks import defer_unknown_tools

    check_files((replays, AUDIT_REPLAYS), as_json=as_json)
    with isolate_suite_code():
        with defer_unknown_tools():
            loaded = loading.load(suite).with_drafts(drafts)
        chosen = select_tasks(loaded, task or (), sample)
        try:
            with show_progress_bar(loaded.name) as on_progress:
                found = asyncio.run(audit_suite(loaded, chosen, runs or (), jobs, on_progress))
        except KeyboardInterrupt:
            print_message("Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    found = mask_value(found)
    if as_json:
        print(json.dumps(found.as_json(), indent=2))
    elif not is_standard_output(replays):
        print_result(render_page(build_audit_page(found)))
    if replays is not None:
        lines = (f"{json.dumps(defect.as_replay_line())}\n" for defect in found.defects)
        write_file(replays, AUDIT_REPLAYS, "".join(lines))
    if found.defects:
        raise typer.Exit(options.NOT_MET)
