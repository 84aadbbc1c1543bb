"""Finds and reads the configuration files that the run's code may read."""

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

# MERGED: Reads the names and values in the text of another program's configuration file, which need not be valid.
Setting = tuple[str, str]

_LONGEST_EXPANSION = 8192  # characters
_ASSIGNMENT = re.compile(
    r"""^[ \t]*+(?:export[ \t]+)?["']?([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
    r"""(?:(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)'|`([^`]*+)`)(?![^\s#;,])|(.*))""",
    re.MULTILINE,
)
_VARIABLE = re.compile(r"\$(?:\{(\w++)(?::?-([^${}]*+))?\}|(\w+))")
_YAML_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def assignments(text: str) -> Iterator[Setting]:
    """Yield what each `name=value` or `name: value` line sets, as dotenv libraries read it."""
    for name, double, single, backticks, bare in _ASSIGNMENT.findall(text):
        escaped = re.sub(r'\\([n"\\])', lambda match: match[1].replace("n", "\n"), double)
        yield name, escaped or single or backticks or re.split(r"\s#", bare)[0].strip()


def settings(text: str, suffix: str) -> list[Setting]:
    """Return each text with its innermost name. A file that does not parse is read line by line."""
    with suppress(ValueError, RecursionError, yaml.YAMLError):
        match suffix.lower():
            case ".json":
                return list(_texts(json.loads(text)))
            case ".toml":
                return list(_texts(tomllib.loads(text)))
            case ".yaml" | ".yml":
                return list(_yaml_texts(text))
    return list(assignments(text))


def expanded(value: str, variables: Mapping[str, str]) -> str:
    """Fill in `$NAME`, `${NAME}` and `${NAME:-default}`. An unknown name stays, since it may be part of a password."""
    if "$" not in value or len(value) > _LONGEST_EXPANSION:
        return value
    filled = _VARIABLE.sub(lambda match: variables.get(match[1] or match[3]) or match[2] or match[0], value)
    return filled if len(filled) <= _LONGEST_EXPANSION else value


def _texts(value: Any, name: str = "") -> Iterator[Setting]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, name)
    elif isinstance(value, str | int):
        yield name, str(value)


def _yaml_texts(text: str) -> Iterator[Setting]:
    """Read events and build nothing, so that a program's own tags and nested aliases do no harm."""
    anchors: dict[str | None, str] = {}
    is_mapping = [False]
    names: list[str | None] = [""]  # None where a mapping's next key is due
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


LARGEST_CONFIG = 2**20  # bytes; a larger file holds data
_SEARCHED_UPWARDS = re.compile(r"\.env([._-].*|rc)?|.*\.env|\.flaskenv|\.dev\.vars|settings\.ini")
_CONFIG = re.compile(r".*\.(ini|cfg|conf|config|toml|ya?ml|json[c5]?|properties)|env", re.IGNORECASE)
# Samples, and the files of tools that no server or agent reads.
_NOT_READ = re.compile(
    r"(.*[._-])?(example|sample|template|dist|lock)(\..*)?|suite\.ya?ml|(docker-)?compose[.-].*|alembic\.ini"
    r"|\.?(pyproject|setup|tox|pytest|mypy|ruff|uv|poetry|hatch|pixi|cargo|pyrightconfig|package|composer|deno|biome"
    r"|turbo|nx|nodemon|vercel|netlify|mcp|gitlab-ci|travis|azure-pipelines|bitbucket-pipelines|pre-commit-config"
    r"|lefthook|codecov|renovate|mkdocs|readthedocs|taskfile|gitleaks|cspell|eslintrc|prettierrc|[tj]sconfig(\..*)?)"
    r"\.(toml|cfg|ini|ya?ml|json[c5]?)",
    re.IGNORECASE,
)
_SUBFOLDERS = ("config", "conf", "instance", "prisma", ".streamlit")


def folders_of(words: Iterable[str], start: Path) -> list[Path]:
    """Return the folder that a command runs in, and those of the files, folders and modules that it names."""
    folders = [start]
    for word in filter(None, (word.rpartition("=")[2] for word in words)):
        module = word.partition(":")[0].replace(".", "/")
        for path in (start / os.path.expanduser(word), start / module, start / f"{module}.py"):
            if os.path.exists(path):
                folders += [place if os.path.isdir(place) else place.parent for place in (path, path.resolve())]
    return folders


def is_dotenv(file: Path) -> bool:
    return bool(_SEARCHED_UPWARDS.fullmatch(file.name))


def find_config_files(starts: Iterable[Path]) -> list[Path]:
    """Return the configuration files in these folders, and the dotenv files above them."""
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
                if _SEARCHED_UPWARDS.fullmatch(name) or (_CONFIG.fullmatch(name) and folder in near)
                if not _NOT_READ.fullmatch(name)
            )
    return files


def read_config(file: Path) -> str:
    with suppress(OSError):  # the run's code cannot read it either
        if file.is_file() and file.stat().st_size <= LARGEST_CONFIG:
            data = file.read_bytes()
            text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
            return re.sub(r"\r\n?", "\n", text)
    return ""


# MERGED: Learns the secrets in the configuration files that a tool or an agent may load for itself.
def remember_config_secrets(*folders: Path) -> None:
    """Remember the secrets in the files that code in these folders may read."""
    files, environment = find_config_files(folders), os.environ.copy()
    variables: dict[str, str] = {}
    for file in filter(is_dotenv, files):
        for name, value in assignments(read_config(file)):
            # Libraries differ in whether they expand a value, and in whether the file or the environment wins.
            file_first = expanded(value, ChainMap(variables, environment))
            for reading in {value, file_first, expanded(value, ChainMap(environment, variables))}:
                remember_variable(name, reading)
            variables[name] = file_first
    for file in files:
        if not is_dotenv(file) and may_hold_secret(text := read_config(file)):
            for name, value in settings(text, file.suffix):
                for reading in {value, expanded(value, ChainMap(environment, variables))}:
                    remember_setting(name, reading)
