"""`stategrade export`."""

import sys
from typing import Annotated, Literal

from typer import Option, Typer

from stategrade.cli import options

commands = Typer()


@commands.command()
def export(
    run: options.RunPath,
    form: Annotated[Literal["jsonl"], Option("--format", help="The format to write.")] = "jsonl",
) -> None:
    """Print a line for each attempt."""
    from stategrade.report.export import jsonl_lines
    from stategrade.store.reader import reading

    with reading(run) as opened:
        sys.stdout.writelines(jsonl_lines(opened))
