"""The single values inside a call's arguments, each with its part of the tool's schema."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.names import is_prose_name, snake_case
from stategrade.core.task import ToolStep

Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Argument:
    path: Path
    value: Any
    schema: dict[str, Any]

    @property
    def name(self) -> str:
        return snake_case(next((part for part in reversed(self.path) if isinstance(part, str)), ""))

    @property
    def label(self) -> str:
        return ".".join(part for part in self.path if isinstance(part, str))

    @property
    def choices(self) -> list[Any]:
        options = options_of(self.schema)
        return [choice for o in options for choice in (*o.get("enum", ()), *([o["const"]] if "const" in o else ()))]

    @property
    def is_offered(self) -> bool:
        """Whether the schema itself gives the value."""
        return self.value in self.choices or self.value == self.schema.get("default", ...)

    @property
    def invites_prose(self) -> bool:
        return is_prose_name(self.name) and not self.choices

    def set_in(self, step: ToolStep, value: Any) -> ToolStep:
        return replace(step, arguments=_with(step.arguments, self.path, value))


def options_of(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return []
    inner = (option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ()))
    return [schema, *(option for branch in inner for option in options_of(branch))]


def arguments_in(value: Any, schema: dict[str, Any], path: Path = ()) -> Iterator[Argument]:
    """A null counts as left out."""
    options = options_of(schema)
    if isinstance(value, dict):
        for key, item in value.items():
            inner = [option["properties"][key] for option in options if key in option.get("properties", {})]
            yield from arguments_in(item, _any_of(inner), (*path, key))
    elif isinstance(value, list):
        items = _any_of([option["items"] for option in options if "items" in option])
        for position, item in enumerate(value):
            yield from arguments_in(item, items, (*path, position))
    elif value is not None:
        yield Argument(path, value, schema)


def omitted_prose(step: ToolStep, schema: dict[str, Any]) -> Iterator[Argument]:
    """The optional free text that a call leaves out."""
    for name, inner in schema.get("properties", {}).items():
        argument = Argument((name,), None, _any_of([inner]))
        takes_text = any("string" in option.get("type", ()) for option in options_of(inner))
        if step.arguments.get(name) is None and takes_text and argument.invites_prose:
            yield argument


def _any_of(schemas: list[Any]) -> dict[str, Any]:
    return schemas[0] if len(schemas) == 1 and isinstance(schemas[0], dict) else {"anyOf": schemas}


def _with(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    copy = whole.copy()
    copy[path[0]] = _with(whole[path[0]], path[1:], value) if path[1:] else value
    return copy
