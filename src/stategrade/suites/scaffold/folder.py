"""Writes the files of a new suite, and never over one that is there."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import draft_beside, leaving_no_empty_folder, put_in_new_place
from stategrade.suites.config import SuiteFormat, TaskFormat
from stategrade.suites.loader import SUITE_FILES


# MERGED: JSON Schemas of suite.yaml and of task files, for an editor's completion and hints.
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


_SCHEMAS = ".schemas"
_STARTER = Path(__file__).with_name("starter")


def starter_files() -> dict[str, str]:
    files = (file for file in sorted(_STARTER.rglob("*.*")) if file.suffix in (".yaml", ".md", ".sql", ".py"))
    return {file.relative_to(_STARTER).as_posix(): file.read_text(encoding="utf-8") for file in files}


def write_suite(folder: Path, files: Mapping[str, str]) -> None:
    """All of `files`, with the schemas for editors, or nothing."""
    texts = {name: _schema_line(name) + text for name, text in files.items()}
    texts |= {f"{_SCHEMAS}/{name}": text for name, text in editor_schemas().items()}
    for name in (*SUITE_FILES, *texts):
        if os.path.lexists(folder / name):
            raise BadInput(f"{folder / name} exists, and `new` overwrites nothing; name another folder")
    try:
        _write_files(folder, texts)
    except OSError as error:
        is_in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "it is not a folder" if is_in_the_way else error.strerror
        raise BadInput(
            f"{error.filename if is_in_the_way else folder}: the suite cannot be written there: {cause}"
        ) from None


def _write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """Write a draft, and move it into place: in one step if the folder is new, else file by file."""
    is_new = not folder.exists()
    with draft_beside(folder if is_new else folder / "suite") as draft, ExitStack() as undo:
        for name, text in texts.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")
        if is_new:
            put_in_new_place(draft, folder)
            return
        for name in texts:
            undo.enter_context(leaving_no_empty_folder(folder / name))
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            put_in_new_place(draft / name, folder / name)
            undo.callback((folder / name).unlink)
        undo.pop_all()


def _schema_line(name: str) -> str:
    if not name.endswith(".yaml"):
        return ""
    schema = "suite.json" if name in SUITE_FILES else "task.json"
    return f"# yaml-language-server: $schema={'../' * name.count('/') or './'}{_SCHEMAS}/{schema}\n"
