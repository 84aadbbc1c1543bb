"""Validate and copy what a plug-in returns, so that the rest of the engine can trust the declared types."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

T = TypeVar("T")


def validate_returned(value: T, expected: Any) -> T:
    """Return a deep copy of `value`, or raise a TypeError that names the wrong field. Call this in `blame_plugin`."""
    if is_dataclass(expected):
        require_instance(value, cast(type, expected))
    try:
        copy = _build_validator(expected).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, [type(value).__name__, *first["loc"]]))
        raise TypeError(f"it returned {first['input']!r:.80} as {place}. {first['msg']}") from None
    if is_dataclass(expected) and type(value) is not expected:  # keep a subclass, such as `EndSignal`
        copy = replace(cast(Any, value), **{field.name: getattr(copy, field.name) for field in fields(expected)})
    return cast(T, copy)


def require_instance(value: T, expected: type) -> T:
    """Return `value` itself, or raise TypeError. This is for an object that is not plain data."""
    if not isinstance(value, expected):
        raise TypeError(f"it returned {type(value).__name__} in place of {expected.__name__}")
    return value


def _make_validator(expected: Any) -> SchemaValidator:
    return SchemaValidator(_tighten(TypeAdapter(expected).core_schema))


_build_validator: Callable[[Any], SchemaValidator] = cache(_make_validator)


def _tighten(schema: Any) -> Any:
    """Make a pydantic schema strict for scalars only. Its own strict mode would also refuse a tuple for a list."""
    if isinstance(schema, list):
        return [_tighten(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: item if key in ("default", "metadata") else _tighten(item) for key, item in schema.items()}
    match schema.get("type"):
        case "bool" | "int" | "float" | "str":
            return schema | {"strict": True}
        case "dataclass":
            return schema | {"revalidate_instances": "always"}
        case "any":
            return core_schema.no_info_plain_validator_function(_copy_as_json)
    return schema


def _copy_as_json(value: object) -> object:
    """Return the value as a run file would store it. Raise ValueError if it has no such form."""
    if isinstance(value, set | frozenset):
        raise ValueError("a set has no fixed order; give a sorted list")
    if isinstance(value, Mapping):
        value = {key: _copy_as_json(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [_copy_as_json(item) for item in value]
    return to_jsonable_python(value, bytes_mode="hex", inf_nan_mode="strings", fallback=_refuse_object)


def _refuse_object(value: object) -> None:
    raise ValueError(f"an object of the class {type(value).__name__} cannot be stored as JSON")
