"""Hide the source's address from this process's environment during a run, and so from its child processes.

Attempts share one process, so `os.environ` gives each attempt the address of its own copy. C libraries and other
threads see an address at which there is no database.
"""

import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Any

from stategrade.core.processes.startup_hooks import make_hook_variables
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.source.names import SourceNames
from stategrade.sandbox.source.ownership import is_run_code
from stategrade.sandbox.source.shim.hooks import SOURCES_VARIABLE

_SHIM = Path(__file__).resolve().with_name("shim")
APPLICATION_NAME = f"stategrade-run-{secrets.token_hex(6)}"  # tells the run's sessions from other people's
_ARGUMENTS_BEFORE_ENV = 10  # of Popen
_CLIENTS = "bin"  # the subfolder of a report folder that holds the client's wrapper
_PLAIN_ENVIRON = type(os.environ)

_lock = threading.RLock()
_sources: dict[Path, SourceNames] = {}  # by report folder
_originals: dict[str, str | None] = {}  # the caller's values of the variables that are changed
_source_values: dict[str, str] = {}  # the original values that name a source, including those from configuration files
_attempt = ContextVar[tuple[tuple[SourceNames, DatabaseAddress | None], ...]]("attempt's copies", default=())


class _GuardedEnviron(os._Environ):  # type: ignore[type-arg]
    """This is the class of `os.environ` during a run. It gives each attempt its copy in place of the source."""

    def __getitem__(self, name: str) -> str:
        if name in _source_values and (value := _replace(name, _source_values, _attempt.get())) != _source_values[name]:
            return value
        return str(super().__getitem__(name))

    def __setitem__(self, name: str, value: str) -> None:
        """Set a variable, and hide the value if it names the source, as one from `load_dotenv` may."""
        super().__setitem__(name, value)
        with _lock:
            if _source_values.pop(name, None) is not None:
                _originals.pop(name, None)
            _hide_variable(name, {**get_original_environment(), name: value})


def get_original_environment() -> dict[str, str]:
    """Return the environment as it would be without any run."""
    with _lock:
        current = {name: _PLAIN_ENVIRON.__getitem__(os.environ, name) for name in os.environ}
        return {name: value for name, value in (current | _originals).items() if value is not None}


def get_source_variables() -> dict[str, str]:
    """Return the variables that name a source, with their original values."""
    return dict(_source_values)


def list_attempts_copies() -> list[tuple[SourceNames, DatabaseAddress]]:
    """Return each guarded source with the current attempt's copy of it. A suite may have several."""
    return [(source, copy) for source, copy in _attempt.get() if copy]


def find_report_folders(source: SourceNames) -> list[Path]:
    """Return the report folders of the runs that guard this source."""
    with _lock:
        return [folder for folder, names in _sources.items() if names.shown == source.shown]


def replace_source_with_copy(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables with the current attempt's copies in place of the sources."""
    return {name: _replace(name, variables, _attempt.get()) for name in variables}


def _replace(
    name: str, variables: Mapping[str, str], copies: Iterable[tuple[SourceNames, DatabaseAddress | None]]
) -> str:
    """Return a variable's value with each copy in place of its source. One value may name several."""
    value = variables[name]
    for names, copy in copies:
        value = names.replace_variable(
            name, variables if value == variables[name] else {**variables, name: value}, copy
        )
    return value


def make_guard_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that make a child process guard the sources, and identify it as part of the run."""
    if not _sources:
        return {}
    added = {SOURCES_VARIABLE: os.pathsep.join(map(str, _sources)), "PGAPPNAME": APPLICATION_NAME}
    path = variables.get("PATH", os.defpath)
    if clients := [str(folder / _CLIENTS) for folder in _sources if str(folder / _CLIENTS) not in path]:
        added["PATH"] = os.pathsep.join(filter(None, [*clients, path]))
    return added | make_hook_variables(_SHIM / "hooks.py", _SHIM / "node.cjs", variables)


@contextmanager
def hide_source(names: SourceNames, folder: Path, client: str | None) -> Iterator[None]:
    """Hide the source in the environment, and add the variables that guard it in child processes.

    `client` is the database's command-line client. A guarding wrapper for it comes first on PATH.
    """
    if client and shutil.which(client):
        (folder / _CLIENTS).mkdir()
        shutil.copyfile(_SHIM / "client.sh", folder / _CLIENTS / client).chmod(0o700)
    _patch_popen()
    with _lock:
        _sources[folder] = names
        _rebuild_environment()
    try:
        yield
    finally:
        with _lock:
            del _sources[folder]
            _rebuild_environment()


def preset_variables(variables: Mapping[str, str]) -> None:
    """Set a configuration file's variables that name a source, to hidden values.

    Dotenv libraries do not overwrite a variable that is already set, so they will not bring the source back.
    """
    with _lock:
        for name in variables.keys() - os.environ.keys():
            if _hide_variable(name, variables):
                _originals[name] = None


@contextmanager
def redirect_to_copy(names: SourceNames, copy: DatabaseAddress | None) -> Iterator[None]:
    """Make the variables that named the source name an attempt's copy, for code that runs in this context."""
    previous = _attempt.get()
    _attempt.set((*(pair for pair in previous if pair[0].shown != names.shown), (names, copy)))
    try:
        yield
    finally:
        _attempt.set(previous)  # `reset` would fail here, because another task may close the sandbox


@cache
def _patch_popen() -> None:
    """Patch `Popen` so that a child inherits what its starter sees: an attempt's copy, or the caller's variables."""
    original = subprocess.Popen.__init__

    @wraps(original)
    def init(self: subprocess.Popen[Any], *arguments: Any, **options: Any) -> None:
        if _sources and options.get("env") is None and len(arguments) <= _ARGUMENTS_BEFORE_ENV:
            options["env"] = dict(os.environ) if is_run_code() else get_original_environment()
        original(self, *arguments, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def _rebuild_environment() -> None:
    """Restore the caller's environment, and then hide the sources that are guarded now."""
    os.environ.__class__ = _PLAIN_ENVIRON
    for name, value in _originals.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    _originals.clear()
    _source_values.clear()
    if not _sources:
        return
    variables = dict(os.environ)
    for name in variables:
        _hide_variable(name, variables)
    added = make_guard_variables(variables)
    _originals.update({name: variables.get(name) for name in added})
    os.environ.update(added)
    os.environ.__class__ = _GuardedEnviron


def _hide_variable(name: str, variables: Mapping[str, str]) -> bool:
    """Hide one variable if it names a source. Return whether it does."""
    if (replaced := _replace(name, variables, [(names, None) for names in _sources.values()])) == variables[name]:
        return False
    _originals[name] = variables[name]
    if replaced:
        _source_values[name] = variables[name]
        _PLAIN_ENVIRON.__setitem__(os.environ, name, replaced)
    else:
        os.environ.pop(name, None)
    return True
