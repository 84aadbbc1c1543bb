"""Define the command line. Each command parses its arguments, calls the library and prints the result.

The library is imported inside the commands, so that `--help` starts quickly.
"""

import gc
import os
import signal
import stat
import sys
import traceback
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from stategrade.cli import (
    audit,
    demo,
    draft,
    exchange,
    experiment,
    new,
    play,
    report,
    run,
    select,
    serve,
    tasks,
    tb,
    train,
)
from stategrade.cli.options import BAD_INPUT, INTERNAL_ERROR, Command, expand_flag_groups
from stategrade.cli.output import prepare_streams, print_message
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.io.temporary import clear_leftovers
from stategrade.core.processes.children import end_children_at_exit
from stategrade.core.shortages import recognize_shortage

_COMMANDS: dict[str, tuple[Command, ...]] = {
    "Test an agent": (demo.demo, run.run, experiment.experiment),
    "Read the results": (report.report, report.show, report.compare, run.regrade),
    "Write a suite": (new.new, draft.draft, tasks.tasks, play.play, audit.audit),
    "Train a model": (select.select, train.train, serve.serve),
    "Work with other harnesses": (exchange.export, exchange.import_),
}
_EPILOG = """\
Start with `stategrade demo`. `stategrade COMMAND --help` lists a command's flags.

Exit codes: 0 done, however the agent scored; 1 a requirement not met, an audit with findings, no draft, or a training
that collapsed; 2 bad input, or the machine ran out of something; 3 some attempts ended in a system error; 70 a bug in
stategrade."""


class _GroupedCommands(TyperGroup):
    """Lists the commands in `--help` under headings."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        groups = {heading: list(map(_get_command_name, commands)) for heading, commands in _COMMANDS.items()}
        groups["Work with other harnesses"].append("tb")
        width = max(map(len, self.commands))
        for heading, names in groups.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names])


def _get_command_name(command: Command) -> str:
    return command.__name__.removesuffix("_")


app = typer.Typer(
    cls=_GroupedCommands, epilog=_EPILOG, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in (command for commands in _COMMANDS.values() for command in commands):
    app.command(_get_command_name(_command))(expand_flag_groups(_command))
app.add_typer(tb.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"stategrade {version('stategrade')}")
        raise typer.Exit


@app.callback()
def _stategrade(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run an AI agent many times on a business workflow, and grade what it left in the database."""


def _handle_hangup(*_: object) -> None:
    """Treat SIGHUP as a single Ctrl-C. A closing terminal sends the signal twice, and can no longer be written to."""
    signal.signal(signal.SIGHUP, lambda *_: None)
    with open(os.devnull, "wb") as devnull:
        for descriptor in (1, 2):
            if stat.S_ISCHR(os.fstat(descriptor).st_mode):  # `isatty` is false once it has hung up
                os.dup2(devnull.fileno(), descriptor)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> None:
    gc.set_threshold(50_000)  # by default, garbage collection takes a third of the time of a large report
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as in a script's background job, which `kill` must stop
        signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _handle_hangup)
    prepare_streams()
    clear_leftovers()
    try:
        try:
            with end_children_at_exit():
                app(prog_name="stategrade")
        finally:
            sys.stdout.flush()  # flush now, so that a full disk is reported as an error
    except Exception as error:  # uncaught, it would exit with 1, which means a failed gate
        cause = str(error) if isinstance(error, BadInput | InfrastructureError) else recognize_shortage(str(error))
        print_message(f"error: {cause}" if cause else traceback.format_exc().rstrip())
        sys.exit(BAD_INPUT if cause else INTERNAL_ERROR)
