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

from stategrade.cli import (
    audit,
    demo,
    exchange,
    experiment,
    listing,
    new,
    play,
    reporting,
    running,
    select,
    serve,
    showing,
    tb,
    train,
)
from stategrade.cli.options import BAD_INPUT
from stategrade.cli.streams import prepare_streams
from stategrade.core.errors import BadInput

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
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
    select.select,
    train.train,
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
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job, which `kill` must stop
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    prepare_streams()
    try:
        try:
            app(prog_name="stategrade")
        finally:
            sys.stdout.flush()  # here, where a full disk still gets a message
    except BadInput as problem:
        from stategrade.cli.output import tell

        tell(f"error: {problem}")
        sys.exit(BAD_INPUT)
