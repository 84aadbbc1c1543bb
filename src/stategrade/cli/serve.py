"""Define `stategrade serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from stategrade.cli import options
from stategrade.cli.options import LoadFlags
from stategrade.runner.options import parse_set_flags


def serve(
    suite: options.SuiteName,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Off loopback, STATEGRADE_SERVE_TOKEN must be set.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="The port; 0 takes any that is free.")] = 8000,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another name by which clients reach it. May be repeated.")
    ] = None,
    connections: Annotated[int, Option(metavar="N", help="The most connections at once.")] = 64,
    idle: Annotated[float, Option(metavar="SECONDS", help="Close a connection that is idle for this long.")] = 900,
    package: Annotated[
        Path | None, Option(metavar="DIR", help="Serve nothing, and write the folder that OpenEnv's tools package.")
    ] = None,
    task: options.TaskGlobs = None,
    user: options.User = None,
    persona: options.Persona = None,
    judge: options.Judge = None,
    seed: options.Seed = 0,
    base_url: options.BaseUrl = None,
    state_only: options.StateOnly = False,
    settings: options.Settings = None,
    *,
    loading: LoadFlags,
) -> None:
    """Serve a suite through OpenEnv and MCP.

    The verdict is the last reward. It prints its URL once it is ready, and runs until Ctrl-C.
    """
    from stategrade.cli.output import isolate_suite_code, print_message
    from stategrade.integrations.openenv import serving
    from stategrade.integrations.openenv.package import write_package

    offer = serving.ServeOptions(
        suite=suite,
        connections=connections,
        idle=idle,
        tasks=task or (),
        user=user,
        persona=persona,
        judge=judge,
        seed=seed,
        base_url=base_url,
        state_only=state_only,
        settings=parse_set_flags(settings),
        now=loading.now,
        format_options=loading.format_options,
        allowed_hosts=allow_host or (),
    )
    results = sys.stdout
    with isolate_suite_code():
        if package is not None:
            write_package(offer, package)
            print_message(f"Wrote {package}. Check it with: openenv validate {package}")
            return
        with suppress(KeyboardInterrupt):
            serving.serve(offer, host, port, lambda url: print(url, file=results, flush=True))
    print_message("Stopped.")
