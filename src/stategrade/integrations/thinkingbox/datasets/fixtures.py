"""Build the fixtures of a test: the objects that it takes in addition to `x` and `judge`.

`conftest.yaml` files and the scenario describe them.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput, describe_crash, describe_unknown
from stategrade.integrations.thinkingbox.datasets.case_files import BUILT_IN_ARGUMENTS, HydratedCase
from stategrade.integrations.thinkingbox.datasets.formats import Conftest, FixtureEntry, read_yaml_model
from stategrade.integrations.thinkingbox.provided.modules import PACKAGE, install_modules, is_provided


@dataclass(frozen=True)
class Fixture:
    name: str
    factory: Callable[..., Any]
    settings: Mapping[str, Any]
    needs: Sequence[str]  # the names of other fixtures, or `x` or `judge`


def read_conftest_fixtures(tests: Path, top: Path) -> dict[str, FixtureEntry]:
    """Read the conftest.yaml files from the folder `top` down to the test file's folder.

    An entry nearer to the test file replaces a farther one completely.
    """
    folders = [folder for folder in reversed(tests.resolve().parents) if folder.is_relative_to(top.resolve())]
    files = (folder / name for folder in folders for name in ("conftest.yaml", "conftest.yml"))
    return {name: entry for f in files if f.is_file() for name, entry in read_yaml_model(Conftest, f).fixtures.items()}


def resolve_fixtures(case: HydratedCase, root: Path | None) -> list[Fixture]:
    """Return the fixtures that a case's test needs, in the order to build them.

    Raise `BadInput` if the test imports or takes something that stategrade cannot provide.
    """
    test, place = case.function.test, case.function.place
    if test is None:
        return []
    third_party = {name for name in test.imports if name.partition(".")[0] not in sys.stdlib_module_names}
    from_thinkingbox = {name for name in third_party if name.partition(".")[0] == PACKAGE}
    if missing := sorted(name for name in from_thinkingbox if not is_provided(name)):
        raise BadInput(f"{place}: stategrade does not provide {', '.join(missing)}")
    wanted = [name for name, is_required in test.parameters.items() if is_required or name in case.fixtures]
    if wanted or third_party - from_thinkingbox:
        _extend_import_path(root)
    return _sort_by_dependency(wanted, case.fixtures, place)


def build_fixtures(fixtures: Sequence[Fixture], given: Mapping[str, Any], stack: ExitStack) -> dict[str, Any]:
    """Build the fixtures, and return them by name together with `given`. Context managers are entered on `stack`."""
    objects = dict(given)
    for fixture in fixtures:
        try:
            instance = fixture.factory(**deepcopy(fixture.settings), **{need: objects[need] for need in fixture.needs})
        except AssertionError as error:  # only an assertion in the test itself may fail the agent
            raise RuntimeError(f"the fixture {fixture.name} could not be made: {describe_crash(error)}") from error
        is_context = isinstance(instance, AbstractContextManager)
        objects[fixture.name] = stack.enter_context(instance) if is_context else instance
    return objects


def _extend_import_path(root: Path | None) -> None:
    """Add the dataset's folders to the end of `sys.path`. Like ThinkingBox, add the current folder too."""
    install_modules()
    folders = [Path.cwd()]
    if root is not None:
        folders += [root, root / "servers", *sorted(file.parent for file in root.glob("servers/*/pyproject.toml"))]
    sys.path += [name for name in dict.fromkeys(map(os.fspath, folders)) if name not in sys.path]


def _sort_by_dependency(wanted: Iterable[str], entries: Mapping[str, FixtureEntry], place: str) -> list[Fixture]:
    """Return the wanted fixtures and their dependencies, dependencies first. This imports their modules."""
    ordered: dict[str, Fixture] = {}

    def add(name: str, wanted_by: tuple[str, ...]) -> None:
        if name in BUILT_IN_ARGUMENTS or name in ordered:
            return
        if name in wanted_by:
            raise BadInput(f"{place}: these fixtures need each other: {', '.join((*wanted_by, name))}")
        if name not in entries:
            prefix = f"the fixture {wanted_by[-1]} takes an " if wanted_by else ""
            raise BadInput(f"{place}: {prefix}{describe_unknown('fixture', name, entries)}")
        factory, settings = _import_factory(entries[name].type, f"{place}: the fixture {name}"), entries[name].settings
        fixture = Fixture(
            name, factory, settings, [need for need in _required_parameters(factory) if need not in settings]
        )
        for need in fixture.needs:
            add(need, (*wanted_by, name))
        ordered[name] = fixture

    for name in wanted:
        add(name, ())
    return list(ordered.values())


def _import_factory(name: str, place: str) -> Callable[..., Any]:
    module, _, attribute = name.rpartition(".")
    if name.partition(".")[0] == PACKAGE and not is_provided(name):
        raise BadInput(f"{place}: stategrade does not provide {name}")
    try:
        factory: Callable[..., Any] = getattr(importlib.import_module(module), attribute)
    except (Exception, SystemExit) as error:
        raise BadInput(
            f"{place}: {name} cannot be imported: {describe_crash(error)}. A fixture runs in stategrade's own "
            "environment, so install its package there"
        ) from None
    return factory


def _required_parameters(factory: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):  # some built-ins have no signature
        return []
    return [p.name for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
