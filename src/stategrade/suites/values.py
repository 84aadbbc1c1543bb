"""Gives a value in a task file the type of its column, or of its tool's parameter."""

import json
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.limits import LONGEST_NUMBER
from stategrade.suites.document import Plain, untyped

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def column_value(value: Any, column_type: ColumnType) -> Any:
    """The value as the database stores it. Raises ValueError if it does not fit."""
    if value is None:
        return None
    if column_type in ("json", "unordered"):
        return _json_text(value)
    if not isinstance(value, str):
        if column_type in ("text", "any", "verbatim"):
            raise ValueError("this column does not hold JSON; quote the value, or make it json under `types`")
        raise ValueError(f"expected a single value for this {column_type} column")
    match column_type:
        case "boolean" if value.lower() not in _BOOLEANS:
            raise ValueError(f"expected true or false, not {str(value)!r}")
        case "boolean":
            return int(_BOOLEANS[value.lower()])
        case "integer" | "number" | "float32":
            return int(value.lower() == "true") if value.lower() in ("true", "false") else _number(value)
        case "bytes":
            return bytes.fromhex(value[2:]) if value.startswith("\\x") else value.encode()
        case "any" | "instant" | "date":
            plain = untyped(value)
            return int(plain) if isinstance(plain, bool) else plain
    return str(value)


def _number(text: str) -> int | float | Decimal:
    try:
        number = Decimal(text)
        if number.is_finite() and abs(number.adjusted()) < 300:
            if number == int(number) and abs(number) < 2**63:
                return int(number)
            return float(number) if Decimal(repr(float(number))) == number else number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a number, not {str(text)!r}")


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return json.dumps(value, ensure_ascii=False)
        except RecursionError:
            raise ValueError("this JSON is nested too deeply") from None
        return str(value)
    return _dumped(json_value(value))


def json_value(value: Any) -> Any:
    """Read YAML as JSON would be read, and keep every digit of a number."""
    if isinstance(value, dict):
        return {key: json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(json_value, value)]
    plain = untyped(value)
    return Decimal(value) if isinstance(plain, float) and Decimal(repr(plain)) != Decimal(value) else plain


def _dumped(value: Any) -> str:
    """The json module cannot write a Decimal as a number."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dumped(key)}: {_dumped(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_dumped, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def argument_value(value: Any, schema: dict[str, Any], root: dict[str, Any]) -> Any:
    """The value as the JSON Schema wants it. What does not fit is left for the tool to refuse."""
    options = _options(schema, root, set()) or [{}]
    if isinstance(value, dict):
        known = next((option for option in options if option.get("type") == "object"), {})
        other = known.get("additionalProperties")
        properties, other = known.get("properties", {}), other if isinstance(other, dict) else {}
        return {key: argument_value(item, properties.get(key, other), root) for key, item in value.items()}
    if isinstance(value, list):
        known = next((option for option in options if option.get("type") == "array"), {})
        items = known.get("items", {})  # a list of schemas in older drafts
        schemas = [*items, *[{}] * len(value)] if isinstance(items, list) else [items] * len(value)
        schemas = known.get("prefixItems", []) + schemas
        return [argument_value(item, item_schema, root) for item, item_schema in zip(value, schemas, strict=False)]
    if not isinstance(value, Plain):
        return value
    types = {str(option.get("type")) for option in options} - {"null"}
    if types == {"string"}:
        return str(value)
    if types == {"boolean"}:
        return _BOOLEANS.get(value.lower(), str(value))
    if types <= {"integer", "number"} and value.isdecimal() and len(value) <= LONGEST_NUMBER:
        return int(value)
    return untyped(value)


def _options(schema: Any, root: dict[str, Any], followed: set[str]) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):  # `true` is a schema too
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        if reference in followed:  # references may go round
            return []
        followed.add(reference)
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        return _options(target, root, followed)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [option for choice in choices for option in _options(choice, root, followed)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    if "type" not in schema and "properties" in schema:
        return [schema | {"type": "object"}]
    if "type" not in schema and all(isinstance(choice, str) for choice in schema.get("enum") or [None]):
        return [{"type": "string"}]
    return [schema]
