"""Define `stategrade tb`, which has ThinkingBox's commands and flags. `tb_infer` defines those that run tests."""

import json
import math
import os
import subprocess
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from stategrade.cli import options, tb_infer
from stategrade.core.errors import BadInput

if TYPE_CHECKING:
    from rich.table import Table

_MINUTES_A_DAY = 24 * 60
_UNLIMITED_WIDTH = 10_000
Input = Annotated[str, Argument(metavar="[INPUT]", help="A file of results. Default: standard input, also named -.")]
commands = typer.Typer(
    name="tb", help="ThinkingBox's own commands and flags.", no_args_is_help=True, rich_markup_mode=None
)


def mcp_start(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Off loopback, --require-auth is needed.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 chooses a free port.")] = 7111,
    servers: Annotated[Path | None, Option(metavar="FILE", help="A servers.yaml in ThinkingBox's format.")] = None,
    gc_enable: Annotated[
        bool, Option("--gc-enable", help="End idle sessions after --gc-minutes. Default: after a day.")
    ] = False,
    gc_minutes: Annotated[float, Option(metavar="MINUTES", help="Used only with --gc-enable.")] = 15.0,
    require_auth: Annotated[
        bool, Option("--require-auth", help="Require the key as a bearer token, except at /health.")
    ] = False,
    api_key: Annotated[
        str | None,
        Option(metavar="KEY", help="Default: THINKINGBOX_SESSION_PROXY_KEY, which unlike this flag is hidden from ps."),
    ] = None,
    ssl_pem: Annotated[
        Path | None, Option(metavar="FILE", help="Serve HTTPS, with the certificate and key in this file.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name by which clients reach it. May be repeated.")
    ] = None,
    server_python: options.ServerPython = None,
    now: Annotated[str | None, Option(metavar="TIME", help="Hold the servers' clock at this time.")] = None,
    typesense: options.Typesense = None,
) -> None:
    """Replace ThinkingBox's session proxy. Each session gets a fork of a warm server.

    It prints its URL once it is ready, and runs until Ctrl-C.
    """
    from stategrade.agents.external.address import Address
    from stategrade.cli.output import print_message, show_warnings
    from stategrade.integrations.thinkingbox.proxy.pool import PoolOptions
    from stategrade.integrations.thinkingbox.proxy.serving import Access, serve

    if not 0 < gc_minutes < math.inf:
        raise BadInput(f"--gc-minutes must be more than 0, not {gc_minutes:g}")
    with show_warnings():
        serve(
            Address(host, port),
            Access.from_flags(host, allow_host or (), required=require_auth, key=api_key),
            PoolOptions(servers, server_python, now, typesense),
            idle_seconds=60 * (gc_minutes if gc_enable else _MINUTES_A_DAY),
            certificate=ssl_pem,
            announce=lambda url: print(url, flush=True),
        )
    print_message("Stopped.")


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def agg(
    source: Input = "-",
    concise: Annotated[bool, Option("--concise", help="Leave out turns, tokens, lengths and times.")] = False,
    output_format: Annotated[
        OutputFormat, Option("--output-format", "-f", help="How to print the figures.")
    ] = OutputFormat.TABLE,
) -> None:
    """Total a JSON Lines file of results, with ThinkingBox's arithmetic.

    Its pass^k (pass_power_k in JSON) is the plug-in (c/n)^k, which runs high, and it counts a system error as not
    passed. `stategrade import` and `stategrade report` do neither.
    """
    from stategrade.cli.output import print_message, show_warnings
    from stategrade.integrations.thinkingbox.results import aggregate
    from stategrade.integrations.thinkingbox.results.reading import read_results

    with show_warnings():
        tasks = aggregate.total_by_test(read_results(source))
    figures, unbiased = aggregate.compute_figures(tasks), aggregate.compute_unbiased_pass_all(tasks)
    if output_format is OutputFormat.JSON:
        print(json.dumps(figures, indent=2))
        for line in aggregate.format_unbiased_curve(unbiased, "note: pass_power_k"):
            print_message(line)
    elif tasks:
        _print_table(aggregate.build_task_table(figures["per_test"], concise=concise))
        print(
            *aggregate.format_metrics(figures["metrics"]),
            *aggregate.format_unbiased_curve(unbiased, "Plug-in"),
            sep="\n",
        )
    else:
        print("No test results to display.")
    for warning in aggregate.list_warnings(tasks):
        print_message(f"warning: {warning}")


def pp(
    source: Input = "-",
    less: Annotated[bool, Option("--less", help="Show it in the pager less.")] = False,
    line: Annotated[int | None, Option(metavar="N", min=1, help="The result on this line, counted from 1.")] = None,
) -> None:
    """Show one result, from YAML or JSON: its conversation and what its test said."""
    from stategrade.cli.output import show_warnings
    from stategrade.integrations.thinkingbox.results.reading import read_one_result
    from stategrade.integrations.thinkingbox.results.transcript import format_transcript

    with show_warnings():
        result = read_one_result(source, line)
    wants_colour = less or sys.stdout.isatty() or bool(os.environ.get("FORCE_COLOR"))
    text = format_transcript(result, coloured=wants_colour and not os.environ.get("NO_COLOR"))
    if not less:
        sys.stdout.write(text)
        return
    try:
        subprocess.run(["less", "-R"], input=text.encode(), check=False)
    except OSError as error:
        raise BadInput(f"--less: the program less cannot be run: {error.strerror}") from None


def sbs(
    baseline: Annotated[str, Option("--baseline", "-b", metavar="FILE", help="The results to compare with.")],
    candidate: Annotated[str, Option("--candidate", "-c", metavar="FILE", help="The results that may be better.")],
    pct_lift: Annotated[float, Option(metavar="SHARE", help="The lead that matters: 0.03 is 3 points.")] = 0.03,
) -> None:
    """Compare two JSON Lines files of results: how likely the candidate is to pass each test more often."""
    from stategrade.cli.output import show_warnings
    from stategrade.integrations.thinkingbox.results.aggregate import build_comparison_table, total_by_test
    from stategrade.integrations.thinkingbox.results.reading import read_results

    if math.isnan(pct_lift) or abs(pct_lift) > 1:
        raise BadInput(f"--pct-lift is a share, as in 0.03 for 3 points, not {pct_lift:g}")
    if baseline == candidate == "-":
        raise BadInput("only one of --baseline and --candidate can be standard input")
    with show_warnings():
        _print_table(
            build_comparison_table(
                total_by_test(read_results(baseline)), total_by_test(read_results(candidate)), pct_lift
            )
        )


def _print_table(table: "Table") -> None:
    """Print a table. In a pipe, cells are not truncated unless COLUMNS is set."""
    from rich.console import Console

    has_width = sys.stdout.isatty() or "COLUMNS" in os.environ
    Console(width=None if has_width else _UNLIMITED_WIDTH).print(table)


commands.command("infer")(tb_infer.infer)


commands.command("run-test")(tb_infer.run_test)


commands.command("dump-tests")(tb_infer.dump_tests)


commands.command("tui", context_settings={"ignore_unknown_options": True, "allow_extra_args": True})(tb_infer.tui)


commands.command("mcp-start")(mcp_start)


commands.command("agg")(agg)


commands.command("pp")(pp)


commands.command("sbs")(sbs)
