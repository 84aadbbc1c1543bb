"""Support a backend that is not SQL, through the user's `reset` and `snapshot` functions."""

import asyncio
import inspect
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from stategrade.core.errors import BadInput, InfrastructureError, describe_crash
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, RowsRejected, StartRows, Store
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest
from stategrade.sandbox.stores.listing import (
    SimpleInstance,
    convert_start_rows,
    infer_tables,
    sample_snapshot,
    take_snapshot,
)
from stategrade.sandbox.stores.postgres.address import make_address


class SnapshotStore(Store):
    """This store resets the user's one backend for each attempt."""

    # Only one attempt runs at a time, so the user's functions can stay in the thread that created their clients.
    shares_one_backend = True
    is_blocking = False
    real_clock_in = "the backend"
    placeholders = ()

    def __init__(self, request: StoreRequest) -> None:
        self._path = self.code_file = request.path
        self._now = request.now
        self._module, self.digest = request.load_module(self._path)
        for name in ("reset", "snapshot"):
            if not callable(getattr(self._module, name, None)):
                raise BadInput(f"{self._path}: a backend that is not SQL needs a function named {name}")
        self._takes_start = bool(inspect.signature(self._module.reset).parameters)
        self._list_rows = partial(self._call, "snapshot")
        try:
            self._reset({})
            self._first = take_snapshot(self._list_rows)
            self.tables = infer_tables(self._first, getattr(self._module, "TABLES", {}))
        except (InfrastructureError, ValueError) as error:
            raise BadInput(f"{self._path}: {error}") from None

    def describe_source(self) -> None:
        """Return None, because attempts are meant to write to the backend that `reset` prepares."""

    def use_code(self, module: ModuleType) -> None:
        self._module = module

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        return sample_snapshot(self._first, table, column, most)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        if start and not self._takes_start:
            raise RowsRejected(f"the reset function of {self._path.name} has no parameter to take them")
        url = self._reset(convert_start_rows(self.tables, start))
        yield SimpleInstance(
            self.tables, self._now, self._list_rows, make_address(url) if isinstance(url, str) else None
        )

    def _reset(self, start: StartRows) -> Any:
        return self._call("reset", start) if self._takes_start else self._call("reset")

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            result = getattr(self._module, name)(*arguments)
            if inspect.iscoroutine(result):
                with ThreadPoolExecutor(1) as thread:
                    return thread.submit(asyncio.run, result).result()
            return result
        except (Exception, SystemExit) as error:
            raise InfrastructureError("sandbox", f"{name} crashed: {describe_crash(error)}") from error


KIND = StoreKind(SnapshotStore)
