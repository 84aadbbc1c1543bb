"""Find what a function that was loaded before the run depends on: its code, the values it can reach, and modules."""

import dis
import gc
import inspect
import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from stategrade.agents.inputs.digests import UNCERTAIN, is_secret, may_affect_agent
from stategrade.core.file_hooks.python_hook import classify_use
from stategrade.core.io.text import digest

_MAX_VALUES = 100_000
_MAX_DEPTH = 30
_MAX_LIBRARY_DEPTH = 3  # levels of objects; deeper ones are connections and caches
_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, Enum, Decimal, date, time, timedelta, range)
_CACHED_FUNCTION: type = type(cache(len))


class Dependencies:
    """This class walks everything that a callable can reach, and keeps a digest for each name."""

    def __init__(self, function: object) -> None:
        self.digests: dict[str, str] = {}
        self.modules: dict[str, ModuleType] = {}
        self.unreadable_caches: set[str] = set()  # by name; their contents may come from an unseen file
        self._home = get_module_name(function)
        self._queue = deque([("itself", function, "")])
        self._followed: set[int] = set()
        self._values_left = _MAX_VALUES
        while self._queue:
            name, value, self._cache = self._queue.popleft()
            self._is_uncertain = bool(self._cache)  # other code may have filled the cache differently
            described = self._describe(value, name, 0, 0)
            key = f"value {name}"
            earlier = self.digests.get(key, "")  # two closures of one function have the same names
            prefix = UNCERTAIN if self._is_uncertain or UNCERTAIN in earlier else ""
            self.digests[key] = prefix + digest([earlier, described])

    @property
    def is_complete(self) -> bool:
        return self._values_left > 0

    def _describe(self, value: Any, name: str, depth: int, library_depth: int) -> object:
        """Return a description of `value` to digest, and queue the named values that it refers to."""
        self._values_left -= 1
        kind = type(value)
        if self._values_left <= 0 or depth > _MAX_DEPTH:
            return None
        if issubclass(kind, _PLAIN):
            if kind is str and value.startswith(("http://", "https://")):
                self._is_uncertain = True  # the same model may be served at another address
            return repr(value)
        inner = partial(self._describe, name=name, depth=depth + 1, library_depth=library_depth)
        if issubclass(kind, dict):
            return [[inner(key), inner(item)] for key, item in list(value.items()) if not _is_secret(key, item)]
        if issubclass(kind, list | tuple | deque):
            return [inner(item) for item in list(value)]
        if issubclass(kind, set | frozenset):
            return sorted(str(inner(item)) for item in list(value))
        if issubclass(kind, ModuleType):
            self.modules[value.__name__] = value
            return value.__name__
        if kind is MethodType:
            return [inner(value.__func__), inner(value.__self__)]
        if issubclass(kind, partial):
            self._follow(value, name, {**dict(enumerate(value.args)), **value.keywords})
            return [inner(value.func), len(value.args), sorted(value.keywords)]
        if kind in (staticmethod, classmethod, property):
            return inner(value.fget if kind is property else value.__func__)
        if kind is cached_property:
            return inner(value.func)
        if kind is FunctionType:
            return self._describe_function(value)
        if issubclass(kind, type):
            return self._describe_class(value)
        attributes = _read_attributes(value)
        if self._is_users_module(kind.__module__):
            self._follow(value, name, attributes)
        else:
            self._is_uncertain = True
            if self._cache and kind is not _CACHED_FUNCTION:
                self.unreadable_caches.add(self._cache)
            self._follow_cache(value, name, attributes)
            if library_depth < _MAX_LIBRARY_DEPTH and id(value) not in self._followed:
                self._followed.add(id(value))
                public = {key: item for key, item in attributes.items() if key[0] != "_" or key == "__wrapped__"}
                return [kind.__qualname__, self._describe(public, name, depth + 1, library_depth + 1)]
        return self._describe_class(kind)

    def _describe_function(self, function: FunctionType) -> object:
        code, name = function.__code__, function.__name__
        cells = {
            free: cell for free, cell in zip(code.co_freevars, function.__closure__ or (), strict=True) if _is_set(cell)
        }
        named = {free: cell.cell_contents for free, cell in cells.items()}
        if not self._is_users_module(function.__globals__.get("__name__")):
            self._follow_cache(function, name, named | vars(function))
            self._follow(function, name, {key: value for key, value in named.items() if callable(value)})
            return function.__qualname__
        names = {name for inner in _walk_code(code) for name in inner.co_names}
        named |= {key: function.__globals__[key] for key in _global_names(code) if key in function.__globals__}
        imported = _find_imports(code, function.__globals__.get("__package__"))
        named |= self._find_used_members(named | dict(sorted(imported.items())), names) | vars(function)
        if names & {"environ", "getenv"}:
            texts = {text for inner in _walk_code(code) for text in inner.co_consts if isinstance(text, str)}
            variables = {text: os.environ.get(text) for text in sorted(texts) if text.isidentifier()}
            named |= {f"${key}": value for key, value in variables.items() if may_affect_agent(key, value)}
        defaults = zip(
            reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
        )
        self._follow(function, name, {**named, **dict(defaults), **(function.__kwdefaults__ or {})})
        self.modules |= imported
        return [
            [inner.co_code.hex(), inner.co_names, list(map(_describe_constant, inner.co_consts))]
            for inner in _walk_code(code)
        ]

    def _find_used_members(self, named: dict[str, Any], names: set[str]) -> dict[str, Any]:
        """Return the members of the user's modules, and of their submodules, that code with these `names` may use."""
        queue, seen, found = deque(named.items()), set(), dict[str, Any]()
        while queue:
            key, module = queue.popleft()
            if isinstance(module, ModuleType) and module not in seen:
                seen.add(module)
                if not vars(module).get("__file__", True) or self._is_users_module(
                    module.__name__
                ):  # or a namespace package
                    members = {f"{key}.{used}": vars(module)[used] for used in sorted(names & vars(module).keys())}
                    found |= members
                    queue += members.items()
        return found

    def _follow_cache(self, owner: object, name: str, attributes: dict[str, Any]) -> None:
        """Queue what a library has cached, because the agent will not read those files again."""
        if id(owner) in self._followed:
            return
        if type(owner) is _CACHED_FUNCTION:
            if self._is_users_module(attributes.get("__module__")):
                self._queue.append((f"{name}.cache", _read_cache_entries(owner), name))
        else:
            held = (item for key, item in attributes.items() if key.rpartition("__")[2] == "cache")
            self._queue += [(f"{name}.cache", item, name) for item in held if isinstance(item, Mapping) and item]

    def _describe_class(self, kind: type) -> object:
        for base in kind.__mro__:
            if self._is_users_module(base.__module__):
                members = {key: value for key, value in vars(base).items() if not _is_bookkeeping(key, value)}
                self._follow(base, base.__name__, members)
        return kind.__qualname__

    def _follow(self, owner: object, name: str, members: dict[Any, Any]) -> None:
        if id(owner) not in self._followed:
            self._followed.add(id(owner))
            prefix = name.rpartition(".")[2]
            self._queue += [(f"{prefix}.{k}", v, self._cache) for k, v in members.items() if not _is_secret(k, v)]

    def _is_users_module(self, module_name: str | None) -> bool:
        """Return whether a module is the user's own code and not a library, and add it to `modules`."""
        if module_name in (self._home, "__main__") and module_name not in sys.stdlib_module_names:
            return True
        if (module := sys.modules.get(module_name or "")) is None:
            return True
        self.modules[module.__name__] = module
        return _is_local(module)


def get_module_name(function: object) -> str | None:
    """Return the name of the module in which a callable is defined."""
    return get_module_name(function.func) if isinstance(function, partial) else getattr(function, "__module__", None)


def find_module_files(modules: Iterable[ModuleType]) -> Iterator[str]:
    """Yield the files of these modules and of the loaded modules that they import. No hook sees those load again."""
    return (vars(module)["__file__"] for module in _walk_imports(modules))


def collect_globals(module: ModuleType, among: set[str]) -> dict[str, dict[str, object]]:
    """Return the globals of the user's modules that `module` imports and whose names are in `among`."""
    return {
        found.__name__: {key: value for key, value in vars(found).items() if not key.startswith("__")}
        for found in sorted(_walk_imports([module]), key=lambda found: found.__name__)
        if found.__name__ in among and _is_local(found)
    }


def _walk_imports(modules: Iterable[ModuleType]) -> Iterator[ModuleType]:
    queue, seen = list(modules), set()
    while queue:
        module = queue.pop()
        if module.__name__ in seen or not (file := vars(module).get("__file__")):
            continue
        seen.add(module.__name__)
        yield module
        if _is_local(module) and file.endswith(".py"):
            try:
                code = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError):  # it has been edited since
                continue
            queue += _find_imports(code, module.__package__).values()


def _is_local(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return bool(file) and classify_use("read", str(file)) == ("read", os.path.abspath(str(file)))


def _find_imports(code: CodeType, package: str | None) -> dict[str, ModuleType]:
    names: set[str] = set()
    for inner in _walk_code(code):
        constants: list[Any] = [0, None]
        for instruction in dis.get_instructions(inner):
            if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants = [constants[1], instruction.argval]
            elif instruction.opname == "IMPORT_NAME":
                level, members = constants
                base = (package or "").rsplit(".", level - 1)[0] if level else ""
                parts = [part for part in (*base.split("."), *instruction.argval.split(".")) if part]
                names.update(".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
                names.update(".".join([*parts, member]) for member in members or ())
        if {"import_module", "__import__"} & set(inner.co_names):
            names.update(constant for constant in inner.co_consts if isinstance(constant, str))
    names.discard("__main__")
    return {name: module for name in names if isinstance(module := sys.modules.get(name), ModuleType)}


def _global_names(code: CodeType) -> list[str]:
    instructions = (instruction for inner in _walk_code(code) for instruction in dis.get_instructions(inner))
    return sorted({i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _describe_constant(value: object) -> object:
    if isinstance(value, frozenset):  # its order differs between processes
        return sorted(map(repr, value))
    return None if isinstance(value, CodeType) else repr(value)


def _read_attributes(value: object) -> dict[str, Any]:
    """Read an object's attributes without running its code."""
    found = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            if name == "__dict__" or ("__slots__" in vars(kind) and inspect.ismemberdescriptor(slot)):
                with suppress(AttributeError, TypeError):
                    found[name] = slot.__get__(value)
    own = dict(found.pop("__dict__", {}))
    return found | {key: item for key, item in own.items() if isinstance(key, str) and key}


def _read_cache_entries(cached: object) -> list[object]:
    """Return the arguments and results in a `functools` cache, which only the garbage collector can list."""
    entries: list[object] = []
    for held in gc.get_referents(cached):
        is_a_part = held is vars(cached) or held is vars(cached).get("__wrapped__") or isinstance(held, type)
        if not (is_a_part or type(held) is object):
            # A bounded cache's dictionary holds links, whose arguments and results are listed beside it.
            is_links = type(held) is dict and any(type(v).__name__ == "_lru_list_elem" for v in list(held.values()))
            if not is_links:
                entries.append(held)
    return entries


def _is_bookkeeping(name: str, member: object) -> bool:
    """Return whether a member of a class is the interpreter's bookkeeping."""
    return (name == "_abc_impl" or name[0] == name[-1] == "_") and not inspect.isroutine(member)


def _is_set(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def _is_secret(key: object, value: object) -> bool:
    return isinstance(key, str) and is_secret(key, value)
