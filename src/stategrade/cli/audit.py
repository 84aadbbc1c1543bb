"""`stategrade audit`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stategrade.cli import options


def audit(
    suite: options.SuiteName,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    task: options.TaskGlobs = None,
    runs: Annotated[
        list[Path] | None,
        Option("--run", metavar="RUN", help="Also list the tasks that no attempt in it passed. May be repeated."),
    ] = None,
    replays: Annotated[
        Path | None, Option(metavar="FILE", help="Write each finding's replay there, for --agent replay:FILE.")
    ] = None,
    jobs: Annotated[int, Option("-j", metavar="N", help="Tasks at once. Default: 4.", show_default=False)] = 4,
    server_python: options.ServerPython = None,
    now: options.Now = None,
    typesense: options.Typesense = None,
) -> None:
    """Check, with no model, that a suite's tasks can be done and that their verdicts can be trusted."""
    import asyncio
    import json

    from stategrade import api
    from stategrade.audit.page import audit_page
    from stategrade.audit.suite_audit import audit_suite
    from stategrade.cli.destinations import STANDARD_OUTPUT, Outputs
    from stategrade.cli.output import print_result, running_suite_code, tell
    from stategrade.report.terminal import page_view
    from stategrade.suites.tasks import unknown_tools_left_for_later

    outputs = Outputs([replays], as_json)
    with running_suite_code():
        with unknown_tools_left_for_later():
            loaded = api.load(suite, server_python=server_python, now=now, typesense=typesense)
        try:
            with _progress(loaded.name) as watch:
                found = asyncio.run(audit_suite(loaded, task or (), runs or (), jobs, watch))
        except KeyboardInterrupt:
            tell("Stopped.")
            raise typer.Exit(options.INTERRUPTED) from None
    if as_json:
        print(json.dumps(found.as_json(), indent=2))
    elif replays != STANDARD_OUTPUT:
        print_result(page_view(audit_page(found)))
    if replays is not None:
        outputs.write(replays, "".join(f"{json.dumps(defect.as_replay_line())}\n" for defect in found.defects))
    if found.defects:
        raise typer.Exit(options.NOT_MET)


@contextmanager
def _progress(label: str) -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage at a terminal, and elsewhere a line now and then."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    from stategrade.cli.output import SECONDS_BETWEEN_LINES, tell

    last_line = time.monotonic()

    def write_line(stage: str, done: int, total: int) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            tell(f"{label}: {stage}, {done}/{total}")

    if not sys.stderr.isatty():
        yield write_line
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        line = bar.add_task("starting", total=None)
        yield lambda stage, done, total: bar.update(line, description=stage, completed=done, total=total)
