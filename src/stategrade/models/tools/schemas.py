"""Rewrite a tool's JSON Schema into the form that OpenAI, Anthropic and most other servers accept."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

MAX_INLINED_REFERENCES = 1000  # in one schema; definitions that use each other twice over grow exponentially

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas")  # their keys are names, and not keywords
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_LISTS_OF_SCHEMAS = (*_COMBINATORS, "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_LITERAL_VALUES = ("default", "examples", "enum", "const")  # a `$ref` inside these is data
_NOT_AT_THE_TOP = ("not", "enum", "const", "if", "then", "else")
_IDENTIFIERS = ("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef")
_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("title", "description", "format", "pattern"), (str,)),
    **dict.fromkeys(("required", "enum", "examples", *_LISTS_OF_SCHEMAS), (list,)),
    **dict.fromkeys(_MAPS_OF_SCHEMAS, (dict,)),
    **dict.fromkeys(_SINGLE_SCHEMAS, (dict, bool)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"), (int,)),
}


def make_portable(schema: Schema) -> tuple[Schema, list[str]]:
    """Return a valid draft 2020-12 schema of one plain object, and sentences for the rules that it had to leave out."""
    notes: list[str] = []
    flat = merge_all_of(_upgrade(inline_references(schema)))
    flat = _merge_alternatives(flat, notes)
    if left_out := {key: flat.pop(key) for key in _NOT_AT_THE_TOP if key in flat}:
        notes.append(f"The arguments must also satisfy {json.dumps(left_out)}.")
    return _drop_unknown_required(flat | {"type": "object", "properties": flat.get("properties", {})}), notes


def map_subschemas(schema: Schema, change: Callable[[Schema], Schema]) -> Schema:
    """Return a copy in which `change` has replaced each schema that is directly inside this one."""

    def apply(inner: Any) -> Any:
        return change(inner) if isinstance(inner, dict) else inner

    result = dict(schema)
    for key, value in schema.items():
        if key in _MAPS_OF_SCHEMAS:
            result[key] = {name: apply(inner) for name, inner in value.items()}
        elif key in _LISTS_OF_SCHEMAS:
            result[key] = [apply(inner) for inner in value]
        elif key in _SINGLE_SCHEMAS:
            result[key] = apply(value)
    return result


def add_to_description(schema: Schema, text: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')} {text}".strip()}


def list_distinct(values: Iterable[Any]) -> list[Any]:
    """Remove repeats from JSON values, which need not be hashable."""
    return list({json.dumps(value, sort_keys=True): value for value in values}.values())


# References


def inline_references(schema: Schema) -> Schema:
    """Return a copy with every `$ref` inlined, and without the required names that have no property.

    A reference that forms a cycle, or that cannot be resolved, becomes a plain object.
    """
    budget = MAX_INLINED_REFERENCES

    def inline(node: Any, followed: tuple[str, ...], is_branch: bool = False) -> Any:
        nonlocal budget
        if isinstance(node, list):
            return [inline(item, followed, is_branch) for item in node]
        if not isinstance(node, dict):
            return node
        referred: Schema = {}
        if isinstance(reference := node.get("$ref"), str):
            budget -= 1
            target = _resolve(schema, reference)
            if not isinstance(target, dict):
                referred = {"type": "object"}
            elif reference in followed or (budget < 0 and len(followed) > 1):
                referred = {"type": target.get("type", "object")}
            else:
                referred = inline(target, (*followed, reference), is_branch)
        own: Schema = {}
        for key, value in node.items():
            if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
                own[key] = {name: inline(inner, followed) for name, inner in value.items()}
            elif key not in ("$ref", "$defs", "definitions", "discriminator"):
                own[key] = value if key in _LITERAL_VALUES else inline(value, followed, key in _COMBINATORS)
        result = _merge(referred, own)
        # A branch may require what its parent describes, and the reverse.
        return result if is_branch or result.keys() & _COMBINATORS else _drop_unknown_required(result)

    inlined: Schema = inline(schema, ("#",))
    return inlined


def _resolve(root: Schema, reference: str) -> Any:
    if reference != "#" and not reference.startswith("#/"):
        definitions = (root.get("$defs") or root.get("definitions") or {}).values()
        named = (each for each in definitions if isinstance(each, dict))
        return next((each for each in named if reference in (each.get("$id"), f"#{each.get('$anchor')}")), None)
    target: Any = root
    for part in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
    return target


def _drop_unknown_required(schema: Schema) -> Schema:
    if isinstance(schema.get("required"), list) and ("properties" in schema or schema.get("type") == "object"):
        known = list(schema.get("properties") or ())
        return schema | {"required": [name for name in schema["required"] if name in known]}
    return schema


# Older drafts, and mistakes


def _upgrade(schema: Schema) -> Schema:
    """Rewrite the spellings of older drafts, and drop malformed keywords. One of them would fail the whole request."""
    result = {key: value for key, value in schema.items() if key not in _IDENTIFIERS}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(result.get(exclusive), bool) and result.pop(exclusive) and bound in result:
            result[exclusive] = result.pop(bound)
    if isinstance(result.get("items"), list):
        result["prefixItems"] = result.pop("items")
        result.pop("additionalItems", None)
    result = {
        key: value for key, value in result.items() if key not in _KEYWORD_TYPES or type(value) in _KEYWORD_TYPES[key]
    }
    result = {key: value for key, value in result.items() if value != [] or key not in (*_LISTS_OF_SCHEMAS, "enum")}

    if "properties" in result:
        given = result["properties"]
        result["properties"] = {
            name: inner if isinstance(inner, dict) else {} for name, inner in given.items() if inner is not False
        }
        if marked := [name for name, inner in result["properties"].items() if inner.get("required") is True]:
            result["required"] = [*result.get("required", ()), *marked]
    if "required" in result:
        result["required"] = list(dict.fromkeys(name for name in result["required"] if isinstance(name, str)))

    types = list_distinct(name for name in map(str.lower, list_types(result)) if name in _TYPES)
    if types:
        result["type"] = types if len(types) > 1 else types[0]
    else:
        result.pop("type", None)
    if "array" in types:
        result.setdefault("items", {})  # OpenAI demands it
    if "pattern" in result and not _is_regular_expression(result["pattern"]):
        pattern = result.pop("pattern")
        result = add_to_description(result, f"It must match {pattern}")
    return map_subschemas(result, _upgrade)


def list_types(schema: Schema) -> list[str]:
    given = schema.get("type")
    return [name for name in (given if isinstance(given, list) else [given]) if isinstance(name, str)]


def _is_regular_expression(pattern: str) -> bool:
    r"""Return False for JavaScript's own syntax, such as `\p{L}`, which OpenAI refuses."""
    try:
        re.compile(pattern)
    except re.error:
        return False
    return True


# Combinations of schemas


def merge_all_of(schema: Schema) -> Schema:
    """Merge the parts of a schema's own `allOf` into it."""
    own = {key: value for key, value in schema.items() if key != "allOf"}
    merged: Schema = {}
    for part in (*(merge_all_of(part) for part in schema.get("allOf", ()) if isinstance(part, dict)), own):
        for key in ("anyOf", "oneOf"):
            if key in merged and key in part:  # both choices hold, so neither may replace the other
                merged = _merge_alternatives(merged, [])
        merged = _merge(merged, part)
    return merged


def _merge(first: Schema, second: Schema) -> Schema:
    """Return a schema with the properties and the required names of both. Otherwise the second one wins."""
    merged = first | second
    ours, theirs = first.get("properties"), second.get("properties")
    if isinstance(ours, dict) and isinstance(theirs, dict):
        shared = [name for name in ours if isinstance(ours[name], dict) and isinstance(theirs.get(name), dict)]
        merged["properties"] = ours | theirs | {name: _merge(ours[name], theirs[name]) for name in shared}
    if isinstance(first.get("required"), list) and isinstance(second.get("required"), list):
        merged["required"] = list_distinct([*first["required"], *second["required"]])
    return merged


def split_alternatives(schema: Schema) -> list[Schema]:
    """Return each form that `anyOf` and `oneOf` allow, as a whole schema without either."""
    schema = merge_all_of(schema)
    key = next((key for key in ("anyOf", "oneOf") if key in schema), None)
    if key is None:
        return [schema]
    shared = {name: value for name, value in schema.items() if name != key}
    branches = [merge_all_of(branch) for branch in schema[key] if isinstance(branch, dict)] or [{}]
    return [form for branch in branches for form in split_alternatives(_merge(shared, branch))]


def _merge_alternatives(schema: Schema, notes: list[str]) -> Schema:
    """Return one object that takes the arguments of every alternative, and describe the alternatives in `notes`."""
    if not schema.keys() & {"anyOf", "oneOf"}:
        return schema
    forms = [form for form in split_alternatives(schema) if "object" in (list_types(form) or ["object"])] or [{}]
    properties = {}
    for name in dict.fromkeys(name for form in forms for name in form.get("properties", ())):
        variants = list_distinct(form["properties"][name] for form in forms if name in form.get("properties", ()))
        properties[name] = variants[0] if len(variants) == 1 else {"anyOf": variants}
    required = [name for name in properties if all(name in form.get("required", ()) for form in forms)]
    if len(forms) > 1:
        amount = "exactly one" if "oneOf" in schema else "at least one"
        notes.append(f"The arguments must fit {amount} of these forms: {'; '.join(map(_describe_form, forms))}.")
    shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
    return shared | {"properties": properties, "required": required}


def _describe_form(form: Schema) -> str:
    """List a form's arguments, as in `(kind="card", number, optional note)`."""
    words = []
    for name, inner in form.get("properties", {}).items():
        values = [inner["const"]] if "const" in inner else inner.get("enum", ())
        word = f"{name}={json.dumps(values[0])}" if len(values) == 1 else name
        words.append(word if name in form.get("required", ()) else f"optional {word}")
    return f"({', '.join(words)})"
