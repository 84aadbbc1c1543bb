"""Finds the function that `python:MODULE:FUNCTION` names."""

import importlib
import importlib.util
import inspect
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from stategrade.core.errors import BadInput, describe_crash, unknown
from stategrade.core.io.text import digest


# MERGED: Says where an own agent's code is, so that the configuration files beside it can be found.
def agent_words(agent: object) -> list[str] | None:
    """Return the words of a command, or the module or file of a function. Return None for any other agent."""
    if isinstance(agent, str):
        form, _, argument = agent.partition(":")
        if form.lower() == "python":
            return [argument.rpartition(":")[0]]
        try:
            return shlex.split(argument) if form.lower() == "command" else None
        except ValueError:  # the shell reads more than shlex does
            return argument.split()
    while isinstance(agent, partial):
        agent = agent.func
    return [getattr(inspect.getmodule(agent), "__file__", None) or "."] if callable(agent) else None


@contextmanager
def imported(target: str) -> Iterator[tuple[ModuleType, object]]:
    """The agent's folder stays on the path while it runs. Its modules are then forgotten, so an edit is seen."""
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise BadInput(f"python:{target}: name a module and a function, as in python:my_agent:run")
    folder, module_name = _locate(place)
    folders, before = list(dict.fromkeys([str(folder), str(Path.cwd())])), set(sys.modules)
    sys.path[:0] = folders
    try:
        module = _import(folder, module_name, f"python:{target}")
        yield module, _attribute(module, name, f"python:{target}")
    finally:
        for entry in filter(sys.path.__contains__, folders):
            sys.path.remove(entry)
        for added in set(sys.modules) - before:
            file = Path(getattr(sys.modules[added], "__file__", None) or "")
            top = folder / added.partition(".")[0]
            if file.suffix == ".py" and (file.parent == folder or file.is_relative_to(top)):
                del sys.modules[added]


def loaded_module(target: str) -> ModuleType | None:
    """Return the module of `MODULE:FUNCTION` if it is among the loaded ones."""
    if not (place := target.rpartition(":")[0]):
        return None
    folder, name = _locate(place)
    file = folder / f"{name.removesuffix('.py')}.py"
    if file.is_file() and _is_taken(file.stem, file):
        return sys.modules.get(_other_name(file))
    return sys.modules.get(name.removesuffix(".py"))


def _locate(place: str) -> tuple[Path, str]:
    """The folder to import from, and the module's name there."""
    if not (place.endswith(".py") or "/" in place or "\\" in place):
        return Path.cwd(), place
    file = Path(place.removesuffix(".py") + ".py").expanduser().absolute()
    if not file.is_file():
        raise BadInput(f"python:{place}: there is no such file")
    folder, parts = file.parent, [file.stem]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts) if len(parts) > 1 else file.name


def _import(folder: Path, name: str, agent: str) -> ModuleType:
    importlib.invalidate_caches()
    stem = name.removesuffix(".py")
    file = folder / f"{stem}.py"
    try:
        if file.is_file() and ("." in stem or _is_taken(stem, file)):
            return _import_under_another_name(file)
        return importlib.import_module(stem)
    except SyntaxError as error:
        raise BadInput(f"{agent}: cannot be imported: {error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{stem}.".startswith(f"{error.name}."):
            raise BadInput(f"{agent}: there is no module {error.name} in {folder} or among those installed") from None
        raise BadInput(f"{agent}: cannot be imported: {describe_crash(error)}") from None


def _is_taken(name: str, file: Path) -> bool:
    """Whether importing `name` would give something else, as it does for a `queue.py`."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) != str(file)
    spec = PathFinder.find_spec(name, [str(file.parent)])
    return name in sys.builtin_module_names or spec is None or spec.origin != str(file)


def _other_name(file: Path) -> str:
    return f"stategrade_agent_{digest(str(file))}"


def _import_under_another_name(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_other_name(file), file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _attribute(module: ModuleType, name: str, agent: str) -> object:
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            functions = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            raise BadInput(f"{agent}: {unknown('function', part, functions)}")
        found = getattr(found, part)
    return found


def source_of(definition: Any) -> str:
    """What tells a function or a module from an edited one."""
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError, SyntaxError):  # typed at a prompt
        code = getattr(definition, "__code__", None)
        return repr(code and (code.co_code, [item for item in code.co_consts if isinstance(item, str | int | float)]))
