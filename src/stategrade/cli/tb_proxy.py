"""`stategrade tb mcp-start`."""

import math
from pathlib import Path
from typing import Annotated

from typer import Option

from stategrade.cli import options
from stategrade.core.errors import BadInput

_MINUTES_A_DAY = 24 * 60


def mcp_start(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Off loopback, --require-auth is needed.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")] = 7111,
    servers: Annotated[Path | None, Option(metavar="FILE", help="The servers file, as ThinkingBox's.")] = None,
    gc_enable: Annotated[
        bool, Option("--gc-enable", help="End a session that has been idle for --gc-minutes, and not for a day.")
    ] = False,
    gc_minutes: Annotated[float, Option(metavar="MINUTES", help="Counts only with --gc-enable.")] = 15.0,
    require_auth: Annotated[
        bool, Option("--require-auth", help="Ask for the key as a bearer token, everywhere but at /health.")
    ] = False,
    api_key: Annotated[
        str | None,
        Option(metavar="KEY", help="Default: THINKINGBOX_SESSION_PROXY_KEY, which a list of processes does not show."),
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
    """Stand in for ThinkingBox's session proxy, with a fork of a warm server for each session.

    It prints its URL once it is ready, and runs until Ctrl-C.
    """
    from stategrade.cli.output import showing_warnings, tell
    from stategrade.gateway.address import Address
    from stategrade.tb.proxy.access import Access
    from stategrade.tb.proxy.pool import PoolOptions
    from stategrade.tb.proxy.serving import serve

    if not 0 < gc_minutes < math.inf:
        raise BadInput(f"--gc-minutes must be more than 0, not {gc_minutes:g}")
    with showing_warnings():
        serve(
            Address(host, port),
            Access.of(host, allow_host or (), required=require_auth, key=api_key),
            PoolOptions(servers, server_python, now, typesense),
            idle_seconds=60 * (gc_minutes if gc_enable else _MINUTES_A_DAY),
            certificate=ssl_pem,
            announce=lambda url: print(url, flush=True),
        )
    tell("Stopped.")
