"""Find and read the configuration files that a tool or an agent may load, such as `.env`.

These files belong to other programs, so they need not be valid and reading them never raises an error.
"""

import json
import os
import re
import tomllib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from stategrade.core.secrets import may_hold_secret, remember_setting, remember_variable

Setting = tuple[str, str]  # a name and its value

_MAX_EXPANDED_LENGTH = 8192  # characters
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]+)?["']?([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
    r"""(?:(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|`([^`]*+)`)(?![^\s#;,])|(.*))""",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$(?:\{(\w++)(?::?-([^${}]*+))?\}|(\w+))")
_YAML_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader

_MAX_CONFIG_SIZE = 2**20  # bytes; a larger file holds data
_DOTENV_NAME = re.compile(r"\.env([._-].*|rc)?|.*\.env|\.flaskenv|\.dev\.vars|settings\.ini")
_CONFIG_NAME = re.compile(r".*\.(ini|cfg|conf|config|toml|ya?ml|json[c5]?|properties)|env", re.IGNORECASE)
# Sample files, and the configuration of development tools, which no server or agent reads.
_IGNORED_NAME = re.compile(
    r"(.*[._-])?(example|sample|template|dist|lock)(\..*)?|suite\.ya?ml|(docker-)?compose[.-].*|alembic\.ini"
    r"|\.?(pyproject|setup|tox|pytest|mypy|ruff|uv|poetry|hatch|pixi|cargo|pyrightconfig|package|composer|deno|biome"
    r"|turbo|nx|nodemon|vercel|netlify|mcp|gitlab-ci|travis|azure-pipelines|bitbucket-pipelines|pre-commit-config"
    r"|lefthook|codecov|renovate|mkdocs|readthedocs|taskfile|gitleaks|cspell|eslintrc|prettierrc|[tj]sconfig(\..*)?)"
    r"\.(toml|cfg|ini|ya?ml|json[c5]?)",
    re.IGNORECASE,
)
_SUBFOLDERS = ("config", "conf", "instance", "prisma", ".streamlit")


def remember_config_secrets(*folders: Path) -> None:
    """Remember the secrets in the files that code in these folders may read, so that they are masked."""
    files = find_config_files(folders)
    environment = os.environ.copy()
    variables: dict[str, str] = {}
    for file in filter(is_dotenv, files):
        for name, value in parse_assignments(read_config(file)):
            # Libraries differ in whether they expand a value, and in whether the file or the environment wins.
            file_first = _expand_variables(value, ChainMap(variables, environment))
            for variant in {value, file_first, _expand_variables(value, ChainMap(environment, variables))}:
                remember_variable(name, variant)
            variables[name] = file_first
    for file in files:
        if not is_dotenv(file) and may_hold_secret(text := read_config(file)):
            for name, value in _parse_settings(text, file.suffix):
                for variant in {value, _expand_variables(value, ChainMap(environment, variables))}:
                    remember_setting(name, variant)


def find_command_folders(words: Iterable[str], start: Path) -> list[Path]:
    """Return the folder `start` that a command runs in, and the folders of the paths and modules in its words."""
    folders = [start]
    for word in filter(None, (word.rpartition("=")[2] for word in words)):
        module = word.partition(":")[0].replace(".", "/")
        for path in (start / os.path.expanduser(word), start / module, start / f"{module}.py"):
            if os.path.exists(path):
                folders += [place if os.path.isdir(place) else place.parent for place in (path, path.resolve())]
    return folders


def is_dotenv(file: Path) -> bool:
    return bool(_DOTENV_NAME.fullmatch(file.name))


def find_config_files(starts: Iterable[Path]) -> list[Path]:
    """Return the configuration files in or near these folders, and the dotenv files in their parents."""
    folders: list[Path] = []
    for start in dict.fromkeys(starts):
        with suppress(OSError, ValueError):  # a run file may name any folder
            folders.append(Path(os.path.realpath(start)))
    near = [place for folder in folders for place in (folder, *(folder / name for name in _SUBFOLDERS))]
    files: list[Path] = []
    for folder in dict.fromkeys([*near, *(parent for start in folders for parent in start.parents)]):
        with suppress(OSError):
            files += (
                folder / name
                for name in sorted(os.listdir(folder))
                if _DOTENV_NAME.fullmatch(name) or (_CONFIG_NAME.fullmatch(name) and folder in near)
                if not _IGNORED_NAME.fullmatch(name)
            )
    return files


def read_config(file: Path) -> str:
    """Return the text of a configuration file, or an empty string if it is unreadable or too large."""
    with suppress(OSError):  # the run's code cannot read it either
        if file.is_file() and file.stat().st_size <= _MAX_CONFIG_SIZE:
            data = file.read_bytes()
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
            return re.sub(r"\r\n?", "\n", text)
    return ""


def parse_assignments(text: str) -> Iterator[Setting]:
    """Yield the name and value of each `name=value` or `name: value` line, as dotenv libraries read it."""
    for name, double, single, backticks, bare in _ASSIGNMENT.findall(text):
        escaped = re.sub(r'\\([n"\\])', lambda match: match[1].replace("n", "\n"), double)
        yield name, escaped or single or backticks or re.split(r"\s#", bare)[0].strip()


def _parse_settings(text: str, suffix: str) -> list[Setting]:
    """Return each value with its innermost key. A file that does not parse is read line by line."""
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        match suffix.lower():
            case ".json":
                return list(_iter_settings(json.loads(text)))
            case ".toml":
                return list(_iter_settings(tomllib.loads(text)))
            case ".yaml" | ".yml":
                return list(_iter_yaml_settings(text))
    return list(parse_assignments(text))


def _expand_variables(value: str, variables: Mapping[str, str]) -> str:
    """Expand `$NAME`, `${NAME}` and `${NAME:-default}`. Keep an unknown name, which may be part of a password."""
    if "$" not in value or len(value) > _MAX_EXPANDED_LENGTH:
        return value
    filled = _VARIABLE.sub(lambda match: variables.get(match[1] or match[3]) or match[2] or match[0], value)
    return filled if len(filled) <= _MAX_EXPANDED_LENGTH else value


def _iter_settings(value: Any, name: str = "") -> Iterator[Setting]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_settings(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _iter_settings(item, name)
    elif isinstance(value, str | int):
        yield name, str(value)


def _iter_yaml_settings(text: str) -> Iterator[Setting]:
    """Yield settings from the parser's events. Nothing is built, so custom tags and nested aliases are harmless."""
    anchors: dict[str | None, str] = {}
    is_mapping = [False]
    names: list[str | None] = [""]  # the current key at each level; None if the next event is a key
    for event in yaml.parse(text, _YAML_LOADER):
        if isinstance(event, yaml.CollectionEndEvent):
            del is_mapping[-1], names[-1]
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.ScalarEvent):
                anchors[event.anchor] = event.value.strip()
            value = "" if isinstance(event, yaml.CollectionStartEvent) else anchors.get(event.anchor, "")
            if (name := names[-1]) is not None:
                yield name, value
            if is_mapping[-1]:
                names[-1] = value if name is None else None
            if isinstance(event, yaml.CollectionStartEvent):
                is_mapping.append(isinstance(event, yaml.MappingStartEvent))
                names.append(None if is_mapping[-1] else name or "")
