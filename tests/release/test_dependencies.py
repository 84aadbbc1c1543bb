import ast
import re
import sys
import tomllib

import pytest

from support.suites import ROOT

SOURCE = ROOT / "src" / "stategrade"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DISTRIBUTIONS = {"yaml": "pyyaml", "azure": "azure-identity", "markdown_it": "markdown-it-py"}
# Run by another program's interpreter, which has what they import.
GUESTS = ("integrations/thinkingbox/launcher/", "integrations/training/verl/", "integrations/pytest_plugin.py")


def declared(requirements):
    return {re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements}


def imported(module):
    for node in ast.walk(ast.parse(module.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            yield from (argument.value for argument in node.args[:1] if isinstance(argument, ast.Constant))


@pytest.mark.slow
def test_what_is_imported_is_declared_and_what_is_always_installed_is_imported():
    used = {}
    for module in SOURCE.rglob("*.py"):
        if not (place := module.relative_to(SOURCE).as_posix()).startswith(GUESTS):
            packages = {name.partition(".")[0] for name in imported(module)} - {*sys.stdlib_module_names, "stategrade"}
            used |= {DISTRIBUTIONS.get(package, package).replace("_", "-"): place for package in packages}
    always = declared(PROJECT["dependencies"])
    optional = [declared(listed) for extra, listed in PROJECT["optional-dependencies"].items() if extra != "dev"]

    assert {package: place for package, place in used.items() if package not in always.union(*optional)} == {}
    assert always - used.keys() == {"socksio"}  # which httpx2 imports


def test_each_dependency_has_a_lower_bound_and_no_address():
    assert [line for line in PROJECT["dependencies"] if not re.fullmatch(r"[\w-]+>=[\d.]+(,<[\d.]+)?", line)] == []
