"""Give each sandbox its own import of the tools and checks, so that their state never passes between attempts."""

import asyncio
import gc
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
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

# None of these starts a thread or a process, or opens a file or a connection.
_PURE_LIBRARIES = {
    *("__future__", "abc", "base64", "bisect", "calendar", "collections", "contextlib", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools", "json", "math"),
    *("operator", "pydantic", "random", "re", "stategrade", "statistics", "string", "textwrap", "types", "typing"),
    *("uuid", "zoneinfo", "_strptime"),
}
_IMPURE_BUILTINS = {"open", "eval", "exec", "__import__"}


_SANDBOXES_BETWEEN_COLLECTIONS = 16
_COLLECTION_TIME_SHARE = 0.1  # the share of a run's time that collections may take


@dataclass(frozen=True, slots=True)
class AttemptCode:
    """Holds one sandbox's own import of the suite's code."""

    tools: Mapping[str, Tool[..., Any]]
    checks: Mapping[str, CheckFunction]
    backends: Mapping[Path, ModuleType]  # the modules with `reset` and `snapshot`, by their stores' `code_file`


class SuiteCode:
    """Imports the suite's code again for each sandbox.

    Create it after the backend, the tools and the checks are loaded, and before any other file is.
    """

    def __init__(
        self,
        modules: SuiteModules,
        tools: Mapping[str, Tool[..., Any]],
        *,
        backend_files: Iterable[Path],
        tools_file: Path | None,
        checks_file: Path | None,
        backend_imports: set[Path],
    ) -> None:
        self._modules, self.tools = modules, tools
        self._backend_files = {path: path.resolve() for path in backend_files}
        self._tools_file, self._checks_file = (path and path.resolve() for path in (tools_file, checks_file))
        self.folders = [file.parent for file in (self._tools_file, self._checks_file) if file]
        self._collector = _Collector()
        first = modules.first
        self.is_self_contained = _is_self_contained(modules.get_code_of(first.modules), first.libraries)
        # A backend with outside resources is imported once, to keep its clients and servers. `reset` clears its state.
        if self._tools_file is None or not (
            self.is_self_contained or self._tools_file in first.with_packages(backend_imports)
        ):
            first.share(backend_imports)
        self.checks_see_tools = False
        if self._tools_file and self._checks_file:
            check_files, tool_files = (
                first.find_imported_files(self._checks_file),
                first.find_imported_files(self._tools_file),
            )
            self.checks_see_tools = (
                not check_files.isdisjoint(tool_files)
                or _imports_lazily(modules.get_code_of(check_files))
                or (len(check_files) > 1 and _imports_lazily(modules.get_code_of(tool_files)))
            )

    @contextmanager
    def import_again(self) -> Iterator[AttemptCode]:
        """Run the suite's files again, and yield their contents. Raise `InfrastructureError` if one fails."""
        with closing(self._modules.create_importer()) as importer:
            backends = {path: module for path, file in self._backend_files.items() if (module := _load(importer, file))}
            tools, checks = (_load(importer, file) for file in (self._tools_file, self._checks_file))
            own = {tool.name: tool for tool in vars(tools).values() if isinstance(tool, Tool)} if tools else {}
            try:
                yield AttemptCode(
                    {
                        name: own[name].reuse_validator_of(first) if name in own else first
                        for name, first in self.tools.items()
                    },
                    find_checks(checks) if checks else {},
                    backends,
                )
            finally:
                for part, file in (
                    *(("tools", file) for file in self._backend_files.values()),
                    ("tools", self._tools_file),
                    ("checks", self._checks_file),
                ):
                    self._modules.used.log_imports(part, importer.find_imported_files(file) if file else ())
                if not self.is_self_contained:
                    self._collector.after_attempt()

    @contextmanager
    def import_functions(self, named: Mapping[str, tuple[Path, str]]) -> Iterator[dict[str, Callable[..., Any]]]:
        """Run the files of some other functions again, and yield the functions under the same keys."""
        with closing(self._modules.create_importer()) as importer:
            yield {key: getattr(_load(importer, file.resolve()), name) for key, (file, name) in named.items()}


class _Collector:
    """Runs the garbage collector between attempts.

    A module is part of a reference cycle, so only a full collection frees it and closes its connections.
    """

    def __init__(self) -> None:
        self._attempts = count(1)
        self._open_files, self._due = 0, 0.0

    def after_attempt(self) -> None:
        """Collect if open files are piling up. Otherwise collect only as often as the time budget allows."""
        if next(self._attempts) % _SANDBOXES_BETWEEN_COLLECTIONS:
            return
        started = time.monotonic()
        with suppress(OSError):  # counting fails when no file descriptor is left
            if started < self._due and count_open_files() <= self._open_files:
                return
        gc.collect()
        self._due = started + (time.monotonic() - started) / _COLLECTION_TIME_SHARE
        with suppress(OSError):
            self._open_files = count_open_files()


def find_checks(module: ModuleType) -> dict[str, CheckFunction]:
    """Return the module's public functions, by name."""
    return {name: value for name, value in vars(module).items() if name[:1] != "_" and hasattr(value, "__code__")}


def _load(importer: Importer, file: Path | None) -> ModuleType | None:
    if file is None:
        return None
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)  # so that the file may call `asyncio.run`, as it could when the suite was loaded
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


def _is_self_contained(modules: list[CodeType], libraries: set[str]) -> bool:
    """Return whether compiled code certainly touches nothing but its own memory. If in doubt, return False.

    `libraries` names what the modules imported when they ran.
    """
    names = (name for module in modules for code in (module, *_iter_nested_code(module)) for name in code.co_names)
    return libraries <= _PURE_LIBRARIES and _IMPURE_BUILTINS.isdisjoint(names) and not _imports_lazily(modules)


def _imports_lazily(modules: Iterable[CodeType]) -> bool:
    """Return whether any function or class in the modules has an import statement."""
    return any(opmap["IMPORT_NAME"] in code.co_code[::2] for module in modules for code in _iter_nested_code(module))


def _iter_nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _iter_nested_code(constant)
