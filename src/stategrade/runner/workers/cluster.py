"""Run workers on a Ray cluster that is already running. Each Ray actor manages one ordinary worker process."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from stategrade.core.concurrency import hold_slot, release_slot
from stategrade.core.errors import BadInput
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.runner.executor import FinishedAttempt, WorkerLost
from stategrade.runner.workers.archive import SuiteArchive, pack_suite
from stategrade.runner.workers.config import WorkerConfig
from stategrade.runner.workers.process import Worker, start_worker_process

_TIMEOUT_SECONDS = 15
_MAX_CONCURRENT_CALLS = 100_000  # high enough that only -j limits the attempts


class _Actor:
    """This runs on the cluster. Its methods return their exceptions, because Ray wraps raised ones in its own types."""

    async def start(self, archive: SuiteArchive) -> Exception | None:
        self._stack = AsyncExitStack()
        self._settling: dict[tuple[str, int], asyncio.Task[FinishedAttempt | Exception]] = {}
        try:
            config = archive.unpack(self._stack.enter_context(scratch_folder()))
            self._worker = await self._stack.enter_async_context(start_worker_process(config))
        except (BadInput, WorkerLost) as error:
            return error
        except OSError as error:
            return BadInput(f"the suite cannot be unpacked there: {error.strerror}")
        return None

    async def make(self, task: str, number: int) -> FinishedAttempt | Exception | None:
        """Make an attempt. Return None once it only waits for late writes; then call `wait_for_result`."""
        slot_freed = asyncio.Event()
        making = asyncio.create_task(self._make(task, number, slot_freed))
        await slot_freed.wait()
        if making.done():
            return making.result()
        self._settling[task, number] = making
        return None

    async def wait_for_result(self, task: str, number: int) -> FinishedAttempt | Exception:
        return await self._settling.pop((task, number))

    async def _make(self, task: str, number: int, slot_freed: asyncio.Event) -> FinishedAttempt | Exception:
        try:
            with hold_slot(slot_freed.set):
                return await self._worker.make(task, number)
        except (BadInput, WorkerLost) as error:
            return error

    async def wait_until_lost(self) -> None:
        await self._worker.wait_until_lost()

    async def stop(self) -> None:
        await self._stack.aclose()


class _RemoteWorker:
    """This is the driver's proxy for an `_Actor`."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor = ray, actor

    async def call_actor(self, method: str, *arguments: object) -> Any:
        try:
            answer = await getattr(self._actor, method).remote(*arguments)
        except self._ray.exceptions.RayError as error:
            raise WorkerLost(str(error).strip().rpartition("\n")[2]) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def make(self, task: str, number: int) -> FinishedAttempt:
        finished: FinishedAttempt = await self.call_actor("make", task, number)
        if not finished:
            release_slot()
            finished = await self.call_actor("wait_for_result", task, number)
        return finished

    async def wait_until_lost(self) -> None:
        with suppress(WorkerLost):
            await self.call_actor("wait_until_lost")


class Cluster:
    """This starts workers on the connected Ray cluster."""

    def __init__(self, ray: Any, archive: SuiteArchive) -> None:
        self._ray = ray
        self._archive_ref = ray.put(archive)  # Each node fetches it once.
        self._actor_class = ray.remote(num_cpus=1, max_concurrency=_MAX_CONCURRENT_CALLS)(_Actor)
        self.cores = int(ray.cluster_resources().get("CPU", 0))

    @asynccontextmanager
    async def start_worker(self) -> AsyncIterator[Worker]:
        actor = self._actor_class.remote()
        try:
            worker = _RemoteWorker(self._ray, actor)
            await worker.call_actor("start", self._archive_ref)
            try:
                yield worker
            finally:
                with suppress(WorkerLost, TimeoutError):
                    await asyncio.wait_for(worker.call_actor("stop"), _TIMEOUT_SECONDS)
        finally:
            self._ray.kill(actor)


def require_cluster(address: str) -> None:
    """Raise `BadInput` unless a cluster answers at `address`.

    Ray itself would start a new cluster for "local", and wait for minutes at an address where there is none.
    """
    if address == "auto":
        return
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if url.scheme or not url.hostname or not url.port:
            raise ValueError
        socket.create_connection((url.hostname, url.port), _TIMEOUT_SECONDS).close()
    except ValueError:
        raise BadInput(f"--ray takes the HOST:PORT of a running cluster's head, or auto, not {address!r}") from None
    except OSError as error:
        raise BadInput(f"--ray {address}: no cluster answers there: {error.strerror or error}") from None


@asynccontextmanager
async def connect_to_cluster(address: str, config: WorkerConfig) -> AsyncIterator[Cluster]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray = import_module("ray")
    except ImportError:
        raise BadInput("--ray needs an extra; in stategrade's folder, run: pip install '.[ray]'") from None
    archive = pack_suite(config)
    owns_connection = not ray.is_initialized()
    try:
        if owns_connection:
            await asyncio.to_thread(ray.init, address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise BadInput(f"--ray {address}: the cluster cannot be joined: {str(error).strip()}") from None
    try:
        yield Cluster(ray, archive)
    finally:
        if owns_connection:
            ray.shutdown()
