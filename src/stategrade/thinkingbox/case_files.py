"""Finds the test functions in a dataset's Python files, without running anything."""

import ast
import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.files import digest, read_text
from stategrade.thinkingbox.formats import CaseConfig, parse_yaml, validated

_ARGUMENTS = {"x", "judge"}


@dataclass(frozen=True)
class CaseFunction:
    name: str
    place: str
    config: CaseConfig
    module: CodeType
    uses_judge: bool
    digest: str


def read_functions(path: Path, names: Collection[str] | None = None) -> dict[str, CaseFunction]:
    """A test is a function whose docstring starts with `!` and is YAML. Such a string at the top is shared by all."""
    source = read_text(path)
    try:
        tree = ast.parse(source, path)
        module = compile(tree, path, "exec", dont_inherit=True, optimize=0)  # the asserts are the test
    except SyntaxError as error:
        raise BadInput(f"{path}:{error.lineno}: {error.msg}") from None
    lines = source.split("\n")

    def text_of(node: ast.stmt) -> str:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(lines[first - 1 : node.end_lineno])

    tests = {node for node in tree.body if isinstance(node, ast.FunctionDef) and _yaml_text(node.body[0]) is not None}
    helpers = digest([text_of(node) for node in tree.body if node not in tests])
    shared: dict[str, Any] = {}
    functions = {}
    for node in tree.body:
        shared |= _config_in(node, path)
        if not isinstance(node, ast.FunctionDef) or node not in tests or (names is not None and node.name not in names):
            continue
        place, own = f"{path}:{node.lineno}: {node.name}", _config_in(node.body[0], path)
        if fixtures := {argument.arg for argument in node.args.args + node.args.kwonlyargs} - _ARGUMENTS:
            raise BadInput(f"{place}: stategrade does not support fixtures, and this test takes {', '.join(fixtures)}")
        config = validated(CaseConfig, shared | own, place)
        if "tags" in own and isinstance(shared.get("tags"), list):
            config.tags = shared["tags"] + config.tags
        used = {inner.id for statement in node.body for inner in ast.walk(statement) if isinstance(inner, ast.Name)}
        fingerprint = digest([helpers, text_of(node)])
        functions[node.name] = CaseFunction(node.name, place, config, module, "judge" in used, fingerprint)
    return functions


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
