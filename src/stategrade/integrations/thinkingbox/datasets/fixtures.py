"""The objects that a test takes beside `x` and `judge`, made as conftest.yaml and its scenario describe."""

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

from stategrade.core.errors import BadInput, describe_crash, unknown
from stategrade.integrations.thinkingbox.datasets.formats import Conftest, FixtureEntry, read_file
from stategrade.integrations.thinkingbox.provided.modules import PACKAGE, is_provided, provide

GIVEN = ("x", "judge")


@dataclass(frozen=True)
class Fixture:
    name: str
    factory: Callable[..., Any]
    settings: Mapping[str, Any]
    needs: Sequence[str]  # other fixtures, `x` and `judge`


def conftest_fixtures(tests: Path, top: Path) -> dict[str, FixtureEntry]:
    """From the top folder of tests down to this file's. A nearer entry replaces a farther one whole."""
    folders = [folder for folder in reversed(tests.resolve().parents) if folder.is_relative_to(top.resolve())]
    files = (folder / name for folder in folders for name in ("conftest.yaml", "conftest.yml"))
    return {name: entry for f in files if f.is_file() for name, entry in read_file(Conftest, f).fixtures.items()}


def make_importable(root: Path | None) -> None:
    """A dataset's own modules, after everything that is installed. ThinkingBox finds the current folder's too."""
    provide()
    folders = [Path.cwd()]
    if root is not None:
        folders += [root, root / "servers", *sorted(file.parent for file in root.glob("servers/*/pyproject.toml"))]
    sys.path += [name for name in dict.fromkeys(map(os.fspath, folders)) if name not in sys.path]


def in_order(wanted: Iterable[str], entries: Mapping[str, FixtureEntry], place: str) -> list[Fixture]:
    """Those wanted and all that they need, each after what it needs. This imports their modules."""
    ordered: dict[str, Fixture] = {}

    def add(name: str, wanted_by: tuple[str, ...]) -> None:
        if name in GIVEN or name in ordered:
            return
        if name in wanted_by:
            raise BadInput(f"{place}: these fixtures need each other: {', '.join((*wanted_by, name))}")
        if name not in entries:
            whose = f"the fixture {wanted_by[-1]} takes an " if wanted_by else ""
            raise BadInput(f"{place}: {whose}{unknown('fixture', name, entries)}")
        factory, settings = _imported(entries[name].type, f"{place}: the fixture {name}"), entries[name].settings
        fixture = Fixture(name, factory, settings, [need for need in _required(factory) if need not in settings])
        for need in fixture.needs:
            add(need, (*wanted_by, name))
        ordered[name] = fixture

    for name in wanted:
        add(name, ())
    return list(ordered.values())


def made(fixtures: Sequence[Fixture], given: Mapping[str, Any], stack: ExitStack) -> dict[str, Any]:
    objects = dict(given)
    for fixture in fixtures:
        try:
            instance = fixture.factory(**deepcopy(fixture.settings), **{need: objects[need] for need in fixture.needs})
        except AssertionError as error:  # only the test's own assertions are about the agent
            raise RuntimeError(f"the fixture {fixture.name} could not be made: {describe_crash(error)}") from error
        is_context = isinstance(instance, AbstractContextManager)
        objects[fixture.name] = stack.enter_context(instance) if is_context else instance
    return objects


def _imported(name: str, place: str) -> Callable[..., Any]:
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


def _required(factory: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):  # some built-ins have no signature
        return []
    return [p.name for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
