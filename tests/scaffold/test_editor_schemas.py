import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

import stategrade
from stategrade import BadInput
from stategrade.core.io.yaml_files import YamlDocument, infer_types
from stategrade.suites.scaffold.editor_schemas import build_editor_schemas
from support.suites import ROOT, make_suite

SCHEMAS = {name: json.loads((ROOT / "schemas" / f"{name}.json").read_text()) for name in ("suite", "task")}


def problems(file):
    validator = Draft7Validator(SCHEMAS["suite" if file.name == "suite.yaml" else "task"])
    return [error.message for error in validator.iter_errors(infer_types(YamlDocument(file).data))]


def test_the_copies_in_the_repository_are_current():
    for name, text in build_editor_schemas().items():
        assert (ROOT / "schemas" / name).read_text() == text, "run `stategrade new DIR`, and copy DIR/.schemas/*"


@pytest.mark.parametrize("schema", SCHEMAS.values(), ids=SCHEMAS)
def test_each_schema_is_valid_and_describes_every_key(schema):
    Draft7Validator.check_schema(schema)
    keys = [key for part in (schema, *schema["definitions"].values()) for key in part.get("properties", {}).values()]
    assert len(keys) > 15
    assert all(key["description"] for key in keys)


def test_the_bundled_suites_match_the_schemas():
    suites = [file for folder in ("src", "examples") for file in (ROOT / folder).rglob("suite.yaml")]
    files = [*suites, *(task for suite in suites for task in (suite.parent / "tasks").rglob("*.yaml"))]
    assert len(files) > len(suites) > 2
    assert {file: found for file in files if (found := problems(file))} == {}


@pytest.mark.parametrize(
    ("file", "text", "is_valid"),
    [
        ("suite.yaml", "name: 2026\nignore: t.v\ngenerated:\nerror_key: null\nlimits: {turns: '5'}", True),
        ("suite.yaml", "server: {command: node server.js, timeout: 1.5}", True),
        ("suite.yaml", "server: [{command: [serve, {port}, 8, null], env: {A: {database_url}, B: true}}]", True),
        ("suite.yaml", "server: {shop: {command: [serve]}}\ntypes: {t.v: json}", True),
        ("suite.yaml", "ignor: [t.v]", False),
        ("suite.yaml", "server: {command: []}", False),
        ("suite.yaml", "server: {comand: serve}", False),
        ("suite.yaml", "types: {t.v: string}", False),
        ("suite.yaml", "limits: {turns: many}", False),
        ("tasks/t.yaml", "- {request: 1, expect: []}\n- {request: b, id: 7, expect: [insert: t], tags: a}", True),
        ("tasks/t.yaml", "request: a\nuser: {knows: {pin: 4411, adult: true, pets: [a, 1]}}\nexpect: []", True),
        ("tasks/t.yaml", "request: a\neither: [solution: [sql, sql: null, say: 5, {sql: {}, fails: true}]]", True),
        ("tasks/t.yaml", "expect: []", False),
        ("tasks/t.yaml", "[]", False),
        ("tasks/t.yaml", "request: a\nexpect: [{insert: t, value: {}}]", False),
        ("tasks/t.yaml", "request: a\nsolution: [{sql: {}, say: b}]", False),
        ("tasks/t.yaml", "request: a\nsolution: [sql: [1]]", False),
    ],
)
def test_the_schemas_agree_with_the_loader(file, text, is_valid):
    text = f"database: schema.sql\n{text}" if file == "suite.yaml" else text
    suite = make_suite("create table t (v);", "expect: []", files={file: text})
    assert (problems(Path(suite, file)) == []) == is_valid
    if is_valid:
        stategrade.load(suite)
    else:
        with pytest.raises(BadInput):
            stategrade.load(suite)
