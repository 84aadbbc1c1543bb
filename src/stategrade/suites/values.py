"""Convert a value from a task file to the type of its column, or of its tool's parameter."""

import json
import re
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import ColumnType
from stategrade.core.io.yaml_files import Unquoted, infer_types
from stategrade.core.limits import MAX_NUMBER_LENGTH

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def coerce_column_value(value: Any, column_type: ColumnType) -> Any:
    """Return the value as the database stores it. Raise ValueError if it does not fit the type."""
    if value is None:
        return None
    if column_type in ("json", "unordered"):
        return _to_json_text(value)
    if not isinstance(value, str):
        if column_type in ("text", "any", "verbatim"):
            raise ValueError("this column does not hold JSON; quote the value, or make it json under `types`")
        raise ValueError(f"expected a single value for this {column_type} column")
    match column_type:
        case "boolean" if value.lower() in _BOOLEANS:
            return int(_BOOLEANS[value.lower()])
        case "boolean" if re.fullmatch(r"-?[0-9]{1,3}", value):  # MySQL's tinyint(1) often holds a status
            return int(value)
        case "boolean":
            raise ValueError(f"expected true or false, not {str(value)!r}")
        case "integer" | "number" | "float32":
            return int(value.lower() == "true") if value.lower() in ("true", "false") else _parse_number(value)
        case "bytes":
            return bytes.fromhex(value[2:]) if value.startswith("\\x") else value.encode()
        case "any" | "instant" | "date":
            plain = infer_types(value)
            return int(plain) if isinstance(plain, bool) else plain
    return str(value)


def _parse_number(text: str) -> int | float | Decimal:
    """Parse a number as an int or a float if that loses no digit, and otherwise as a Decimal."""
    try:
        number = Decimal(text)
        if number.is_finite() and abs(number.adjusted()) < 300:
            if number == int(number) and abs(number) < 2**63:
                return int(number)
            return float(number) if Decimal(repr(float(number))) == number else number
    except InvalidOperation:
        pass
    raise ValueError(f"expected a number, not {str(text)!r}")


def _to_json_text(value: Any) -> str:
    if isinstance(value, str):
        try:
            json.loads(value)
        except ValueError:
            return json.dumps(value, ensure_ascii=False)
        except RecursionError:
            raise ValueError("this JSON is nested too deeply") from None
        return str(value)
    return _dump_json(coerce_json_value(value))


def coerce_json_value(value: Any) -> Any:
    """Give YAML scalars their JSON types, and keep every digit of a number."""
    if isinstance(value, dict):
        return {key: coerce_json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(coerce_json_value, value)]
    plain = infer_types(value)
    return Decimal(value) if isinstance(plain, float) and Decimal(repr(plain)) != Decimal(value) else plain


def _dump_json(value: Any) -> str:
    """Format a value as JSON. The json module cannot write a Decimal as a number."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dump_json(key)}: {_dump_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_dump_json, value))}]"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


def coerce_argument(value: Any, schema: dict[str, Any], root: dict[str, Any]) -> Any:
    """Return the value with the types that the JSON Schema asks for. `root` is where `$ref` is looked up.

    A value that does not fit is left as it is, for the tool to refuse.
    """
    options = list_alternatives(schema, root, set()) or [{}]
    if isinstance(value, dict):
        known = next((option for option in options if option.get("type") == "object"), {})
        other = known.get("additionalProperties")
        other = other if isinstance(other, dict) else {}
        properties = known.get("properties", {})
        return {key: coerce_argument(item, properties.get(key, other), root) for key, item in value.items()}
    if isinstance(value, list):
        known = next((option for option in options if option.get("type") == "array"), {})
        items = known.get("items", {})  # older drafts of JSON Schema allow a list here
        schemas = [*items, *[{}] * len(value)] if isinstance(items, list) else [items] * len(value)
        schemas = known.get("prefixItems", []) + schemas
        return [coerce_argument(item, item_schema, root) for item, item_schema in zip(value, schemas, strict=False)]
    if not isinstance(value, Unquoted):
        return value
    types = {str(option.get("type")) for option in options} - {"null"}
    if types == {"string"}:
        return str(value)
    if types == {"boolean"}:
        return _BOOLEANS.get(value.lower(), str(value))
    if types <= {"integer", "number"} and value.isdecimal() and len(value) <= MAX_NUMBER_LENGTH:
        return int(value)
    return infer_types(value)


def list_alternatives(schema: Any, root: dict[str, Any], followed: set[str]) -> list[dict[str, Any]]:
    """Return the alternatives that a schema allows, with references and unions expanded."""
    if not isinstance(schema, dict):  # `true` is a schema too
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        if reference in followed:  # references may form a cycle
            return []
        followed.add(reference)
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        return list_alternatives(target, root, followed)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        return [option for choice in choices for option in list_alternatives(choice, root, followed)]
    if isinstance(schema.get("type"), list):
        return [schema | {"type": name} for name in schema["type"]]
    if "type" not in schema and "properties" in schema:
        return [schema | {"type": "object"}]
    if "type" not in schema and all(isinstance(choice, str) for choice in schema.get("enum") or [None]):
        return [{"type": "string"}]
    return [schema]
