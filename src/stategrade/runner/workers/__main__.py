"""A worker process. It makes the attempts that it is sent, and ends when its socket closes."""

import asyncio
import gc
import logging
import socket
import sys
from contextlib import redirect_stdout
from dataclasses import replace

from stategrade.agents.inputs.watching import logging_to
from stategrade.core.concurrency import when_turn_is_given_up
from stategrade.core.errors import BadInput
from stategrade.core.masked_output import masking_standard_error
from stategrade.runner.executor import Executor
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.process import SETTLING, Wire, wire_over


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._kept: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self._kept.append(record.getMessage())

    def taken(self) -> tuple[str, ...]:
        kept, self._kept = self._kept, []
        return tuple(kept)


async def _serve(wire: Wire, executor: Executor, warnings: _Warnings) -> None:
    async def make(task: str, number: int) -> None:
        try:
            with when_turn_is_given_up(lambda: wire.send((task, number, SETTLING))):
                finished = await executor.make(task, number)
            wire.send((task, number, replace(finished, warnings=warnings.taken())))
        except BadInput as problem:
            wire.send((task, number, problem))
        finally:
            under_way.pop((task, number))

    under_way: dict[tuple[str, int], asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while order := await wire.receive():
            under_way[order] = group.create_task(make(*order))
        for job in under_way.values():
            job.cancel()


async def _work(end: socket.socket) -> None:
    logging.getLogger("stategrade").addHandler(warnings := _Warnings())
    end.set_inheritable(False)
    async with wire_over(end) as wire:
        orders: WorkerConfig | None = await wire.receive()
        if orders is None:
            return
        sys.path[:] = orders.import_path or sys.path
        try:
            with logging_to(orders.file_log, orders.agent):
                async with orders.carried_out() as executor:
                    warnings.taken()  # the driver has given those about the suite
                    wire.send("ready")
                    await _serve(wire, executor, warnings)
        except BadInput as problem:
            wire.send(problem)


if __name__ == "__main__":
    gc.set_threshold(50_000)  # as in the command
    with masking_standard_error(), redirect_stdout(sys.stderr):
        asyncio.run(_work(socket.socket(fileno=int(sys.argv[1]))))
