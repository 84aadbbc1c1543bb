"""`stategrade tb`: ThinkingBox's commands, with its flags."""

import typer

commands = typer.Typer(
    name="tb", help="ThinkingBox's own commands and flags.", no_args_is_help=True, rich_markup_mode=None
)
