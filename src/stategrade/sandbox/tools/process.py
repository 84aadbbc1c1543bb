"""Start a server or an application for one attempt, and wait until it listens."""

import asyncio
import logging
import os
import socket
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from stategrade.core.errors import InfrastructureError
from stategrade.core.processes.environment import read_last_output
from stategrade.core.processes.supervisor import Process, run_supervised, scratch_folder
from stategrade.core.protocols import DatabaseAddress
from stategrade.core.secrets import Secrets
from stategrade.sandbox.containment.enclosure import Launch
from stategrade.sandbox.tools.launch import ProcessConfig, list_database_servers

T = TypeVar("T")

logger = logging.getLogger(__name__)

START_TIMEOUT = 60.0  # seconds, unless the server's own `timeout` is longer
_PORT_TRIES = 3
_CLOCK_NOT_SET = (
    "reads the real clock and not the suite's `now`, which can be set only in Python and Node. If its tools go by the "
    "date, pass {now} in its `command` or `env`, and have it take the time from there"
)
_ports_in_use: set[int] = set()


@dataclass(frozen=True)
class Listener:
    """This is a process that takes connections on a port."""

    process: Process
    port: int
    read_output: Callable[[], str]


async def start_process(
    config: ProcessConfig,
    address: DatabaseAddress | None,
    port: int | None,
    receipts: Path | None,
    stack: AsyncExitStack,
    **streams: Any,
) -> Process:
    """Start the process, which runs until `stack` closes. No other code starts a server or an application."""
    command, env = config.build_launch(address, port, receipts)
    if config.enclosure:
        launch = Launch(config.title, command, env, port, address, list_database_servers(address))
        return await config.enclosure.start_process(launch, stack, config.folder, streams)
    return await stack.enter_async_context(run_supervised(command, env=env, cwd=config.folder, **streams))


async def start_with_clock(
    config: ProcessConfig,
    address: DatabaseAddress | None,
    secrets: Secrets,
    stack: AsyncExitStack,
    start: Callable[[Path | None], Awaitable[tuple[T, Process]]],
) -> tuple[T, Process]:
    """Wait for a turn, call `start` with the folder for the clock's receipts, and see if the clock was set."""
    with mask_errors(secrets):
        try:
            asks_for_receipts = config.starts_at_now and not config.clock_status.is_known
            receipts = stack.enter_context(scratch_folder()) if asks_for_receipts else None
            async with config.start_limit.slots:
                began = time.monotonic()
                started, process = await start(receipts)
        except (OSError, ValueError) as error:
            raise InfrastructureError("sandbox", f"{config.title} could not be started: {error}") from None
    if not config.start_limit.is_measured:
        config.start_limit.measure(process.pid, time.monotonic() - began)
    if receipts:
        has_file = bool(address and any(copy.path for copy in address.by_name.values()))
        await config.clock_status.read_receipts(process.pid, receipts, has_sqlite_file=has_file)
        if not (config.clock_status.is_set or config.mentions("{now}")):
            logger.warning("%s: %s %s", config.place, config.title, _CLOCK_NOT_SET)
    return started, process


async def start_listening(
    config: ProcessConfig, address: DatabaseAddress | None, receipts: Path | None, stack: AsyncExitStack, host: str
) -> Listener:
    """Start the process on a free port. If it does not listen there, raise `InfrastructureError` with its output."""
    timeout = max(config.timeout, START_TIMEOUT)
    for _ in range(_PORT_TRIES):
        port = stack.enter_context(_reserve_port())
        output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # Its input stays open and empty: some servers end when it closes.
        readable, writable = os.pipe()
        stack.callback(os.close, writable)
        with open(readable, "rb") as stdin:
            streams = {"stdin": stdin, "stdout": output, "stderr": output}
            process = await start_process(config, address, port, receipts, stack, **streams)
        if await _wait_until_listening(process, host, port, timeout):
            return Listener(process, port, partial(read_last_output, output))
        printed = read_last_output(output)
        if "eaddrinuse" not in printed.lower() and "address already in use" not in printed.lower():
            break  # otherwise another program took the port before the server could, so try again
    code = process.poll()
    problem = f"did not listen within {timeout:g} s" if code is None else f"ended with the exit code {code}"
    raise make_process_error(config, problem, printed)


def make_process_error(config: ProcessConfig, problem: str, printed: str) -> InfrastructureError:
    output = f". It printed:\n{printed}" if printed.strip() else ""
    return InfrastructureError("sandbox", f"{config.title} {problem}{output}")


async def _wait_until_listening(process: Process, host: str, port: int, timeout: float) -> bool:
    """Wait until the server accepts connections. Return False if it ends or the time runs out first."""
    deadline = time.monotonic() + timeout
    while not await process.has_ended(within=0.02) and time.monotonic() < deadline:
        try:
            _, writer = await asyncio.open_connection(host, port)
        except OSError:
            continue
        reached_itself = writer.get_extra_info("sockname") == writer.get_extra_info("peername")
        writer.close()
        if not reached_itself:
            return True
    return False


@contextmanager
def _reserve_port() -> Iterator[int]:
    """Reserve a free port. The system may offer a port again until a server binds it, so this remembers ours."""
    with ExitStack() as tried:
        while True:
            probe = tried.enter_context(socket.socket())
            probe.bind(("127.0.0.1", 0))
            if (port := probe.getsockname()[1]) not in _ports_in_use:
                break
    _ports_in_use.add(port)
    try:
        yield port
    finally:
        _ports_in_use.discard(port)


@contextmanager
def mask_errors(secrets: Secrets) -> Iterator[None]:
    """Mask the secrets in any `InfrastructureError` of the block, since it may quote a process's output."""
    try:
        yield
    except InfrastructureError as error:
        raise InfrastructureError(error.party, secrets.mask_log(str(error))) from None
