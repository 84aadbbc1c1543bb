"""Keep the records of solutions between commands, for as long as nothing that they depend on has changed.

A cache file is named after a digest of all that is known before a solution is played. It lists the files that the
suite's processes then used. It is JSON, in a folder that only the user can read or write.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from stategrade.agents.inputs.stamps import are_unchanged, stamp_inputs, stamp_tree
from stategrade.agents.inputs.suite_tracker import SuiteInputTracker
from stategrade.core.attempt import TimeSpan
from stategrade.core.changes import Change
from stategrade.core.concurrency import set_context_var
from stategrade.core.content import Content
from stategrade.core.forms import FormAnswer
from stategrade.core.io.outputs import draft_beside
from stategrade.core.io.text import digest
from stategrade.core.processes.reaper import MARK_PREFIX
from stategrade.core.protocols import Suite, ToolResult
from stategrade.core.secrets import mask
from stategrade.core.task import ToolStep
from stategrade.sandbox.source.environment import get_original_environment
from stategrade.suites.required.records import SolutionRecord, SolutionRecords, current_records
from stategrade.suites.required.solution import Play, PlayedCall

_MAX_AGE = 7 * 86400  # seconds
_MAX_SIZE = 2**26  # bytes of one file
_SHELL_VARIABLES = ("_", "OLDPWD", "SHLVL", "COLUMNS", "LINES")
_CLASSES = (SolutionRecord, Play, PlayedCall, ToolStep, ToolResult, Change, Content, FormAnswer)
_BUILDERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, dict, Decimal)}
_BUILDERS |= {kind.__name__: lambda given, kind=kind: kind(**dict(given)) for kind in _CLASSES}
_BUILDERS |= {"TimeSpan": TimeSpan._make}


@contextmanager
def cache_solutions(suite: Suite, watch: SuiteInputTracker | None) -> Iterator[SolutionRecords]:
    """Let a suite that starts in this block use earlier records. With `watch`, save the new ones afterwards."""
    cache = _Cache(suite)
    with set_context_var(current_records, cache.records):
        yield cache.records
    if watch:
        with suppress(OSError):
            cache.save(watch)


class _Cache:
    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self.records = SolutionRecords(load=self._load)
        self._file: Path | None = None
        self._inputs: dict[str, str] = {}
        self._loaded: set[str] = set()

    def _load(self, digest_state: Callable[[], str | None]) -> None:
        if self._suite.capabilities.files is None or os.environ.get("STATEGRADE_NO_CACHE"):
            return
        if (state := digest_state()) is None:
            return
        environment = {
            name: value
            for name, value in get_original_environment().items()
            if name not in _SHELL_VARIABLES and not name.startswith(MARK_PREFIX)
        }
        own = [sys.executable, sys.version, stamp_tree(str(Path(__file__).parents[1]))]
        key = digest([own, environment, self._suite.capabilities.files.folder, dict(self._suite.digests), state])
        # A file that is missing or damaged only means that the solutions are played.
        with suppress(OSError, RuntimeError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError):
            folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "stategrade", "solutions")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(folder.stat()):
                return
            self._file = folder / f"{key}.json"
            with self._file.open("rb") as file:
                stored = json.loads(file.read(_MAX_SIZE) if _is_private(os.fstat(file.fileno())) else "")
            if are_unchanged(stored["inputs"]):
                for name, record in {name: _decode(data) for name, data in stored["records"].items()}.items():
                    self.records.add(name, record)
                self._inputs, self._loaded = stored["inputs"], set(self.records.by_end_state)

    def save(self, watch: SuiteInputTracker) -> None:
        if self._file is None or self.records.by_end_state.keys() <= self._loaded:
            return
        if (inputs := stamp_inputs(watch)) is None:
            return
        records = {}
        for name in self.records.by_end_state:
            with suppress(TypeError, RecursionError):
                text = json.dumps(data := _encode(self.records.find(name)), ensure_ascii=False)
                if mask(text) == text:
                    records[name] = data
        content = json.dumps({"inputs": inputs | self._inputs, "records": records})
        if len(content) <= _MAX_SIZE:
            with draft_beside(self._file) as draft:
                draft.write_text(content)
                draft.chmod(0o600)
                draft.replace(self._file)
        for file in self._file.parent.glob("*.json"):
            if time.time() - file.stat().st_mtime > _MAX_AGE:
                file.unlink()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _encode(value: Any) -> Any:
    """Return JSON that keeps the types: a scalar, or the name of a type with its content. Raises TypeError."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if (name := type(value).__name__) not in _BUILDERS:
        raise TypeError(name)
    if isinstance(value, Decimal):
        return [name, str(value)]
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    return [name, [*map(_encode, value.items() if isinstance(value, dict) else value)]]


def _decode(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    name, content = data
    return _BUILDERS[name](content if isinstance(content, str) else [*map(_decode, content)])
