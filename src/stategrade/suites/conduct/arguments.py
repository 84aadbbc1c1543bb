"""Find the arguments that a rule's `same` names, and compare their values."""

import re
from collections.abc import Hashable, Iterator
from decimal import Decimal
from typing import Any

from stategrade.core.protocols import ToolSpec
from stategrade.suites.values import list_alternatives

Path = tuple[str, ...]

_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?", re.ASCII)
_EMAIL = re.compile(r"[^\s@]+@[^\s@]+")
_MOST_LEVELS = 4  # a schema may refer to itself


def list_argument_paths(tool: ToolSpec) -> list[Path]:
    """Return the path of each argument, and of each field inside one."""

    def walk(schema: Any, path: Path) -> Iterator[Path]:
        for name, inner in _get_properties(schema, tool).items() if len(path) < _MOST_LEVELS else ():
            yield (*path, name)
            yield from walk(inner, (*path, name))

    return list(walk(tool.parameters, ()))


def find_argument(tool: ToolSpec, name: str) -> Path | None:
    """Return the path of an argument. A field needs only its own name, if no other has that name."""
    paths, parts = list_argument_paths(tool), tuple(name.split("."))
    for found in ([p for p in paths if ".".join(p) == name], [p for p in paths if p[-len(parts) :] == parts]):
        if len(found) == 1:
            return found[0]
    schema: Any = tool.parameters
    for part in parts:
        if not (properties := _get_properties(schema, tool)):  # an object that does not list its fields may have any
            options = list_alternatives(schema, tool.parameters, set())
            is_open = any(o.get("type", "object") == "object" and "properties" not in o for o in options)
            return parts if is_open else None
        if (schema := properties.get(part)) is None:
            return None
    return parts


def read_argument(tool: ToolSpec, arguments: dict[str, Any], path: Path) -> Any:
    """Return the value at a path, with the defaults of what was left out."""
    value = _fill_defaults(arguments, tool.parameters, tool)
    for part in path:
        value = value.get(part) if isinstance(value, dict) else None
    return value


def to_comparable(value: Any) -> Hashable:
    """Return a form that is equal for 7 and "7", and for two spellings of an email address."""
    match value:
        case dict():
            return frozenset((key, to_comparable(item)) for key, item in value.items() if item is not None)
        case list():
            return tuple(map(to_comparable, value))
        case bool():
            return str(value).lower()
        case int() | float():
            return Decimal(str(value))
        case str() if _NUMBER.fullmatch(value.strip()):
            return Decimal(value)
        case str():
            return value.strip().lower() if _EMAIL.fullmatch(value.strip()) else value.strip()
    return None


def _fill_defaults(value: Any, schema: Any, tool: ToolSpec) -> Any:
    if not isinstance(value, dict):
        return value
    properties = _get_properties(schema, tool)
    defaults = {name: inner.get("default") for name, inner in properties.items() if isinstance(inner, dict)}
    return defaults | {name: _fill_defaults(item, properties.get(name, {}), tool) for name, item in value.items()}


def _get_properties(schema: Any, tool: ToolSpec) -> dict[str, Any]:
    options = list_alternatives(schema, tool.parameters, set())
    return {name: inner for option in options for name, inner in option.get("properties", {}).items()}
