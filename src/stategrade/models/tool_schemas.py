"""Convert tools to a form that a provider accepts, and convert the names in its calls back.

Calls are always checked against the original schemas.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.protocols import ToolSpec
from stategrade.models.formats.dialect import Dialect

Schema = dict[str, Any]

_LONGEST_NAME = 64  # of a tool or an argument
_MAPS_OF_SCHEMAS = ("properties", "patternProperties")  # their keys are names, and not keywords
_LITERAL_VALUES = ("default", "examples", "enum", "const")  # a `$ref` inside these is data
_NO_ARGUMENTS = {"type": "object", "properties": {}}

_CACHE_SIZE = 2048
# By the id of the original schema. Each entry keeps the original alive, so that its id is not reused.
_inlined: dict[int, tuple[Schema, Schema]] = {}


class SendableTools:
    """This holds a conversation's tools as they are sent, and remembers their original names."""

    def __init__(self, tools: Sequence[ToolSpec], dialect: Dialect) -> None:
        self._original_names = _map_tool_names([tool.name for tool in tools])
        self._original_arguments: dict[str, dict[str, str]] = {}  # by the names that are sent
        self.tools: list[ToolSpec] = []
        for tool, name in zip(tools, self._original_names, strict=True):
            schema = _inline_once(tool.parameters) if dialect.inline_references else tool.parameters
            if dialect.escape_argument_names:
                schema, self._original_arguments[name] = _escape_arguments(tool.name, schema)
            if dialect.schema_fields:
                schema = {**schema, **dialect.schema_fields}
            self.tools.append(replace(tool, name=name, parameters=schema))

    def restore_name(self, sent_name: str) -> str:
        return self._original_names.get(sent_name, sent_name)

    def restore_arguments(self, sent_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        originals = self._original_arguments.get(sent_name, {})
        return {originals.get(name, name): value for name, value in arguments.items()}


def sanitize_tool_name(name: str) -> str:
    """Return a name that providers accept. MCP allows others, such as `orders.get`."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:_LONGEST_NAME] or "unnamed"


def _map_tool_names(names: Sequence[str]) -> dict[str, str]:
    """Give each tool a distinct name that providers accept, and map those names to the originals."""
    originals: dict[str, str] = {}
    for number, name in enumerate(names):
        sendable = sanitize_tool_name(name)
        if sendable in originals or (sendable != name and sendable in names):
            sendable = f"{sendable[:58]}_{number}"
        originals[sendable] = name
    return originals


def _escape_arguments(tool: str, schema: Schema) -> tuple[Schema, dict[str, str]]:
    """Return the schema with its arguments renamed, and a map from the new names to the originals.

    Only the top level is renamed, because Anthropic accepts any name in a nested object.
    """
    properties = schema.get("properties", {})
    originals = {_escape_argument_name(name): name for name in properties}
    if len(originals) < len(properties):
        raise BadInput(
            f"two arguments of the tool {tool} get the same name in the characters and the length that the provider "
            "allows; rename one of them"
        )
    escaped = dict(schema)
    if "properties" in schema:
        escaped["properties"] = {name: properties[original] for name, original in originals.items()}
    if isinstance(schema.get("required"), list):
        escaped["required"] = [_escape_argument_name(name) for name in schema["required"]]
    return escaped, originals


def _escape_argument_name(name: str) -> str:
    """Turn `$filter` into `_x24filter`, as ThinkingBox does."""
    return re.sub(r"[^\w.-]", lambda match: f"_x{ord(match[0]):02x}", name, flags=re.ASCII)[:_LONGEST_NAME]


def _inline_once(schema: Schema) -> Schema:
    """Inline a schema, with a cache, since all attempts have the same ones. Change neither it nor the result."""
    if id(schema) not in _inlined:
        if len(_inlined) >= _CACHE_SIZE:
            _inlined.clear()
        _inlined[id(schema)] = schema, _NO_ARGUMENTS | inline_references(schema)
    return _inlined[id(schema)][1]


def inline_references(schema: Schema) -> Schema:
    """Return a copy with every `$ref` inlined, and without the required names that have no property.

    A reference that forms a cycle, or that cannot be resolved, becomes a plain object.
    """

    def resolve(reference: str) -> Any:
        target: Any = schema if reference.startswith("#") else None
        for part in reference.split("/")[1:]:
            target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target

    def inline(node: Any, followed: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, followed) for item in node]
        if not isinstance(node, dict):
            return node
        result: Schema = {}
        if isinstance(reference := node.get("$ref"), str):
            target = None if reference in followed else resolve(reference)
            result = inline(target, (*followed, reference)) if isinstance(target, dict) else {"type": "object"}
        for key, value in node.items():
            if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                result[key] = {name: inline(inner, followed) for name, inner in value.items()}
            elif key not in ("$ref", "$defs", "definitions", "discriminator"):
                result[key] = value if key in _LITERAL_VALUES else inline(value, followed)
        if isinstance(result.get("required"), list) and ("properties" in result or result.get("type") == "object"):
            result["required"] = [name for name in result["required"] if name in result.get("properties", {})]
        return result

    inlined: Schema = inline(schema, ("#",))
    return inlined
