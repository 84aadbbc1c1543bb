"""Generate the JSON Schemas of suite.yaml and of task files, for completion and hints in an editor."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from stategrade.suites.config import SuiteFormat, TaskFormat


def build_editor_schemas() -> dict[str, str]:
    """Return the text of each schema, by file name."""
    suite, task = _generate_schema(SuiteFormat), _generate_schema(TaskFormat)
    suite["oneOf"] = [{"required": ["database"]}, {"required": ["databases"]}]
    one_task = {"$ref": "#/definitions/TaskFormat"}
    task_file = {
        "definitions": task.pop("definitions") | {"TaskFormat": task},
        "if": {"type": "array"},
        "then": {"items": one_task, "minItems": 1},
        "else": one_task,
    }
    return {
        "suite.json": _format_schema("A stategrade suite", suite),
        "task.json": _format_schema("A stategrade task file", task_file),
    }


def _generate_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_EditorSchemaGenerator)
    return {"definitions" if key == "$defs" else key: value for key, value in schema.items() if key != "title"}


def _format_schema(title: str, schema: dict[str, Any]) -> str:
    # Draft 7 is the version of JSON Schema that every editor supports.
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": title} | schema, indent=2) + "\n"


class _EditorSchemaGenerator(GenerateJsonSchema):
    """Accepts the types that an editor sees.

    An editor gives each value its YAML type. The loader reads every value as text, and converts it to its key's type.
    """

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^[\d\s+._]+$"}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[\d\s+._eE-]+$"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False
