"""Write a suite as a folder that OpenEnv's own tools can validate, build and push."""

import asyncio
import json
import logging
import os
import shutil
import subprocess
import sys
from dataclasses import asdict, replace
from importlib.metadata import EntryPoints, distribution, requires, version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import draft_beside, publish_new
from stategrade.core.io.text import read_text
from stategrade.core.protocols import Suite
from stategrade.core.secrets import find_labelled_secrets, find_url_passwords
from stategrade.integrations.openenv.catalogue import TRAINING_SUFFIX, environment_name
from stategrade.integrations.openenv.rollout import RemoteAgent
from stategrade.integrations.openenv.serving import TOKEN_VARIABLE, ServeOptions
from stategrade.integrations.thinkingbox.datasets.options import FORMAT_NAME, SERVER_PYTHON
from stategrade.runner.participants import open_participants
from stategrade.runner.plan import plan_attempts
from stategrade.runner.workers.archive import list_suite_files
from stategrade.suites.loader import SUITE_FILES

logger = logging.getLogger(__name__)

_DRIVERS = {"mysql": "pymysql", "postgres": "psycopg"}  # by extra
_PACKAGE = Path(__file__).parents[2]
_SECONDS_TO_LOCK = 600


def write_package(offer: ServeOptions, folder: Path) -> None:
    if folder.exists() or folder.is_symlink():
        raise BadInput(f"{folder} exists already; --package writes a new folder")
    suite = offer.load()
    if suite.format and suite.format not in _list_own_plugins().select(group="stategrade.formats").names:
        raise BadInput(f"--package ships only stategrade, and this suite needs the plug-in {suite.format}")
    asyncio.run(_check_options(suite, offer))
    source, name = _locate_source(suite)
    if source and folder.resolve().is_relative_to(source):
        raise BadInput(f"{folder} is inside the suite, which is copied into it; choose a place outside")
    _refuse_secrets(offer, source)
    try:
        with draft_beside(folder) as draft:
            draft.mkdir()
            _write_contents(draft, suite, offer, source, name)
            publish_new(draft, folder)
    except OSError as error:
        raise BadInput(f"{error.filename or folder}: {error.strerror}") from None
    _lock(folder)


def _list_own_plugins() -> EntryPoints:
    own = distribution("stategrade").entry_points
    return EntryPoints(entry for entry in own if entry.group.startswith("stategrade."))


async def _check_options(suite: Suite, offer: ServeOptions) -> None:
    async with open_participants(suite, RemoteAgent(), offer.options) as participants:
        plan_attempts(suite, participants, offer.options)


def _locate_source(suite: Suite) -> tuple[Path | None, str]:
    """Return the folder to copy, if there is one, and the rest of the name that loads the suite."""
    if suite.loader:
        return suite.loader.folder, suite.loader.name
    folder = TRAINING_SUFFIX.sub("", suite.source)
    return Path(folder), suite.source.removeprefix(folder)


def _refuse_secrets(offer: ServeOptions, source: Path | None) -> None:
    """Raise `BadInput` if an option or the suite's file holds a secret that would end up in the folder."""
    given = {"--base-url": offer.base_url or "", **{f"--set {name}": text for name, text in offer.settings.items()}}
    for option, text in given.items():
        if any(find_labelled_secrets(text)):
            raise BadInput(f"{option} holds a key or a password, which would be stored in the folder")
    for file in (source / name for name in SUITE_FILES) if source else ():
        if file.is_file() and any(find_url_passwords(read_text(file))):
            raise BadInput(f"{file} holds a password, which would be copied; write ${{VARIABLE}} in its place")


def _write_contents(folder: Path, suite: Suite, offer: ServeOptions, source: Path | None, name: str) -> None:
    """Copy the suite, the options and stategrade's source into the folder, and render the templates."""
    is_dataset = suite.format == FORMAT_NAME
    copy = Path("suite", source.name) if source else None
    if source and copy:
        _copy_tree(source, folder / copy)
        try:
            replace(offer, suite=f"{folder / copy}{name}").load()
        except BadInput as problem:
            raise BadInput(f"{source} needs files outside its folder, or hidden ones: {problem}") from None
    settings = dict(offer.settings)
    for setting in (setting for setting in settings if setting.endswith(".prompt")):
        shutil.copy(Path(settings[setting]).expanduser(), folder / f"{setting}.md")
        settings[setting] = f"{setting}.md"
    portable = {key: value for key, value in offer.format_options.items() if key != SERVER_PYTHON.name}
    moved = replace(offer, suite=f"{copy.as_posix() if copy else ''}{name}", settings=settings, format_options=portable)
    (folder / "offer.json").write_text(json.dumps(asdict(moved), indent=2) + "\n", encoding="utf-8")

    # Ship stategrade's source, so that exactly this version gives the verdicts.
    _copy_tree(_PACKAGE, folder / "vendor/stategrade/src/stategrade")
    requirements = [line.partition(";") for line in requires("stategrade") or ()]
    extras = {"openenv", *(extra for extra, driver in _DRIVERS.items() if driver in sys.modules)}
    servers = sorted(source.glob("servers/*/pyproject.toml")) if source and is_dataset else []
    values = {
        "name": environment_name(suite),
        "version": version("stategrade"),
        "requirements": [wanted for wanted, _, only in requirements if not only or any(x in only for x in extras)],
        "entry_points": _list_own_plugins(),
        "token": TOKEN_VARIABLE,
        "is_dataset": is_dataset,
        "servers": [f"./{copy}/servers/{file.parent.name}" for file in servers],
    }
    templates = Environment(
        loader=PackageLoader("stategrade.integrations.openenv"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    for template in templates.list_templates():
        file = folder / template.removesuffix(".jinja")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(templates.get_template(template).render(values), encoding="utf-8")


def _copy_tree(source: Path, target: Path) -> None:
    for file in list_suite_files(source):
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def _lock(folder: Path) -> None:
    """Run `uv lock`, because OpenEnv's validator requires a uv.lock.

    It needs a package index, so only warn on failure.
    """
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    try:
        if uv:
            subprocess.run(
                [uv, "lock", "--quiet"], cwd=folder, check=True, capture_output=True, timeout=_SECONDS_TO_LOCK
            )
            return
    except (OSError, subprocess.SubprocessError):
        pass
    logger.warning("%s has no uv.lock yet, which `openenv validate` asks for; run `uv lock` in it", folder)
