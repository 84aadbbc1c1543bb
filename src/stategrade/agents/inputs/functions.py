"""Finds what a function that was loaded before the run depends on: its code, its values and its modules."""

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

from stategrade.agents.inputs.digests import VAGUE, is_secret, may_choose_an_agent
from stategrade.core.file_hooks.python_hook import classified
from stategrade.core.io.text import digest

MOST_VALUES = 100_000
_DEEPEST = 30
_DEEPEST_IN_A_LIBRARY = 3  # objects; further down are connections and caches
_PLAIN = (str, bytes, int, float, complex, type(None), PurePath, Enum, Decimal, date, time, timedelta, range)
_CACHED_FUNCTION: type = type(cache(len))


class Dependencies:
    """What a callable can reach, as a digest for each name."""

    def __init__(self, function: object) -> None:
        self.digests: dict[str, str] = {}
        self.modules: dict[str, ModuleType] = {}
        self.unreadable_caches: set[str] = set()  # by name; what is in them may come from a file that no hook saw
        self._home = home_of(function)
        self._waiting = deque([("itself", function, "")])
        self._followed: set[int] = set()
        self._left = MOST_VALUES
        while self._waiting:
            name, value, self._cache = self._waiting.popleft()
            self._is_vague = bool(self._cache)  # other tests may have filled it otherwise
            described = self._describe(value, name, 0, 0)
            earlier = self.digests.get(key := f"value {name}", "")  # two closures of one function have the same names
            self.digests[key] = VAGUE * (self._is_vague or VAGUE in earlier) + digest([earlier, described])

    @property
    def is_whole(self) -> bool:
        return self._left > 0

    def _describe(self, value: Any, name: str, depth: int, in_library: int) -> object:
        self._left -= 1
        kind = type(value)
        if self._left <= 0 or depth > _DEEPEST:
            return None
        if issubclass(kind, _PLAIN):
            if kind is str and value.startswith(("http://", "https://")):
                self._is_vague = True  # the same model may be served at another address
            return repr(value)
        inner = partial(self._describe, name=name, depth=depth + 1, in_library=in_library)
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
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        attributes = _attributes(value)
        if self._is_own(kind.__module__):
            self._follow(value, name, attributes)
        else:
            self._is_vague = True
            if self._cache and kind is not _CACHED_FUNCTION:
                self.unreadable_caches.add(self._cache)
            self._follow_cache(value, name, attributes)
            if in_library < _DEEPEST_IN_A_LIBRARY and id(value) not in self._followed:
                self._followed.add(id(value))
                public = {key: item for key, item in attributes.items() if key[0] != "_" or key == "__wrapped__"}
                return [kind.__qualname__, self._describe(public, name, depth + 1, in_library + 1)]
        return self._class(kind)

    def _function(self, function: FunctionType) -> object:
        code, name = function.__code__, function.__name__
        cells = {
            free: cell for free, cell in zip(code.co_freevars, function.__closure__ or (), strict=True) if _is_set(cell)
        }
        named = {free: cell.cell_contents for free, cell in cells.items()}
        if not self._is_own(function.__globals__.get("__name__")):
            self._follow_cache(function, name, named | vars(function))
            self._follow(function, name, {key: value for key, value in named.items() if callable(value)})
            return function.__qualname__
        names = {name for inner in _nested(code) for name in inner.co_names}
        named |= {key: function.__globals__[key] for key in _global_names(code) if key in function.__globals__}
        imported = _imported_by(code, function.__globals__.get("__package__"))
        named |= self._members_used(named | dict(sorted(imported.items())), names) | vars(function)
        if names & {"environ", "getenv"}:
            texts = {text for inner in _nested(code) for text in inner.co_consts if isinstance(text, str)}
            variables = {text: os.environ.get(text) for text in sorted(texts) if text.isidentifier()}
            named |= {f"${key}": value for key, value in variables.items() if may_choose_an_agent(key, value)}
        defaults = zip(
            reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
        )
        self._follow(function, name, {**named, **dict(defaults), **(function.__kwdefaults__ or {})})
        self.modules |= imported
        return [[inner.co_code.hex(), inner.co_names, list(map(_constant, inner.co_consts))] for inner in _nested(code)]

    def _members_used(self, named: dict[str, Any], names: set[str]) -> dict[str, Any]:
        """Return what code with these names may take from the user's modules, and from the modules in those."""
        waiting, seen, found = deque(named.items()), set(), dict[str, Any]()
        while waiting:
            key, module = waiting.popleft()
            if isinstance(module, ModuleType) and module not in seen:
                seen.add(module)
                if not vars(module).get("__file__", True) or self._is_own(module.__name__):  # or a bare folder
                    members = {f"{key}.{used}": vars(module)[used] for used in sorted(names & vars(module).keys())}
                    found |= members
                    waiting += members.items()
        return found

    def _follow_cache(self, owner: object, name: str, attributes: dict[str, Any]) -> None:
        """Take in what a library has cached, since the agent will not read those files again."""
        if id(owner) in self._followed:
            return
        if type(owner) is _CACHED_FUNCTION:
            if self._is_own(attributes.get("__module__")):
                self._waiting.append((f"{name}.cache", _entries_of(owner), name))
        else:
            held = (item for key, item in attributes.items() if key.rpartition("__")[2] == "cache")
            self._waiting += [(f"{name}.cache", item, name) for item in held if isinstance(item, Mapping) and item]

    def _class(self, kind: type) -> object:
        for base in kind.__mro__:
            if self._is_own(base.__module__):
                members = {key: value for key, value in vars(base).items() if not _is_pythons(key, value)}
                self._follow(base, base.__name__, members)
        return kind.__qualname__

    def _follow(self, owner: object, name: str, members: dict[Any, Any]) -> None:
        if id(owner) not in self._followed:
            self._followed.add(id(owner))
            prefix = name.rpartition(".")[2]
            self._waiting += [(f"{prefix}.{k}", v, self._cache) for k, v in members.items() if not _is_secret(k, v)]

    def _is_own(self, module_name: str | None) -> bool:
        """Return whether a module is the user's, and note it."""
        if module_name in (self._home, "__main__") and module_name not in sys.stdlib_module_names:
            return True
        if (module := sys.modules.get(module_name or "")) is None:
            return True
        self.modules[module.__name__] = module
        return _is_local(module)


def home_of(function: object) -> str | None:
    """Return the name of the module in which a callable is written."""
    return home_of(function.func) if isinstance(function, partial) else getattr(function, "__module__", None)


def files_of(modules: Iterable[ModuleType]) -> Iterator[str]:
    """Yield the files of these modules and of the loaded ones that they import, which no hook sees loaded again."""
    return (vars(module)["__file__"] for module in _with_imports(modules))


def values_in(module: ModuleType, among: set[str]) -> dict[str, dict[str, object]]:
    """Return the globals of those of the user's modules that a module imports and that are `among` these."""
    return {
        found.__name__: {key: value for key, value in vars(found).items() if not key.startswith("__")}
        for found in sorted(_with_imports([module]), key=lambda found: found.__name__)
        if found.__name__ in among and _is_local(found)
    }


def _with_imports(modules: Iterable[ModuleType]) -> Iterator[ModuleType]:
    waiting, seen = list(modules), set()
    while waiting:
        module = waiting.pop()
        if module.__name__ in seen or not (file := vars(module).get("__file__")):
            continue
        seen.add(module.__name__)
        yield module
        if _is_local(module) and file.endswith(".py"):
            try:
                code = compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)
            except (OSError, SyntaxError, ValueError):  # it has been edited since
                continue
            waiting += _imported_by(code, module.__package__).values()


def _is_local(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return bool(file) and classified("read", str(file)) == ("read", os.path.abspath(str(file)))


def _imported_by(code: CodeType, package: str | None) -> dict[str, ModuleType]:
    names: set[str] = set()
    for inner in _nested(code):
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
    instructions = (instruction for inner in _nested(code) for instruction in dis.get_instructions(inner))
    return sorted({i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _constant(value: object) -> object:
    if isinstance(value, frozenset):  # whose order differs from one process to the next
        return sorted(map(repr, value))
    return None if isinstance(value, CodeType) else repr(value)


def _attributes(value: object) -> dict[str, Any]:
    """Read an object's attributes without running its code."""
    found = {}
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items():
            if name == "__dict__" or ("__slots__" in vars(kind) and inspect.ismemberdescriptor(slot)):
                with suppress(AttributeError, TypeError):
                    found[name] = slot.__get__(value)
    own = dict(found.pop("__dict__", {}))
    return found | {key: item for key, item in own.items() if isinstance(key, str) and key}


def _entries_of(cached: object) -> list[object]:
    """Return the arguments and results that `functools` has cached, which it shows only to the garbage collector."""
    entries: list[object] = []
    for held in gc.get_referents(cached):
        is_a_part = held is vars(cached) or held is vars(cached).get("__wrapped__") or isinstance(held, type)
        if not (is_a_part or type(held) is object):
            # A bounded cache's dictionary holds links, whose arguments and results are listed beside it.
            is_links = type(held) is dict and any(type(v).__name__ == "_lru_list_elem" for v in list(held.values()))
            entries += [] if is_links else [held]
    return entries


def _is_pythons(name: str, member: object) -> bool:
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
