"""Rewrite a portable schema into the keywords that Ollama passes on to its model. It silently drops all others.

They are the fields of `ToolProperty` in Ollama's `api/types.go`. Any other rule moves into the description.
"""

import json

from stategrade.models.tools.schemas import Schema, add_to_description, map_subschemas, merge_all_of

_KEPT = ("anyOf", "type", "items", "description", "enum", "properties", "required")
_KEPT_AT_THE_TOP = ("type", "properties", "required")


def restrict_for_ollama(schema: Schema, notes: list[str]) -> Schema:
    """Return the schema in those keywords. Add the rules about the arguments as a whole to `notes`."""
    if rules := _describe_rules(schema, (*_KEPT_AT_THE_TOP, "description")):
        notes.append(f"The arguments must also satisfy {rules}.")
    return map_subschemas({key: schema[key] for key in _KEPT_AT_THE_TOP if key in schema}, _convert)


def _convert(schema: Schema) -> Schema:
    schema = merge_all_of(schema)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "anyOf" in schema:
        schema["anyOf"] = [
            branch if isinstance(branch, dict) else {} for branch in schema["anyOf"] if branch is not False
        ]
    result = map_subschemas({key: value for key, value in schema.items() if key in _KEPT}, _convert)
    rules = _describe_rules(schema, _KEPT)
    return add_to_description(result, rules) if rules else result


def _describe_rules(schema: Schema, kept: tuple[str, ...]) -> str:
    """Return the other keywords as JSON. A local context is small, so those that tell a model nothing are left out."""
    rules = {key: value for key, value in schema.items() if key not in (*kept, "title") and value is not None}
    if rules.get("additionalProperties") is False:
        del rules["additionalProperties"]
    return json.dumps(rules, ensure_ascii=False) if rules else ""
