"""Follow the references of an OpenAPI document, and turn its schemas into self-contained JSON Schemas."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from pydantic_core import to_jsonable_python
from referencing import Registry, Resource, Specification
from referencing.exceptions import Unresolvable

from stategrade.core.io.text import parse_json, read_text
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.core.limits import MAX_SCHEMA_DEPTH, MAX_SCHEMA_SIZE

if TYPE_CHECKING:
    from referencing._core import Resolver

_ONE_SCHEMA = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")
_LEFT_OUT = ("$ref", "$defs", "$id", "$schema", "nullable", "discriminator", "xml", "externalDocs", "example", "title")


def parse_document(text: str, path: Path) -> Any:
    """Parse JSON or YAML. `path` is for messages."""
    with suppress(ValueError, RecursionError):
        return parse_json(text)
    return json.loads(json.dumps(YamlDocument(path, typed=True, text=text).data, default=to_jsonable_python))


@dataclass(frozen=True)
class Node:
    """This is a part of a document, with what its references are relative to."""

    value: Any
    resolver: "Resolver[Any]"

    @classmethod
    def open(cls, document: Any, file: Path | None) -> "Node":
        """Return a document's root. Only a file may refer to other files, and nothing is fetched from a URL."""

        @cache
        def retrieve(uri: str) -> Resource[Any]:
            if file is None or not uri.startswith("file:///"):
                raise LookupError(uri)
            other = Path(unquote(urlsplit(uri).path))
            return Specification.OPAQUE.create_resource(parse_document(read_text(other), other))

        base = file.resolve().as_uri() if file else ""
        registry: Registry[Any] = Registry(retrieve=retrieve)  # type: ignore[call-arg]
        return cls(
            document, registry.with_resource(base, Specification.OPAQUE.create_resource(document)).resolver(base)
        )

    def beside(self, value: Any) -> "Node":
        """Return the node for another value of the same file."""
        return Node(value, self.resolver)

    def resolve(self) -> "Node":
        """Return what the node refers to, or the node itself. Raise ValueError if a reference leads nowhere."""
        node = self
        for _ in range(MAX_SCHEMA_DEPTH):
            if not (isinstance(node.value, dict) and isinstance(reference := node.value.get("$ref"), str)):
                return node
            try:
                found = node.resolver.lookup(reference)
            except (Unresolvable, TypeError, ValueError):
                raise ValueError(
                    f"the $ref {reference} is not in the document, or in a file that can be read"
                ) from None
            node = Node(found.contents, found.resolver)
        raise ValueError(f"the $ref {self.value['$ref']} leads only to other references")


class _TooLarge(Exception):
    """A schema has too many parts once its references are written out."""


def build_schema(node: Node) -> dict[str, Any]:
    """Return a schema without references, since many providers take none.

    Where a schema contains itself, or is too large, the inner levels keep only their type and description.
    """
    for depth in range(MAX_SCHEMA_DEPTH, 0, -1):
        with suppress(_TooLarge):
            return _Inliner(depth).inline(node, ())
    return {}


class _Inliner:
    def __init__(self, depth: int) -> None:
        self._depth = depth
        self._size = 0

    def inline(self, node: Node, outer: tuple[int, ...]) -> dict[str, Any]:
        """Write out one schema. `outer` identifies the referenced schemas that contain it."""
        self._size += 1
        if self._size > MAX_SCHEMA_SIZE:
            raise _TooLarge
        if not isinstance(node.value, dict):
            return {}
        own = self._convert(node, outer)
        target = node.resolve()
        if target is node or not isinstance(target.value, dict):
            return _modernize(own, node.value)
        if id(target.value) in outer or len(outer) >= self._depth:
            return {key: target.value[key] for key in ("type", "description") if key in target.value} | own
        return _modernize(_merge(self.inline(target, (*outer, id(target.value))), own), node.value)

    def _convert(self, node: Node, outer: tuple[int, ...]) -> dict[str, Any]:
        schema: dict[str, Any] = {}
        for key, value in node.value.items():
            if key in _SCHEMA_MAPS + _SCHEMA_LISTS and not isinstance(value, dict if key in _SCHEMA_MAPS else list):
                raise ValueError(f"`{key}` of a schema must be a {'mapping' if key in _SCHEMA_MAPS else 'list'}")
            if key in _ONE_SCHEMA and isinstance(value, dict):
                schema[key] = self.inline(node.beside(value), outer)
            elif key in _SCHEMA_LISTS:
                schema[key] = [self.inline(node.beside(each), outer) for each in value]
            elif key in _SCHEMA_MAPS:
                schema[key] = {name: self.inline(node.beside(each), outer) for name, each in value.items()}
            elif key == "required" and not isinstance(value, list):
                continue  # Swagger 2's way to mark a parameter, which some generators still write
            elif key not in _LEFT_OUT and not key.startswith("x-"):
                schema[key] = value
        for part in schema.pop("allOf", ()):
            schema = _merge(part, schema)
        return schema


def _merge(base: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    merged = base | added
    if "properties" in base and "properties" in added:
        inner = {name: _merge(base["properties"].get(name, {}), each) for name, each in added["properties"].items()}
        merged["properties"] = base["properties"] | inner
    if "required" in base and "required" in added:
        merged["required"] = list(dict.fromkeys([*base["required"], *added["required"]]))
    return merged


def _modernize(schema: dict[str, Any], written: dict[str, Any]) -> dict[str, Any]:
    """Replace the keywords of OpenAPI 3.0, and leave out the properties that only responses have."""
    if written.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)
    if read_only := {name for name, each in schema.get("properties", {}).items() if each.get("readOnly")}:
        schema["properties"] = {name: each for name, each in schema["properties"].items() if name not in read_only}
        schema["required"] = [name for name in schema.get("required", ()) if name not in read_only]
    return schema
