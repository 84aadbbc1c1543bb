"""Split a call's arguments into single values, each with its part of the tool's JSON Schema."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.column_names import is_prose_name, to_snake_case
from stategrade.core.task import ToolStep

ArgumentPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Argument:
    """This is one scalar value inside a call's arguments."""

    path: ArgumentPath
    value: Any
    schema: dict[str, Any]

    @property
    def name(self) -> str:
        return to_snake_case(next((part for part in reversed(self.path) if isinstance(part, str)), ""))

    @property
    def label(self) -> str:
        return ".".join(part for part in self.path if isinstance(part, str))

    @property
    def choices(self) -> list[Any]:
        options = flatten_schema(self.schema)
        return [choice for o in options for choice in (*o.get("enum", ()), *([o["const"]] if "const" in o else ()))]

    @property
    def is_given_by_schema(self) -> bool:
        """Return whether the value is one of the schema's choices, or its default."""
        return self.value in self.choices or self.value == self.schema.get("default", ...)

    @property
    def expects_prose(self) -> bool:
        return is_prose_name(self.name) and not self.choices

    def replace_in(self, step: ToolStep, value: Any) -> ToolStep:
        """Return a copy of the step in which this argument has another value."""
        return replace(step, arguments=_replace_at(step.arguments, self.path, value))


def flatten_schema(schema: Any) -> list[dict[str, Any]]:
    """Return the schema and all its `anyOf`, `oneOf` and `allOf` branches."""
    if not isinstance(schema, dict):
        return []
    inner = (option for key in ("anyOf", "oneOf", "allOf") for option in schema.get(key, ()))
    return [schema, *(option for branch in inner for option in flatten_schema(branch))]


def find_arguments(value: Any, schema: dict[str, Any], path: ArgumentPath = ()) -> Iterator[Argument]:
    """Yield each scalar inside `value`. A null counts as omitted."""
    options = flatten_schema(schema)
    if isinstance(value, dict):
        for key, item in value.items():
            inner = [option["properties"][key] for option in options if key in option.get("properties", {})]
            yield from find_arguments(item, _any_of(inner), (*path, key))
    elif isinstance(value, list):
        items = _any_of([option["items"] for option in options if "items" in option])
        for position, item in enumerate(value):
            yield from find_arguments(item, items, (*path, position))
    elif value is not None:
        yield Argument(path, value, schema)


def find_omitted_text(step: ToolStep, schema: dict[str, Any]) -> Iterator[Argument]:
    """Yield each optional free-text argument that the step omits."""
    for name, inner in schema.get("properties", {}).items():
        argument = Argument((name,), None, _any_of([inner]))
        takes_text = any("string" in option.get("type", ()) for option in flatten_schema(inner))
        if step.arguments.get(name) is None and takes_text and argument.expects_prose:
            yield argument


def _any_of(schemas: list[Any]) -> dict[str, Any]:
    return schemas[0] if len(schemas) == 1 and isinstance(schemas[0], dict) else {"anyOf": schemas}


def _replace_at(whole: Any, path: ArgumentPath, value: Any) -> Any:
    if not path:
        return value
    copy = whole.copy()
    copy[path[0]] = _replace_at(whole[path[0]], path[1:], value) if path[1:] else value
    return copy
