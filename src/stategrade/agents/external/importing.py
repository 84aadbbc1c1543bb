"""Import the function that `python:MODULE:FUNCTION` names, and find where an own agent's code is."""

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

from stategrade.core.errors import BadInput, describe_crash, describe_unknown
from stategrade.core.io.text import digest


@contextmanager
def import_function(target: str) -> Iterator[tuple[ModuleType, object]]:
    """Import `MODULE:FUNCTION` and yield the module and the function.

    The module's folder stays on `sys.path` during the block. Its modules are then unloaded, so that a later run in this
    process sees any edits.
    """
    location, _, name = target.rpartition(":")
    if not location or not name:
        raise BadInput(f"python:{target}: name a module and a function, as in python:my_agent:run")
    folder, module_name = _locate(location)
    folders = list(dict.fromkeys([str(folder), str(Path.cwd())]))
    before = set(sys.modules)
    sys.path[:0] = folders
    try:
        module = _import(folder, module_name, f"python:{target}")
        yield module, _get_attribute(module, name, f"python:{target}")
    finally:
        for entry in filter(sys.path.__contains__, folders):
            sys.path.remove(entry)
        for added in set(sys.modules) - before:
            file = Path(getattr(sys.modules[added], "__file__", None) or "")
            top = folder / added.partition(".")[0]
            if file.suffix == ".py" and (file.parent == folder or file.is_relative_to(top)):
                del sys.modules[added]


def find_loaded_module(target: str) -> ModuleType | None:
    """Return the module of `MODULE:FUNCTION` if it is already loaded."""
    if not (location := target.rpartition(":")[0]):
        return None
    folder, name = _locate(location)
    file = folder / f"{name.removesuffix('.py')}.py"
    if file.is_file() and _is_shadowed(file.stem, file):
        return sys.modules.get(_unique_name(file))
    return sys.modules.get(name.removesuffix(".py"))


def find_agent_locations(agent: object) -> list[str] | None:
    """Return the words of a command, or the module or file of a function. Return None for any other agent.

    They show where the agent's code is, so that the configuration files next to it can be found.
    """
    if isinstance(agent, str):
        form, _, argument = agent.partition(":")
        if form.lower() == "python":
            return [argument.rpartition(":")[0]]
        try:
            return shlex.split(argument) if form.lower() == "command" else None
        except ValueError:  # the shell accepts more than shlex does
            return argument.split()
    while isinstance(agent, partial):
        agent = agent.func
    return [getattr(inspect.getmodule(agent), "__file__", None) or "."] if callable(agent) else None


def get_source(definition: Any) -> str:
    """Return a text that changes when the function or module is edited."""
    try:
        return inspect.getsource(definition)
    except (OSError, TypeError, SyntaxError):  # it was typed at a prompt, so it has no source file
        code = getattr(definition, "__code__", None)
        return repr(code and (code.co_code, [item for item in code.co_consts if isinstance(item, str | int | float)]))


def _locate(location: str) -> tuple[Path, str]:
    """Return the folder to import from, and the module's name in that folder."""
    if not (location.endswith(".py") or "/" in location or "\\" in location):
        return Path.cwd(), location
    file = Path(location.removesuffix(".py") + ".py").expanduser().absolute()
    if not file.is_file():
        raise BadInput(f"python:{location}: there is no such file")
    folder, parts = file.parent, [file.stem]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts) if len(parts) > 1 else file.name


def _import(folder: Path, name: str, agent: str) -> ModuleType:
    importlib.invalidate_caches()
    stem = name.removesuffix(".py")
    file = folder / f"{stem}.py"
    try:
        if file.is_file() and ("." in stem or _is_shadowed(stem, file)):
            return _import_with_unique_name(file)
        return importlib.import_module(stem)
    except SyntaxError as error:
        raise BadInput(f"{agent}: cannot be imported: {error.filename}:{error.lineno}: {error.msg}") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{stem}.".startswith(f"{error.name}."):
            raise BadInput(f"{agent}: there is no module {error.name} in {folder} or among those installed") from None
        raise BadInput(f"{agent}: cannot be imported: {describe_crash(error)}") from None


def _is_shadowed(name: str, file: Path) -> bool:
    """Return whether importing `name` would give a module other than `file`, as it does for a `queue.py`."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) != str(file)
    spec = PathFinder.find_spec(name, [str(file.parent)])
    return name in sys.builtin_module_names or spec is None or spec.origin != str(file)


def _unique_name(file: Path) -> str:
    return f"stategrade_agent_{digest(str(file))}"


def _import_with_unique_name(file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_unique_name(file), file)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _get_attribute(module: ModuleType, name: str, agent: str) -> object:
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            functions = [key for key in dir(found) if not key.startswith("_") and callable(getattr(found, key, None))]
            raise BadInput(f"{agent}: {describe_unknown('function', part, functions)}")
        found = getattr(found, part)
    return found
