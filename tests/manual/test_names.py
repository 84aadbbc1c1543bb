"""The manual is the promise: each name that it shows exists, and each public name is shown."""

import dataclasses
import inspect
import json
import re
import tomllib
from importlib.util import find_spec

import pytest
from typer.main import get_command

import stategrade
from stategrade.cli import app
from support.manual import PAGES
from support.suites import ROOT

TEXT = "\n".join(page.read_text() for page in PAGES if page.name not in ("CONTRIBUTING.md", "architecture.md"))
INLINE_CODE = re.findall(r"`([^`\n]+)`", re.sub(r"^```.*?^```", "", TEXT, flags=re.DOTALL | re.MULTILINE))
PYTHON = "\n".join([*INLINE_CODE, *re.findall(r"^```python\n(.*?)^```", TEXT, re.DOTALL | re.MULTILINE)])
FLAGS_OF_OTHER_PROGRAMS = {"--tb"}
OBJECTS = {
    "attempt": stategrade.Attempt,
    "db": stategrade.Database,
    "draw": stategrade.Draw,
    "episode": stategrade.Episode,
    "evidence": stategrade.Evidence,
    "run": stategrade.Run,
}


def flags_of(command):
    for param in command.params:
        yield from (*param.opts, *param.secondary_opts)
    for subcommand in getattr(command, "commands", {}).values():
        yield from flags_of(subcommand)


def members_of(cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return {*dir(cls), *fields, *re.findall(r"self\.(\w+)", inspect.getsource(cls))}


def test_each_flag_in_the_text_exists():
    shown = {
        flag
        for code in INLINE_CODE
        if code.startswith(("--", "stategrade "))
        for flag in re.findall(r"(?<!\S)--[a-z][\w-]*", code)
    }
    of_pytest = {flag for flag in shown if flag.startswith("--stategrade-")}

    assert len(shown) > 50
    assert shown - of_pytest - FLAGS_OF_OTHER_PROGRAMS - {"--help", *flags_of(get_command(app))} == set()


def test_each_command_is_shown_and_each_one_shown_exists():
    shown = set(re.findall(r"(?:^|`)stategrade ([a-z]+)(?=[ `\n])", "\n".join(f"`{code}`" for code in INLINE_CODE)))
    commands = set(get_command(app).commands)

    assert shown - commands == set()
    assert {name for name in commands if f"stategrade {name}" not in TEXT} == set()


@pytest.mark.parametrize("name", OBJECTS)
def test_each_member_that_is_shown_exists(name):
    shown = set(re.findall(rf"(?<![\w./-]){name}\.([a-z_]+)\b", PYTHON)) - {"py", "json", "html"}

    assert shown
    assert shown - members_of(OBJECTS[name]) == set()


def test_the_python_page_lists_the_whole_public_api():
    table = re.findall(r"^\| (`.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE)

    assert set(re.findall(r"`(\w+)", " ".join(table))) == set(stategrade.__all__)
    assert all(getattr(stategrade, name) for name in stategrade.__all__)


def test_each_dotted_path_that_is_shown_leads_to_a_module():
    examples = "".join(file.read_text() for file in ROOT.glob("examples/verl/*.yaml"))
    shown = set(re.findall(r"\bstategrade\.training\.verl\.[a-z]+", TEXT + examples))

    assert len(shown) == 3
    assert [path for path in shown if find_spec(path) is None] == []


def test_the_variables_are_those_that_are_shown():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".jinja"))
    shown = set(re.findall(r"STATEGRADE_(?!TEST_|FUZZ)[A-Z_]+", TEXT))

    assert shown
    assert {name for name in shown if name not in source} == set()


@pytest.mark.parametrize("file", ["suite", "task"])
def test_each_key_of_a_suites_files_is_shown(file):
    schema = json.loads((ROOT / f"schemas/{file}.json").read_text())
    keys = {key for part in (schema, *schema["definitions"].values()) for key in part.get("properties", ())}

    assert [key for key in keys if not re.search(rf"[`.]{key}\b|\b{key}:", TEXT)] == []


def test_each_extra_that_is_shown_exists():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    shown = re.findall(r"'\.\[(\w+)\]'|`(\w+)` extra", TEXT)

    assert {installed or named for installed, named in shown} == extras.keys() - {"dev"}


def test_the_architecture_names_code_that_exists():
    page, source = (ROOT / "docs/architecture.md").read_text(), ROOT / "src/stategrade"
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page.replace("`src/stategrade/`", ""))
    definitions = [
        (path, name)
        for path, names in re.findall(r"`([\w/]+\.py)`: ((?:`\w+`(?:, )?)+)", page)
        for name in names.split(", ")
    ]

    assert len(definitions) > 20
    assert [path for path in paths if not (source / path).exists()] == []
    assert [
        (p, n) for p, n in definitions if not re.search(rf"(def|class) {n[1:-1]}\b", (source / p).read_text())
    ] == []
