"""Rewrite a portable schema into the subset of OpenAPI 3.0 that Gemini takes, which is also the plainest form.

The subset is `Schema` in Google's `google-genai` package. A rule outside it moves into the description.
"""

import json

from stategrade.models.tools.schemas import Schema, add_to_description, list_distinct, list_types, split_alternatives

ValuePath = tuple[str | None, ...]  # the names that lead to a value; None stands for an array's items
TextPaths = dict[ValuePath, set[str]]  # where JSON text is asked for, each with the brackets that may open it

_KEYWORDS_BY_TYPE = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_DESCRIBED = ("enum", "format", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "not")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def restrict_to_subset(schema: Schema) -> tuple[Schema, TextPaths]:
    """Return the schema in the subset, and the paths at which it asks for an object or an array as JSON text.

    The subset cannot say "an object with any keys" or "any value".
    """
    text_paths: TextPaths = {}
    return _convert_object(schema, (), text_paths), text_paths


def add_free_arguments(schema: Schema) -> tuple[Schema, str | None]:
    """Add one argument that holds all those whose names the caller chooses. Return its name, if there are such."""
    rules = {key: schema[key] for key in ("additionalProperties", "patternProperties") if schema.get(key)}
    is_open = schema.get("additionalProperties", False) is not False
    if not (any(isinstance(rule, dict) for rule in rules.values()) or (is_open and not schema["properties"])):
        return schema, None
    name = "other_arguments"
    while name in schema["properties"]:
        name += "_"
    holder = {"type": "object", "description": "Further arguments, under names of your choice.", **rules}
    return schema | {"properties": schema["properties"] | {name: holder}}, name


def _convert(schema: Schema, path: ValuePath, text_paths: TextPaths) -> Schema:
    forms: list[Schema] = []
    is_nullable = schema.get("nullable") is True
    for form in split_alternatives(schema):
        if "const" in form:
            form = form | {"enum": [form["const"]]}
        types = list_types(form) or _infer_types(form)
        is_nullable |= "null" in types
        forms += [_convert_typed(form, name, path, text_paths) for name in types if name != "null"]
    forms = list_distinct(forms) or [{"type": "string"}]
    if is_nullable:
        forms = [form | {"nullable": True} for form in forms]
    return forms[0] if len(forms) == 1 else {"anyOf": forms}  # no keyword may stand beside `anyOf`


def _infer_types(schema: Schema) -> list[str]:
    if "enum" in schema:
        return list_distinct(_TYPE_NAMES.get(type(value), "null") for value in schema["enum"])
    if "properties" in schema:
        return ["object"]
    return ["array"] if schema.keys() & {"items", "prefixItems"} else ["any", "number", "boolean"]


def _convert_typed(schema: Schema, kind: str, path: ValuePath, text_paths: TextPaths) -> Schema:
    kept = ("description", *_KEYWORDS_BY_TYPE.get(kind, ()))
    result = {"type": kind} | {key: schema[key] for key in kept if key in schema}
    is_open = schema.get("additionalProperties", False) is not False or "patternProperties" in schema
    if kind == "any":
        text_paths.setdefault(path, set()).update("{[")
        result = add_to_description(result | {"type": "string"}, "Write an object or an array as JSON text.")
    elif kind == "object" and (is_open or not schema.get("properties")):
        text_paths.setdefault(path, set()).add("{")
        keys = ("properties", "required", "additionalProperties", "patternProperties")
        shape = {key: schema[key] for key in keys if schema.get(key)}
        hint = f" Its schema: {json.dumps(shape)}" if shape and shape != {"additionalProperties": True} else ""
        result = add_to_description(result | {"type": "string"}, f"An object, written as JSON text.{hint}")
    elif kind == "object":
        result |= _convert_object(schema, path, text_paths)
    elif kind == "array":
        given = [item for item in (*schema.get("prefixItems", ()), schema.get("items")) if isinstance(item, dict)]
        result["items"] = _convert({"anyOf": list(filter(None, given))}, (*path, None), text_paths)
    elif kind == "string":
        values = [value for value in schema.get("enum", ()) if isinstance(value, str)]
        if values and all(values):  # an empty string is refused
            result["enum"] = values
        if schema.get("format") == "date-time":
            result["format"] = "date-time"
    rules = {key: schema[key] for key in _DESCRIBED if key not in result and schema.get(key) is not None}
    return add_to_description(result, json.dumps(rules, ensure_ascii=False)) if rules else result


def _convert_object(schema: Schema, path: ValuePath, text_paths: TextPaths) -> Schema:
    properties = {name: _convert(inner, (*path, name), text_paths) for name, inner in schema["properties"].items()}
    required = [name for name in schema.get("required", ()) if name in properties]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})
