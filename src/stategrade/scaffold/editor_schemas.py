"""JSON Schemas of suite.yaml and of task files, for an editor's completion and hints."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from stategrade.suites.formats import SuiteFormat, TaskFormat


class _AsAnEditorReads(GenerateJsonSchema):
    """An editor gives each value YAML's type, where the loader reads text and gives it its key's type."""

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": r"^[\d\s+._]+$"}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": r"^[\d\s+._eE-]+$"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def editor_schemas() -> dict[str, str]:
    """The text of each, by the name of its file."""
    suite, task = _schema_of(SuiteFormat), _schema_of(TaskFormat)
    one_task = {"$ref": "#/definitions/TaskFormat"}
    task_file = {
        "definitions": task.pop("definitions") | {"TaskFormat": task},
        "if": {"type": "array"},
        "then": {"items": one_task, "minItems": 1},
        "else": one_task,
    }
    return {"suite.json": _text("A stategrade suite", suite), "task.json": _text("A stategrade task file", task_file)}


def _schema_of(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_AsAnEditorReads)
    return {"definitions" if key == "$defs" else key: value for key, value in schema.items() if key != "title"}


def _text(title: str, schema: dict[str, Any]) -> str:
    # The draft that every editor knows.
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "title": title} | schema, indent=2) + "\n"
