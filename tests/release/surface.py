"""What a release promises, as the lists in surface/. To add what is new to them:

    .venv/bin/python tests/release/surface.py

`--rewrite` also drops what has gone, which is only for entries that were never released.
"""

import asyncio
import json
import re
import sys
import tomllib
from enum import EnumType
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import get_args, get_type_hints
from unittest.mock import Mock, patch
from urllib.parse import urlsplit

ROOT = Path(__file__).parents[2]
LISTS = Path(__file__).with_name("surface")


def python():
    from release.python_surface import entries

    return entries()


def commands():
    from typer.main import get_command

    from stategrade.cli import app

    return _command("stategrade", get_command(app))


def _command(path, command):
    hints = get_type_hints(command.callback) if command.callback else {}  # Typer's own record differs by its version
    arguments = [given for given in command.params if given.param_type_name == "argument"]
    options = [given for given in command.params if given not in arguments and not given.hidden]
    needed = [max(option.opts, key=len) for option in options if option.required]
    yield " ".join([path, *("ARGUMENT" for given in arguments if given.required), *sorted(needed)])
    for position, given in enumerate(arguments, 1):
        yield f"{path}: argument {position} {_takes(given, hints[given.name])}"
    for given in options:
        for flag in [*given.opts, *given.secondary_opts]:
            yield f"{path} {flag}: {_takes(given, hints.get(given.name))}"
        choices = (leaf for leaf in _leaves(hints.get(given.name)) if isinstance(leaf, str))
        yield from (f"{path} {given.opts[0]} {choice}" for choice in choices)
    for name, inner in getattr(command, "commands", {}).items():
        if not inner.hidden:
            yield from _command(f"{path} {name}", inner)


def _leaves(hint):
    if isinstance(hint, EnumType):
        return [member.value for member in hint]
    return [leaf for part in get_args(hint) for leaf in _leaves(part)] or [hint]


def _takes(given, hint):
    if getattr(given, "is_flag", False):
        return "is a switch"
    kind = {int: "an integer", float: "a number"}.get(_leaves(hint)[0], "text")
    default = given.default if isinstance(given.default, str | int | float | Path) else None
    return (
        f"takes {kind}" + ", repeated" * (given.multiple or given.nargs == -1) + f", default {default}" * bool(default)
    )


def names():
    """Whatever else users write down: keys of files, settings, variables, extras and pytest's options."""
    from stategrade.agents.external.supervisor import OwnSettings
    from stategrade.integrations.pytest_plugin import _OPTIONS
    from stategrade.models.spec import PROVIDERS, Settings

    for file in ("suite", "task"):
        yield from (f"{file} file: {key}" for key in _keys(json.loads((ROOT / f"schemas/{file}.json").read_text())))
    yield from (f"setting of a model: {name}" for name in Settings.model_fields)
    yield from (f"setting of an own agent: {name}" for name in OwnSettings.model_fields)
    yield from (f"provider: {name}" for name in PROVIDERS)
    yield from (f"pytest option: stategrade_{name}" for name in _OPTIONS)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    yield from (f"extra: {name}" for name in extras if name != "dev")
    for module in (ROOT / "src").rglob("*.py"):
        yield from (f"variable: {name}" for name in re.findall(r'"(STATEGRADE_[A-Z_]+)"', module.read_text()))


def _keys(schema, path="", root=None, entered=()):
    root = root or schema
    if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in entered:
        yield from _keys(root["definitions"][name], path, root, (*entered, name))
    for key, inner in schema.get("properties", {}).items():
        yield path + key
        yield from _keys(inner, f"{path}{key}.", root, entered)
    ways = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    for inner in [*ways, *map(schema.get, ("items", "additionalProperties", "then", "else"))]:
        if isinstance(inner, dict):
            yield from _keys(inner, path, root, entered)


def routes():
    import stategrade
    from stategrade.integrations.thinkingbox.proxy.routes import router

    urls = []
    with TemporaryDirectory() as folder:
        suite, out = ROOT / "examples/library", Path(folder, "a.run")
        stategrade.run(suite, lambda e: urls.append(e.mcp_url), k=1, tasks="first-renewal", out=out)
    yield "an attempt's tools: " + re.sub(r"[0-9a-f]{48}", "{secret}", urlsplit(urls[0]).path)
    yield from _routes("tb mcp-start", router(Mock(), Mock()).routes)


def openenv_routes():
    from stategrade.integrations.openenv.serving import load_openenv

    load_openenv()
    from stategrade.integrations.openenv import app

    async def registered():
        made = []
        with patch.object(app, "FastAPI", lambda real=app.FastAPI, **given: made.append(real(**given)) or made[0]):
            async with app.openenv_app(SimpleNamespace(name="suite", capacity=1), idle=1):
                return made[0].routes

    return _routes("serve", asyncio.run(registered()))


def _routes(server, listed):
    for route in listed:
        methods = getattr(route, "methods", ["WebSocket"]) or ["any"]
        yield from (f"{server}: {route.path} {method}" for method in methods if method != "HEAD")


PARTS = {part.__name__: part for part in (python, commands, names, routes, openenv_routes)}


def listed(part):
    return set((LISTS / f"{part}.txt").read_text(encoding="utf-8").splitlines())


def main(rewrite):
    for part, entries in PARTS.items():
        if part == "openenv_routes" and not find_spec("openenv"):
            print(f"{part}: left as it is, since the openenv extra is not installed")
            continue
        (file := LISTS / f"{part}.txt").touch()
        before, now = listed(part), set(entries())
        for entry in sorted(now ^ before):
            print("added:" if entry in now else "dropped:" if rewrite else "GONE, and still listed:", entry)
        file.write_text("".join(f"{entry}\n" for entry in sorted(now if rewrite else now | before)), encoding="utf-8")


if __name__ == "__main__":
    sys.path[0] = str(ROOT / "tests")
    main(rewrite=sys.argv[1:] == ["--rewrite"])
