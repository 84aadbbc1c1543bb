"""Tool schemas in the plain form that every provider accepts. Calls are still checked against the original."""

from typing import Any

_NAMED_SCHEMAS = ("properties", "patternProperties")
_DATA = ("default", "examples", "enum", "const")
_NO_ARGUMENTS = {"type": "object", "properties": {}}
_MOST_REMEMBERED = 2048
_sendable: dict[int, tuple[dict[str, Any], dict[str, Any]]] = {}  # holding a schema keeps its id its own


def sendable_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """For a request. Every attempt brings the same schemas, so the result is shared, and neither may be changed."""
    if id(schema) not in _sendable:
        if len(_sendable) >= _MOST_REMEMBERED:
            _sendable.clear()
        _sendable[id(schema)] = schema, _NO_ARGUMENTS | self_contained(schema)
    return _sendable[id(schema)][1]


def self_contained(schema: dict[str, Any]) -> dict[str, Any]:
    """With references inlined, and no required name that has no property. A cycle ends in a plain object."""

    def resolve(reference: str) -> Any:
        target: Any = schema if reference.startswith("#") else None
        for part in reference.split("/")[1:]:
            target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target

    def inline(node: Any, trail: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, trail) for item in node]
        if not isinstance(node, dict):
            return node
        result: dict[str, Any] = {}
        if isinstance(reference := node.get("$ref"), str):
            target = None if reference in trail else resolve(reference)
            result = inline(target, (*trail, reference)) if isinstance(target, dict) else {"type": "object"}
        for key, value in node.items():
            if key in _NAMED_SCHEMAS and isinstance(value, dict):
                result[key] = {name: inline(inner, trail) for name, inner in value.items()}
            elif key not in ("$ref", "$defs", "definitions", "discriminator"):
                result[key] = value if key in _DATA else inline(value, trail)
        if isinstance(result.get("required"), list) and ("properties" in result or result.get("type") == "object"):
            result["required"] = [name for name in result["required"] if name in result.get("properties", {})]
        return result

    plain: dict[str, Any] = inline(schema, ("#",))
    return plain
