"""The command line. Each command parses, calls the library, and prints.

The library is imported inside the commands, so that `--help` answers at once.
"""

import gc
import os
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from stategrade.cli import audit, demo, exchange, experiment, listing, new, play, reporting, running, serve, showing, tb
from stategrade.cli.options import BAD_INPUT
from stategrade.core.errors import BadInput

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    demo.demo,
    running.run,
    reporting.report,
    showing.show,
    reporting.compare,
    experiment.experiment,
    running.regrade,
    audit.audit,
    new.new,
    listing.tasks,
    play.play,
    serve.serve,
):
    app.command()(command)
app.add_typer(exchange.commands)
app.add_typer(tb.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"stategrade {version('stategrade')}")
        raise typer.Exit


@app.callback()
def _stategrade(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run an AI agent many times on a business workflow, and grade what it left in the database."""


def main() -> None:
    gc.set_threshold(50_000)  # the default spends a third of a large report on looking for cycles among its records
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="stategrade")
    except BadInput as problem:
        from stategrade.report.wording import printable

        print(f"error: {printable(str(problem))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
