"""Reads from compiled code whether it can reach anything but its own memory. In doubt, it can."""

from collections.abc import Iterable, Iterator
from dis import opmap
from types import CodeType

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
