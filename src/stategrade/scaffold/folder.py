"""Writes the files of a new suite, and never over one that is there."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.scaffold.editor_schemas import editor_schemas
from stategrade.suites.loader import SUITE_FILES

_SCHEMAS = ".schemas"
_STARTER = Path(__file__).with_name("starter")


def starter_files() -> dict[str, str]:
    files = (file for file in sorted(_STARTER.rglob("*.*")) if file.suffix in (".yaml", ".md", ".sql", ".py"))
    return {file.relative_to(_STARTER).as_posix(): file.read_text(encoding="utf-8") for file in files}


def write_suite(folder: Path, files: Mapping[str, str]) -> None:
    """All of `files`, with the schemas for editors, or nothing."""
    texts = {name: _schema_line(name) + text for name, text in files.items()}
    texts |= {f"{_SCHEMAS}/{name}": text for name, text in editor_schemas().items()}
    for name in (*SUITE_FILES, *texts):
        if os.path.lexists(folder / name):
            raise BadInput(f"{folder / name} exists, and `new` overwrites nothing; name another folder")
    made: list[Path] = []
    try:
        for name, text in texts.items():
            for parent in reversed((folder / name).parents):
                if not parent.is_dir():
                    parent.mkdir()
                    made.append(parent)
            with (folder / name).open("x", encoding="utf-8") as file:
                made.append(folder / name)
                file.write(text)
    except OSError as error:
        for path in reversed(made):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(f"{error.filename or folder}: the suite cannot be written there: {cause}") from None


def _schema_line(name: str) -> str:
    if not name.endswith(".yaml"):
        return ""
    schema = "suite.json" if name in SUITE_FILES else "task.json"
    return f"# yaml-language-server: $schema={'../' * name.count('/') or './'}{_SCHEMAS}/{schema}\n"
