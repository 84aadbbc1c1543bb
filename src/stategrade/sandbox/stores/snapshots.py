"""Support a backend that is not SQL, through the user's `reset` and `snapshot` functions."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any

from stategrade.core.errors import BadInput, InfrastructureError, describe_crash
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.containment.python_tools import observe_sockets
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, RowsRejected, StartRows, Store
from stategrade.sandbox.stores.copy_names import CopyNames, make_copy_name
from stategrade.sandbox.stores.kinds import StoreKind, StoreRequest
from stategrade.sandbox.stores.listing import (
    SimpleInstance,
    convert_start_rows,
    infer_tables,
    sample_snapshot,
    take_snapshot,
)
from stategrade.sandbox.stores.postgres.address import make_address

_NAME_PARAMETERS = ("name", "attempt")


class SnapshotStore(Store):
    """This store has the user's functions make each attempt's copy by its name, or else reset their one backend."""

    real_clock_in = "the backend"

    def __init__(self, request: StoreRequest) -> None:
        self._path = self.code_file = request.path
        self._now = request.now
        self.reached: dict[Endpoint, None] = {}
        self._module, self.digest = request.load_module(self._path)
        self._of_thread = threading.local()
        self._names = CopyNames(self._path)
        for function in ("reset", "snapshot"):
            if not callable(getattr(self._module, function, None)):
                raise BadInput(f"{self._path}: a backend that is not SQL needs a function named {function}")
        self._roles = _assign_roles(self._module, self._path)
        # With one attempt at a time, the user's functions can stay in the thread that created their clients.
        self.is_blocking = bool(self._roles["snapshot"])
        self.shares_one_backend = not self.is_blocking
        self.placeholders = ("database_url", "database_name") if self.is_blocking else ()
        try:
            with self._reset({}) as (list_rows, _):
                self._first = take_snapshot(list_rows)
            self.tables = infer_tables(self._first, getattr(self._module, "TABLES", {}))
        except (InfrastructureError, ValueError) as error:
            raise BadInput(f"{self._path}: {error}") from None

    def describe_source(self) -> None:
        """Return None, because attempts are meant to write to the backend that `reset` prepares."""

    def use_code(self, module: ModuleType) -> None:
        self._of_thread.module = module  # each attempt makes its copy in its own thread

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        return sample_snapshot(self._first, table, column, most)

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        if "drop" in self._roles:
            self._names.drop_leftovers(partial(self._call, self._module, "drop"))
        return super().running()

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        if start and all(role != "start" for _, role in self._roles["reset"]):
            raise RowsRejected(f"the reset function of {self._path.name} has no parameter to take them")
        with self._reset(convert_start_rows(self.tables, start)) as (list_rows, address):
            yield SimpleInstance(self.tables, self._now, list_rows, address)

    @contextmanager
    def _reset(self, start: StartRows) -> Iterator[tuple[Callable[[], Any], DatabaseAddress | None]]:
        """Make a copy for the block. Yield the function that lists its rows, and its address."""
        call = partial(self._call, getattr(self._of_thread, "module", self._module))
        naming = self._names.claim(partial(call, "drop")) if "drop" in self._roles else nullcontext(make_copy_name())
        with naming as name:
            url = call("reset", name, start)
            address = make_address(url) if isinstance(url, str) else None
            if not self.shares_one_backend:
                address = replace(address or DatabaseAddress(""), name=name)
            yield partial(call, "snapshot", name), address

    def _call(self, module: ModuleType, function: str, name: str, start: StartRows | None = None) -> Any:
        values = {"name": name, "start": start}
        given = [(parameter, values[role]) for parameter, role in self._roles[function]]
        try:
            with observe_sockets(self.reached):
                result = getattr(module, function)(
                    *(value for parameter, value in given if parameter.kind != parameter.KEYWORD_ONLY),
                    **{parameter.name: value for parameter, value in given if parameter.kind == parameter.KEYWORD_ONLY},
                )
                if inspect.iscoroutine(result):
                    with ThreadPoolExecutor(1) as thread:
                        return thread.submit(asyncio.run, result).result()
                return result
        except (Exception, SystemExit) as error:
            raise InfrastructureError("sandbox", f"{function} crashed: {describe_crash(error)}") from error


def _assign_roles(module: ModuleType, path: Path) -> dict[str, list[tuple[Parameter, str]]]:
    """Say for each function which parameters take the attempt's "name" and which its "start" rows."""

    def list_parameters(function: str) -> list[Parameter]:
        return [p for p in inspect.signature(getattr(module, function)).parameters.values() if p.kind != p.VAR_KEYWORD]

    reset, snapshot = list_parameters("reset")[:2], list_parameters("snapshot")[:1]
    needs_name = any(p.default is p.empty and p.kind != p.VAR_POSITIONAL for p in snapshot)
    named = [p for p in reset if p.name in (*_NAME_PARAMETERS, *(own.name for own in snapshot if needs_name))]
    named = [p for p in named if snapshot or p.default is p.empty]
    named += [p for p in reversed(reset) if needs_name and p.name != "start"]
    if not (named or needs_name):
        return {"reset": [(p, "start") for p in reset[:1]], "snapshot": []}
    if not (named and snapshot):
        raise BadInput(
            f"{path}: only one of reset and snapshot takes the attempt's name; write reset(start, name) and "
            "snapshot(name), or leave it out of both"
        )
    roles = {"reset": [(p, "name" if p is named[0] else "start") for p in reset], "snapshot": [(snapshot[0], "name")]}
    if callable(getattr(module, "drop", None)):
        if not (drop := list_parameters("drop")):
            raise BadInput(f"{path}: drop needs a parameter for the attempt's name")
        roles["drop"] = [(drop[0], "name")]
    return roles


KIND = StoreKind(SnapshotStore)
