"""Gives each sandbox its own tools and checks, so that no state of theirs passes from one attempt to another."""

import asyncio
import gc
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from dis import opmap
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from stategrade.core.errors import InfrastructureError, describe_crash
from stategrade.core.shortages import count_open_files
from stategrade.sandbox.tools.python import Tool
from stategrade.suites.checks import CheckFunction
from stategrade.suites.code.importer import SHARED_MARK, Importer
from stategrade.suites.code.modules import SuiteModules

# MERGED: Reads from compiled code whether it can reach anything but its own memory. In doubt, it can.
# None of these starts a thread or a process, or opens a file or a connection.
_PURE_LIBRARIES = {
    *("__future__", "abc", "base64", "bisect", "calendar", "collections", "contextlib", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools", "json", "math"),
    *("operator", "pydantic", "random", "re", "stategrade", "statistics", "string", "textwrap", "types", "typing"),
    *("uuid", "zoneinfo", "_strptime"),
}
_WAYS_OUT = {"open", "eval", "exec", "__import__"}


def is_self_contained(modules: list[CodeType], libraries: set[str]) -> bool:
    """`libraries` are those that the modules imported as they ran."""
    names = (name for module in modules for code in (module, *_nested(module)) for name in code.co_names)
    return libraries <= _PURE_LIBRARIES and _WAYS_OUT.isdisjoint(names) and not imports_lazily(modules)


def imports_lazily(modules: Iterable[CodeType]) -> bool:
    return any(opmap["IMPORT_NAME"] in code.co_code[::2] for module in modules for code in _nested(module))


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)


_SANDBOXES_BETWEEN_COLLECTIONS = 16
_SHARE_FOR_COLLECTIONS = 0.1  # of a run's time


@dataclass(frozen=True, slots=True)
class AttemptCode:
    tools: Mapping[str, Tool[..., Any]]
    checks: Mapping[str, CheckFunction]
    backend: ModuleType | None  # with `reset` and `snapshot`


class SuiteCode:
    """Made once the backend, the tools and the checks are loaded, and before any other file is."""

    def __init__(
        self,
        modules: SuiteModules,
        tools: Mapping[str, Tool[..., Any]],
        *,
        backend_file: Path | None,
        tools_file: Path | None,
        checks_file: Path | None,
        backends_files: set[Path],
    ) -> None:
        self._modules, self.tools = modules, tools
        files = (backend_file, tools_file, checks_file)
        self._backend, self._tools, self._checks = (path and path.resolve() for path in files)
        self.folders = [file.parent for file in (self._tools, self._checks) if file]
        self._collector = _Collector()
        first = modules.first
        self.is_self_contained = is_self_contained(modules.code_of(first.modules), first.libraries)
        # A backend that reaches outside keeps its clients and servers, and `reset` answers for its state.
        if self._tools is None or not (self.is_self_contained or self._tools in first.with_packages(backends_files)):
            first.share(backends_files)
        self.checks_see_tools = False
        if self._tools and self._checks:
            of_checks, of_tools = first.used_by(self._checks), first.used_by(self._tools)
            self.checks_see_tools = (
                not of_checks.isdisjoint(of_tools)
                or imports_lazily(modules.code_of(of_checks))
                or (len(of_checks) > 1 and imports_lazily(modules.code_of(of_tools)))
            )

    @contextmanager
    def fresh(self) -> Iterator[AttemptCode]:
        """Run the suite's files again. Raises `InfrastructureError`."""
        with closing(self._modules.fresh()) as importer:
            backend, tools, checks = (_load(importer, file) for file in (self._backend, self._tools, self._checks))
            own = {tool.name: tool for tool in vars(tools).values() if isinstance(tool, Tool)} if tools else {}
            try:
                yield AttemptCode(
                    {name: own[name].like(first) if name in own else first for name, first in self.tools.items()},
                    checks_in(checks) if checks else {},
                    backend,
                )
            finally:
                for part, file in (("tools", self._backend), ("tools", self._tools), ("checks", self._checks)):
                    self._modules.used.note_imports(part, importer.used_by(file) if file else ())
                if not self.is_self_contained:
                    self._collector.after_attempt()


class _Collector:
    """A module is part of a cycle, so only a full collection frees it and closes the connections that it opened."""

    def __init__(self) -> None:
        self._attempts = count(1)
        self._open_files, self._due = 0, 0.0

    def after_attempt(self) -> None:
        """Collect if files are piling up, and otherwise only as often as the size of the heap allows."""
        if next(self._attempts) % _SANDBOXES_BETWEEN_COLLECTIONS:
            return
        started = time.monotonic()
        with suppress(OSError):  # for want of a descriptor
            if started < self._due and count_open_files() <= self._open_files:
                return
        gc.collect()
        self._due = started + (time.monotonic() - started) / _SHARE_FOR_COLLECTIONS
        with suppress(OSError):
            self._open_files = count_open_files()


def checks_in(module: ModuleType) -> dict[str, CheckFunction]:
    return {name: value for name, value in vars(module).items() if name[:1] != "_" and hasattr(value, "__code__")}


def _load(importer: Importer, file: Path | None) -> ModuleType | None:
    if file is None:
        return None
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)  # as when the suite was loaded, so that the file may call `asyncio.run`
    try:
        return importer.load(file)
    except (Exception, SystemExit) as error:
        raise InfrastructureError(
            "sandbox",
            f"{file.name} is imported afresh for each attempt, and that failed: {describe_crash(error)}. Move what "
            f"can be done only once into a module of its own, with the line `{SHARED_MARK} = True`",
        ) from error
    finally:
        asyncio._set_running_loop(loop)
