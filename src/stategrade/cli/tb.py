"""`stategrade tb`: ThinkingBox's commands, with its flags."""

import typer

from stategrade.cli import tb_infer, tb_proxy, tb_results

commands = typer.Typer(
    name="tb", help="ThinkingBox's own commands and flags.", no_args_is_help=True, rich_markup_mode=None
)
commands.command("infer")(tb_infer.infer)
commands.command("run-test")(tb_infer.run_test)
commands.command("dump-tests")(tb_infer.dump_tests)
commands.command("tui", context_settings={"ignore_unknown_options": True, "allow_extra_args": True})(tb_infer.tui)
commands.command("mcp-start")(tb_proxy.mcp_start)
commands.command("agg")(tb_results.agg)
commands.command("pp")(tb_results.pp)
commands.command("sbs")(tb_results.sbs)
