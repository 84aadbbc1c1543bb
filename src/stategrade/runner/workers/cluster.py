"""Workers on a Ray cluster that is already running. Each is an actor that keeps one ordinary worker process."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from stategrade.core.concurrency import give_up_turn, holding_turn
from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.runner.executor import Finished, WorkerLost
from stategrade.runner.workers.archive import SuiteArchive, packed
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.process import Worker, worker_process

_SECONDS_TO_ANSWER = 15
_CALLS_AT_ONCE = 100_000  # -j is the limit


class _Actor:
    """Its methods return what they would raise, because Ray wraps exceptions in its own."""

    async def start(self, archive: SuiteArchive) -> Exception | None:
        self._stack = AsyncExitStack()
        self._settling: dict[tuple[str, int], asyncio.Task[Finished | Exception]] = {}
        try:
            orders = archive.unpacked(self._stack.enter_context(scratch_folder()))
            self._worker = await self._stack.enter_async_context(worker_process(orders))
        except (BadInput, WorkerLost) as problem:
            return problem
        except OSError as error:
            return BadInput(f"the suite cannot be unpacked there: {error.strerror}")
        return None

    async def make(self, task: str, number: int) -> Finished | Exception | None:
        """Return None as soon as the attempt gives up its turn. `outcome` then returns the rest."""
        is_free = asyncio.Event()
        making = asyncio.create_task(self._make(task, number, is_free))
        await is_free.wait()
        if making.done():
            return making.result()
        self._settling[task, number] = making
        return None

    async def outcome(self, task: str, number: int) -> Finished | Exception:
        return await self._settling.pop((task, number))

    async def _make(self, task: str, number: int, is_free: asyncio.Event) -> Finished | Exception:
        try:
            with holding_turn(is_free.set):
                return await self._worker.make(task, number)
        except (BadInput, WorkerLost) as problem:
            return problem

    async def lost(self) -> None:
        await self._worker.lost()

    async def stop(self) -> None:
        await self._stack.aclose()


class _RemoteWorker:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    async def ask(self, method: str, *arguments: object) -> Any:
        try:
            answer = await getattr(self._actor, method).remote(*arguments)
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(str(error).strip().rpartition("\n")[2]) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def make(self, task: str, number: int) -> Finished:
        finished: Finished = await self.ask("make", task, number)
        if not finished:
            give_up_turn()
            finished = await self.ask("outcome", task, number)
        return finished

    async def lost(self) -> None:
        with suppress(WorkerLost):
            await self.ask("lost")


class Cluster:
    def __init__(self, ray: Any, archive: SuiteArchive) -> None:
        self._ray, self._parcel = ray, ray.put(archive)  # each node fetches it once
        self._actors = ray.remote(num_cpus=1, max_concurrency=_CALLS_AT_ONCE)(_Actor)
        self.cores = int(ray.cluster_resources().get("CPU", 0))

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        actor = self._actors.remote()
        try:
            worker = _RemoteWorker(self._ray, actor)
            await worker.ask("start", self._parcel)
            try:
                yield worker
            finally:
                with suppress(WorkerLost, TimeoutError):
                    await asyncio.wait_for(worker.ask("stop"), _SECONDS_TO_ANSWER)
        finally:
            self._ray.kill(actor)


def require_cluster(address: str) -> None:
    """Ray would start a cluster for "local", and wait for minutes for one that is not there."""
    if address == "auto":
        return
    try:
        where = urlsplit(address if "://" in address else f"//{address}")
        if where.scheme or not where.hostname or not where.port:
            raise ValueError
        socket.create_connection((where.hostname, where.port), _SECONDS_TO_ANSWER).close()
    except ValueError:
        raise BadInput(f"--ray takes the HOST:PORT of a running cluster's head, or auto, not {address!r}") from None
    except OSError as error:
        raise BadInput(f"--ray {address}: no cluster answers there: {error.strerror or error}") from None


@asynccontextmanager
async def joined(address: str, orders: WorkerConfig) -> AsyncIterator[Cluster]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray = import_module("ray")
    except ImportError:
        raise BadInput("--ray needs an extra; in stategrade's folder, run: pip install '.[ray]'") from None
    archive, is_ours = packed(orders), not ray.is_initialized()
    try:
        if is_ours:
            await asyncio.to_thread(ray.init, address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"--ray {address}: the cluster cannot be joined: {str(error).strip()}") from None
    try:
        yield Cluster(ray, archive)
    finally:
        if is_ours:
            ray.shutdown()
