"""Takes the source out of this process's environment while a run lasts, and so out of all that it starts.

Attempts share one process, so `os.environ` answers each with its own copy. C libraries and other threads see a name
that leads nowhere.
"""

import json
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.source.authorship import is_runs_code
from stategrade.sandbox.source.names import SourceNames
from stategrade.sandbox.source.shim.hooks import SOURCES_VARIABLE

_SHIM = Path(__file__).resolve().with_name("shim")
APPLICATION_NAME = f"stategrade-run-{secrets.token_hex(6)}"  # tells the run's sessions from other people's
_ARGUMENTS_BEFORE_ENV = 10  # of Popen
_CLIENTS = "bin"  # in a report folder
_PLAIN = type(os.environ)

_lock = threading.RLock()
_sources: dict[Path, SourceNames] = {}  # by report folder
_originals: dict[str, str | None] = {}  # the caller's values of the variables that are changed
_naming: dict[str, str] = {}  # the values that name a source, also those that only a configuration file has
_attempt = ContextVar[tuple[SourceNames, DatabaseAddress | None] | None]("attempt's copy", default=None)


class _GuardedEnviron(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> str:
        if name in _naming and (attempt := _attempt.get()):
            names, copy = attempt
            if (value := names.replace_variable(name, _naming, copy)) != _naming[name]:
                return value
        return str(super().__getitem__(name))

    def __setitem__(self, name: str, value: str) -> None:
        """Replace a value that names the source, such as one that `load_dotenv` sets."""
        super().__setitem__(name, value)
        with _lock:
            if _naming.pop(name, None) is not None:
                _originals.pop(name, None)
            _replace(name, {**callers_environment(), name: value})


def callers_environment() -> dict[str, str]:
    """Return the environment as it would be without any run."""
    with _lock:
        current = {name: _PLAIN.__getitem__(os.environ, name) for name in os.environ}
        return {name: value for name, value in (current | _originals).items() if value is not None}


def variables_naming_a_source() -> dict[str, str]:
    """Return those variables with their original values."""
    return dict(_naming)


def with_attempts_copy(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with this context's copy wherever they name its source."""
    if (attempt := _attempt.get()) is None:
        return dict(variables)
    names, copy = attempt
    return {name: names.replace_variable(name, variables, copy) for name in variables}


def guarding_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return what to add to the variables so that a process guards the sources, and is known as the run's."""
    if not _sources:
        return {}
    added = {SOURCES_VARIABLE: os.pathsep.join(map(str, _sources)), "PGAPPNAME": APPLICATION_NAME}
    for name, separator, shim in (
        ("PATH", os.pathsep, str(next(iter(_sources)) / _CLIENTS)),
        ("PYTHONPATH", os.pathsep, str(_SHIM / "startup")),
        ("NODE_OPTIONS", " ", f"--require {json.dumps(str(_SHIM / 'node.cjs'), ensure_ascii=False)}"),
    ):
        if shim not in (value := variables.get(name, os.defpath if name == "PATH" else "")):
            added[name] = separator.join(filter(None, [shim, value]))
    return added


@contextmanager
def hiding(names: SourceNames, folder: Path, client: str) -> Iterator[None]:
    """Replace the variables that name the source, and add those that guard it in other processes and its `client`."""
    if shutil.which(client):
        (folder / _CLIENTS).mkdir()
        shutil.copyfile(_SHIM / "client.sh", folder / _CLIENTS / client).chmod(0o700)
    _follow_processes()
    with _lock:
        _sources[folder] = names
        _apply()
    try:
        yield
    finally:
        with _lock:
            del _sources[folder]
            _apply()


def override(variables: Mapping[str, str]) -> None:
    """Set a configuration file's variables that name a source, since dotenv libraries keep what is already set."""
    with _lock:
        for name in variables.keys() - os.environ.keys():
            if _replace(name, variables):
                _originals[name] = None


@contextmanager
def standing_in(names: SourceNames, copy: DatabaseAddress | None) -> Iterator[None]:
    """Let the variables name an attempt's copy, for the code that runs in this context."""
    previous = _attempt.get()
    _attempt.set((names, copy))
    try:
        yield
    finally:
        _attempt.set(previous)  # a token would not do, since a sandbox may be closed from another task


@cache
def _follow_processes() -> None:
    """Give a process that inherits the environment what its starter sees: an attempt's copy, or no run at all."""
    original = subprocess.Popen.__init__

    @wraps(original)
    def init(self: subprocess.Popen[Any], *arguments: Any, **options: Any) -> None:
        if _sources and options.get("env") is None and len(arguments) <= _ARGUMENTS_BEFORE_ENV:
            options["env"] = dict(os.environ) if is_runs_code() else callers_environment()
        original(self, *arguments, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _apply() -> None:
    os.environ.__class__ = _PLAIN
    for name, value in _originals.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    _originals.clear()
    _naming.clear()
    if not _sources:
        return
    variables = dict(os.environ)
    for name in variables:
        _replace(name, variables)
    added = guarding_variables(variables)
    _originals.update({name: variables.get(name) for name in added})
    os.environ.update(added)
    os.environ.__class__ = _GuardedEnviron


def _replace(name: str, variables: Mapping[str, str]) -> bool:
    for names in _sources.values():
        if (replaced := names.replace_variable(name, variables, None)) != variables[name]:
            _originals[name] = variables[name]
            if replaced:
                _naming[name] = variables[name]
                _PLAIN.__setitem__(os.environ, name, replaced)
            else:
                os.environ.pop(name, None)
            return True
    return False
