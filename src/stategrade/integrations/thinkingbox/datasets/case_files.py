"""Finds the test functions in a dataset's files, without running anything."""

import ast
import linecache
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from pydantic import Field
from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import json_records
from stategrade.core.io.text import digest, read_text
from stategrade.core.io.yaml_files import Document
from stategrade.integrations.thinkingbox.datasets.fixtures import GIVEN
from stategrade.integrations.thinkingbox.datasets.formats import (
    AgentFile,
    CaseConfig,
    CaseSettings,
    FixtureEntry,
    Scenario,
    Tags,
    YamlCases,
    parse_yaml,
    validated,
)
from stategrade.integrations.thinkingbox.provided.messages import MessageT

ENTRY = "__tb_test_fn"  # in a case's `test_code`, the name of its test


@dataclass(frozen=True)
class Test:
    """A test function, and what can be told of it from its text."""

    name: str
    module: CodeType
    lines: list[str]  # of the module
    parameters: dict[str, bool]  # beside `x` and `judge`, and whether each is required
    imports: frozenset[str]  # dotted names
    uses_judge: bool


@dataclass(frozen=True)
class CaseFunction:
    name: str
    place: str
    config: CaseSettings
    test: Test | None  # None for a case that only holds a conversation
    code: Callable[[], str]  # its `test_code`
    digest: str


def read_functions(path: Path, names: Collection[str] | None = None) -> dict[str, CaseFunction]:
    return _python_cases(path, names) if path.suffix == ".py" else _yaml_cases(path, names)


def with_code(name: str, place: str, config: CaseSettings, code: str) -> CaseFunction:
    """A case whose test is given as text."""
    settings = config.model_dump(mode="json", exclude={"metadata"})
    test = _test_in(code, name, place) if code.strip() else None
    return CaseFunction(name, place, config, test, lambda: code, digest([settings, code]))


def _test_in(code: str, name: str, place: str) -> Test:
    file, lines = f"{name} (test_code {digest(code)[:6]}).py", code.split("\n")
    tree, module = _compiled(code, file, f"{place}: test_code")
    linecache.cache[file] = (len(code), None, lines, file)  # for tracebacks
    entry = ENTRY
    for node in tree.body:
        match node:
            case ast.Assign(targets=targets, value=ast.Name(id=named)) if ENTRY in map(ast.unparse, targets):
                entry = named
            case ast.AnnAssign(target=ast.Name(id=target), value=ast.Name(id=named)) if target == ENTRY:
                entry = named
    function = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}.get(entry)
    if function is None:
        raise BadInput(f"{place}: test_code must define a function, and name it in a line `{ENTRY} = NAME`")
    return _described(function, module, lines, _imports(ast.walk(tree)))


def _yaml_cases(path: Path, names: Collection[str] | None) -> dict[str, CaseFunction]:
    document, functions = Document(path, typed=True), dict[str, CaseFunction]()
    for position, case in enumerate(document.validated(YamlCases, document.data).test_cases):
        place = document.place(("test_cases", position))
        if case.uid in functions:
            raise BadInput(f"{place}: the uid {case.uid} is already used at {functions[case.uid].place}")
        if names is None or case.uid in names:
            functions[case.uid] = with_code(case.uid, place, case, case.test_code)
    return functions


def _python_cases(path: Path, names: Collection[str] | None) -> dict[str, CaseFunction]:
    """A test is a function whose docstring starts with `!` and is YAML. Such a string at the top is shared by all."""
    source = read_text(path)
    tree, module = _compiled(source, str(path), str(path))
    lines = source.split("\n")
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    tests = {
        node: _span(node) for node in tree.body if isinstance(node, kinds) and _yaml_text(node.body[0]) is not None
    }
    others = [node for node in tree.body if node not in tests]
    helpers = digest(["\n".join(lines[_span(node)]) for node in others])
    imports, spans = _imports(inner for node in others for inner in ast.walk(node)), list(tests.values())
    shared: dict[str, Any] = {}
    functions = {}
    for node in tree.body:
        shared |= _config_in(node, path)
        if not isinstance(node, kinds) or node not in tests or (names is not None and node.name not in names):
            continue
        place, own = f"{path}:{node.lineno}: {node.name}", _config_in(node.body[0], path)
        if isinstance(node, ast.AsyncFunctionDef):
            raise BadInput(f"{place}: a test cannot be `async`")
        if isinstance(own.get("tags"), list) and isinstance(shared.get("tags"), list):
            own["tags"] = shared["tags"] + own["tags"]
        config, test = validated(CaseConfig, shared | own, place), _described(node, module, lines, imports)
        code = partial(_alone, lines, spans, tests[node], node.name)
        fingerprint = digest([helpers, "\n".join(lines[tests[node]])])
        functions[node.name] = CaseFunction(node.name, place, config, test, code, fingerprint)
    return functions


def _compiled(source: str, file: str, place: str) -> tuple[ast.Module, CodeType]:
    try:
        tree = ast.parse(source, file)
        return tree, compile(tree, file, "exec", dont_inherit=True, optimize=0)  # the asserts are the test
    except SyntaxError as error:
        raise BadInput(f"{place}:{error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{place}: this cannot be read as Python: {error}") from None


def _described(function: ast.FunctionDef, module: CodeType, lines: list[str], imports: frozenset[str]) -> Test:
    taken, inside = function.args, [inner for statement in function.body for inner in ast.walk(statement)]
    required = {argument.arg: n < len(taken.args) - len(taken.defaults) for n, argument in enumerate(taken.args)}
    required |= {named.arg: default is None for named, default in zip(taken.kwonlyargs, taken.kw_defaults, strict=True)}
    parameters = {name: is_required for name, is_required in required.items() if name not in GIVEN}
    # A decorator, or whatever is handed all the arguments, may use the judge without naming it here.
    names_judge = any(isinstance(node, ast.Name) and node.id in ("judge", "locals", "vars") for node in inside)
    uses_judge = names_judge or bool(function.decorator_list) or taken.kwarg is not None
    return Test(function.name, module, lines, parameters, imports | _imports(inside), uses_judge)


def _imports(nodes: Iterable[ast.AST]) -> frozenset[str]:
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return frozenset(names)


def _span(node: ast.stmt) -> slice:
    return slice(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1, node.end_lineno)


def _alone(lines: list[str], tests: Iterable[slice], own: slice, name: str) -> str:
    """The file with blank lines for its other tests, so that every line keeps its number."""
    kept = list(lines)
    for other in tests:
        if other is not own:
            kept[other] = [""] * (other.stop - other.start)
    return "\n".join([*kept, f"{ENTRY} = {name}", ""])


def _yaml_text(node: ast.stmt) -> str | None:
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))) if text.startswith("!"):
            return text[1:]
    return None


def _config_in(node: ast.stmt, path: Path) -> dict[str, Any]:
    text = _yaml_text(node)
    config = {} if text is None else parse_yaml(textwrap.dedent(text), path, node.lineno) or {}
    if not isinstance(config, dict):
        raise BadInput(f"{path}:{node.lineno}: expected keys and values after the `!`")
    return config


# MERGED: A test case with all that it refers to filled in, and the line of `tb dump-tests` that holds one.
@dataclass(frozen=True)
class Hydrated:
    uid: str
    function: CaseFunction
    agent: AgentFile
    scenario: Scenario
    history: Sequence[MessageT] | None
    fixtures: Mapping[str, FixtureEntry]
    tags: Tags  # its own and its scenario's
    metadata: Mapping[str, Any]

    @property
    def scenario_name(self) -> str:
        return str(self.metadata.get("scenario", ""))

    def as_json(self) -> dict[str, Any]:
        config = self.function.config
        line = {
            "uid": self.uid,
            "agent": self.agent,
            "scenario": self.scenario,
            "history": self.history,
            "query": config.query,
            "test_code": self.function.code(),
            **{name: getattr(config, name) for name in CaseSettings.model_fields},
            "metadata": self.metadata,
            "tags": self.tags,
            "fixtures": self.fixtures,
        }
        plain: dict[str, Any] = to_jsonable_python(line)
        return plain


class _Line(CaseSettings):
    uid: str
    agent: AgentFile
    scenario: Scenario
    history: list[MessageT] | None = None
    test_code: str
    fixtures: dict[str, FixtureEntry] = Field(default_factory=dict)


def read_hydrated(path: Path) -> Iterator[Hydrated]:
    scenarios: dict[str, Scenario] = {}  # every line repeats its own
    for place, record in json_records(path):
        line = validated(_Line, record, place)
        line.scenario = scenarios.setdefault(line.scenario.digest, line.scenario)
        function = with_code(line.uid.rpartition(":")[2], place, line, line.test_code)
        yield Hydrated(
            line.uid, function, line.agent, line.scenario, line.history, line.fixtures, line.tags, line.metadata
        )
