"""Run a worker process, which makes the attempts that it is sent and exits when its socket closes."""

import asyncio
import gc
import logging
import socket
import sys
from contextlib import redirect_stdout
from dataclasses import replace

from stategrade.agents.inputs.agent_tracker import log_agent_inputs
from stategrade.core.concurrency import on_slot_release
from stategrade.core.errors import BadInput
from stategrade.core.masked_output import mask_stderr
from stategrade.runner.executor import Executor
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.process import SETTLING, Channel, open_channel
from stategrade.sandbox.stores import disk


class _WarningCollector(logging.Handler):
    """This keeps the worker's warnings until they are sent to the driver with the next attempt."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append(record.getMessage())

    def drain(self) -> tuple[str, ...]:
        messages, self._messages = self._messages, []
        return tuple(messages)


async def _serve(channel: Channel, executor: Executor, warnings: _WarningCollector) -> None:
    """Start an attempt for each request. Cancel the unfinished ones when the driver disconnects."""

    async def make(task: str, number: int) -> None:
        try:
            with on_slot_release(lambda: channel.send((task, number, SETTLING))):
                finished = await executor.make(task, number)
            channel.send((task, number, replace(finished, warnings=warnings.drain())))
        except BadInput as error:
            channel.send((task, number, error))
        finally:
            running.pop((task, number))

    running: dict[tuple[str, int], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while request := await channel.receive():
            running[request] = group.create_task(make(*request))
        for job in running.values():
            job.cancel()


async def _run_worker(connection: socket.socket) -> None:
    warnings = _WarningCollector()
    logging.getLogger("stategrade").addHandler(warnings)
    connection.set_inheritable(False)
    async with open_channel(connection) as channel:
        config: WorkerConfig | None = await channel.receive()
        if config is None:
            return
        disk.inherited_files = await channel.receive()
        sys.path[:] = config.import_path or sys.path
        try:
            with log_agent_inputs(config.file_log, config.agent):
                async with config.open_executor() as executor:
                    warnings.drain()  # The driver has already shown the warnings from loading the suite.
                    channel.send("ready")
                    await _serve(channel, executor, warnings)
        except BadInput as error:
            channel.send(error)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # Collect garbage less often, as the `stategrade` command does.
    with mask_stderr(), redirect_stdout(sys.stderr):
        asyncio.run(_run_worker(socket.socket(fileno=int(sys.argv[1]))))
