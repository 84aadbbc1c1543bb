"""`stategrade import` and `export`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from stategrade.cli import options
from stategrade.core.errors import BadInput
from stategrade.core.phrases import counted

commands = Typer()


@commands.command()
def export(
    run: options.RunPath,
    form: Annotated[Literal["jsonl", "csv", "thinkingbox"], Option("--format", help="The format to write.")] = "jsonl",
) -> None:
    """Print a line for each attempt."""
    from stategrade.report.export import jsonl_lines
    from stategrade.report.export_csv import csv_lines
    from stategrade.report.export_thinkingbox import thinkingbox_lines
    from stategrade.store.reader import reading

    lines = {"jsonl": jsonl_lines, "csv": csv_lines, "thinkingbox": thinkingbox_lines}[form]
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
    with reading(run) as opened:
        try:
            sys.stdout.writelines(lines(opened))
            sys.stdout.flush()
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
            if not isinstance(error, BrokenPipeError):
                raise BadInput(f"the export cannot be written: {error.strerror}") from None


@commands.command("import")
def import_(
    file: Annotated[
        Path, Argument(metavar="FILE", help="Results of ThinkingBox, τ-bench or τ²-bench, an export, or CSV.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run file to make. It must not exist.")],
    agent: Annotated[
        str | None, Option(metavar="NAME", help="The agent's name. Default: what the file says, else its stem.")
    ] = None,
) -> None:
    """Make a run file from results that another harness made."""
    from stategrade.cli.output import running_suite_code, tell
    from stategrade.importers.importing import import_results
    from stategrade.report.wording import agent_label

    with running_suite_code():
        imported = import_results(file, out, agent)
    info, statuses = imported.info, imported.statuses
    tell(
        f"Imported {counted(statuses.total(), 'attempt')} at {counted(imported.tasks, 'task')} "
        f"by {agent_label(info.agent, info.scripted)}: {statuses['passed']:,} passed, "
        f"{statuses['failed']:,} failed, {counted(statuses['error'], 'system error')}."
    )
    tell(f"Next: stategrade report {out}")
