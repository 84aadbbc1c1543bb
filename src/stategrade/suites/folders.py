"""The files and folders that suite.yaml names."""

from collections.abc import Sequence
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.suites.document import Document


def path_named(suite_file: Document, key: str, name: str) -> Path:
    path = suite_file.path.parent / name
    if not path.exists():
        raise suite_file.problem((key,), f"{path} does not exist")
    return path


def files_in(path: Path, suffixes: Sequence[str]) -> list[Path]:
    if path.is_file():
        return [path]
    visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
    files = sorted(file for file in visible if file.is_file() and file.suffix.lower() in suffixes)
    if not files:
        raise BadInput(f"{path}: there is no {' or '.join(suffixes)} file in this folder")
    return files
