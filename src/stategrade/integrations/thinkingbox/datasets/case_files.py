"""Read test cases from Python, YAML and JSON Lines files, without running their code."""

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
from stategrade.core.io.json_files import read_json_records
from stategrade.core.io.text import digest, read_text
from stategrade.core.io.yaml_files import YamlDocument
from stategrade.integrations.thinkingbox.datasets.formats import (
    AgentFile,
    CaseConfig,
    CaseSettings,
    FixtureEntry,
    Scenario,
    Tags,
    YamlCases,
    parse_yaml,
    validate_model,
)
from stategrade.integrations.thinkingbox.messages import MessageT

BUILT_IN_ARGUMENTS = ("x", "judge")  # what a test or fixture can take without declaring a fixture
_ENTRY = "__tb_test_fn"  # the variable in a case's `test_code` that names its test function


@dataclass(frozen=True)
class TestFunction:
    """This class describes a compiled test function, using only what its source text shows."""

    name: str
    module: CodeType
    lines: list[str]  # of the module
    parameters: dict[str, bool]  # all but `x` and `judge`; the value says whether it is required
    imports: frozenset[str]  # dotted names
    uses_judge: bool


@dataclass(frozen=True)
class CaseFunction:
    """This class holds a test case as its own file defines it, before references to other files are resolved."""

    name: str
    place: str
    config: CaseSettings
    test: TestFunction | None  # None if the case has a conversation and no test
    code: Callable[[], str]  # returns its `test_code`
    digest: str


@dataclass(frozen=True)
class HydratedCase:
    """This holds a test case with its agent, scenario, history and fixtures resolved ("hydrated" in ThinkingBox)."""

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
        """Return the record that `tb dump-tests` writes for this case."""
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


class _HydratedLine(CaseSettings):
    """This class describes one line of the file that `tb dump-tests` writes."""

    uid: str
    agent: AgentFile
    scenario: Scenario
    history: list[MessageT] | None = None
    test_code: str
    fixtures: dict[str, FixtureEntry] = Field(default_factory=dict)


def read_case_functions(path: Path, names: Collection[str] | None = None) -> dict[str, CaseFunction]:
    """Return the cases in a Python or YAML file by name. With `names`, return only those."""
    return _read_python_cases(path, names) if path.suffix == ".py" else _read_yaml_cases(path, names)


def read_hydrated(path: Path) -> Iterator[HydratedCase]:
    """Read the cases in a file from `tb dump-tests`."""
    scenarios: dict[str, Scenario] = {}  # every line repeats its scenario, so keep one copy of each
    for place, record in read_json_records(path):
        line = validate_model(_HydratedLine, record, place)
        line.scenario = scenarios.setdefault(line.scenario.digest, line.scenario)
        function = _case_from_code(line.uid.rpartition(":")[2], place, line, line.test_code)
        yield HydratedCase(
            line.uid, function, line.agent, line.scenario, line.history, line.fixtures, line.tags, line.metadata
        )


def _case_from_code(name: str, place: str, config: CaseSettings, code: str) -> CaseFunction:
    """Build a case from the source text of its test. Empty text gives a case with no test."""
    settings = config.model_dump(mode="json", exclude={"metadata"})
    test = _compile_test(code, name, place) if code.strip() else None
    return CaseFunction(name, place, config, test, lambda: code, digest([settings, code]))


def _compile_test(code: str, name: str, place: str) -> TestFunction:
    """Compile a `test_code`, and find the function that it names as its test."""
    file, lines = f"{name} (test_code {digest(code)[:6]}).py", code.split("\n")
    tree, module = _compile(code, file, f"{place}: test_code")
    linecache.cache[file] = (len(code), None, lines, file)  # for tracebacks
    entry = _ENTRY
    for node in tree.body:
        match node:
            case ast.Assign(targets=targets, value=ast.Name(id=named)) if _ENTRY in map(ast.unparse, targets):
                entry = named
            case ast.AnnAssign(target=ast.Name(id=target), value=ast.Name(id=named)) if target == _ENTRY:
                entry = named
    function = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}.get(entry)
    if function is None:
        raise BadInput(f"{place}: test_code must define a function, and name it in a line `{_ENTRY} = NAME`")
    return _describe_test(function, module, lines, _find_imports(ast.walk(tree)))


def _read_yaml_cases(path: Path, names: Collection[str] | None) -> dict[str, CaseFunction]:
    document, functions = YamlDocument(path, typed=True), dict[str, CaseFunction]()
    for position, case in enumerate(document.validate(YamlCases, document.data).test_cases):
        place = document.place(("test_cases", position))
        if case.uid in functions:
            raise BadInput(f"{place}: the uid {case.uid} is already used at {functions[case.uid].place}")
        if names is None or case.uid in names:
            functions[case.uid] = _case_from_code(case.uid, place, case, case.test_code)
    return functions


def _read_python_cases(path: Path, names: Collection[str] | None) -> dict[str, CaseFunction]:
    """Read the tests in a Python file.

    A test is a function whose docstring is `!` followed by YAML. A module-level string of that form holds settings for
    all the tests below it.
    """
    source = read_text(path)
    tree, module = _compile(source, str(path), str(path))
    lines = source.split("\n")
    kinds = ast.FunctionDef | ast.AsyncFunctionDef
    tests = {
        node: _line_span(node)
        for node in tree.body
        if isinstance(node, kinds) and _extract_yaml(node.body[0]) is not None
    }
    spans = list(tests.values())
    helpers = [node for node in tree.body if node not in tests]
    helpers_digest = digest(["\n".join(lines[_line_span(node)]) for node in helpers])
    imports = _find_imports(inner for node in helpers for inner in ast.walk(node))
    shared: dict[str, Any] = {}
    functions = {}
    for node in tree.body:
        shared |= _parse_config(node, path)
        if not isinstance(node, kinds) or node not in tests or (names is not None and node.name not in names):
            continue
        place, own = f"{path}:{node.lineno}: {node.name}", _parse_config(node.body[0], path)
        if isinstance(node, ast.AsyncFunctionDef):
            raise BadInput(f"{place}: a test cannot be `async`")
        if isinstance(own.get("tags"), list) and isinstance(shared.get("tags"), list):
            own["tags"] = shared["tags"] + own["tags"]
        config, test = validate_model(CaseConfig, shared | own, place), _describe_test(node, module, lines, imports)
        code = partial(_isolate_test, lines, spans, tests[node], node.name)
        fingerprint = digest([helpers_digest, "\n".join(lines[tests[node]])])
        functions[node.name] = CaseFunction(node.name, place, config, test, code, fingerprint)
    return functions


def _compile(source: str, file: str, place: str) -> tuple[ast.Module, CodeType]:
    try:
        tree = ast.parse(source, file)
        return tree, compile(tree, file, "exec", dont_inherit=True, optimize=0)  # optimizing would remove the asserts
    except SyntaxError as error:
        raise BadInput(f"{place}:{error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise BadInput(f"{place}: this cannot be read as Python: {error}") from None


def _describe_test(
    function: ast.FunctionDef, module: CodeType, lines: list[str], imports: frozenset[str]
) -> TestFunction:
    signature = function.args
    first_optional = len(signature.args) - len(signature.defaults)
    required = {argument.arg: position < first_optional for position, argument in enumerate(signature.args)}
    for argument, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True):
        required[argument.arg] = default is None
    parameters = {name: is_required for name, is_required in required.items() if name not in BUILT_IN_ARGUMENTS}

    body = [node for statement in function.body for node in ast.walk(statement)]
    # A decorator, or code that receives all the arguments, can use the judge without naming it.
    names_judge = any(isinstance(node, ast.Name) and node.id in ("judge", "locals", "vars") for node in body)
    uses_judge = names_judge or bool(function.decorator_list) or signature.kwarg is not None
    return TestFunction(function.name, module, lines, parameters, imports | _find_imports(body), uses_judge)


def _find_imports(nodes: Iterable[ast.AST]) -> frozenset[str]:
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return frozenset(names)


def _line_span(node: ast.stmt) -> slice:
    """Return the lines of a statement, including its decorators."""
    return slice(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1, node.end_lineno)


def _isolate_test(lines: list[str], tests: Iterable[slice], own: slice, name: str) -> str:
    """Return the file's source as the `test_code` of one test.

    The other tests become blank lines, so that tracebacks keep their line numbers.
    """
    kept = list(lines)
    for other in tests:
        if other is not own:
            kept[other] = [""] * (other.stop - other.start)
    return "\n".join([*kept, f"{_ENTRY} = {name}", ""])


def _extract_yaml(node: ast.stmt) -> str | None:
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))) if text.startswith("!"):
            return text[1:]
    return None


def _parse_config(node: ast.stmt, path: Path) -> dict[str, Any]:
    text = _extract_yaml(node)
    config = {} if text is None else parse_yaml(textwrap.dedent(text), path, node.lineno) or {}
    if not isinstance(config, dict):
        raise BadInput(f"{path}:{node.lineno}: expected keys and values after the `!`")
    return config
