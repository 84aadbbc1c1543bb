"""Finds and reads the configuration files that the run's code may read."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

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
