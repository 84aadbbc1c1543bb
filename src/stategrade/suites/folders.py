"""The files and folders that suite.yaml names."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.files import composed
from stategrade.core.phrases import some
from stategrade.suites.document import Document

logger = logging.getLogger(__name__)

# Beside the files of a kind, those that were probably meant to be read too.
_ALIKE = {
    ".yaml": (".json", ".jsonl", ".toml"),
    ".md": (".markdown", ".mdx", ".rst", ".html", ".htm", ".pdf", ".doc", ".docx", ".odt", ".rtf"),
}


def as_on_disk(folder: Path, name: str) -> Path:
    """A suite is moved between systems, which spell accents and separate folders in different ways."""
    names = [name] if name.startswith("\\") else [name, name.replace("\\", "/")]
    paths = (folder / unicodedata.normalize(form, spelt) for spelt in names for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (folder / name, *paths)), folder / name)


def path_named(suite_file: Document, key: str, name: str) -> Path:
    path = as_on_disk(suite_file.path.parent, name)
    if not os.path.exists(path):
        raise suite_file.problem((key,), f"{path} does not exist")
    return path


def files_in(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """In the same order on every system. Hidden files and editors' lock files are left out."""
    if path.is_file():
        return [path]
    try:
        found = sorted(path.rglob("*"), key=lambda file: tuple(map(composed, file.parts)))
    except OSError as error:
        raise BadInput(f"{error.filename or path}: cannot be read: {error.strerror}") from None
    files, alike = [], []
    for file in found:
        if any(part.startswith((".", "~$")) for part in file.relative_to(path).parts) or file.is_dir():
            continue
        if file.suffix.lower() in suffixes:
            if any("\udc80" <= character <= "\udcff" for character in str(file.relative_to(path))):
                raise BadInput(f"{file}: the name of this file is not UTF-8; rename it")
            files.append(file)
        elif file.suffix.lower() == ".txt" and Path(file.stem).suffix.lower() in suffixes:
            logger.warning("%s: this file is left out, because its name ends in %s", file, file.suffix)
        elif file.suffix.lower() in _ALIKE.get(suffixes[0], ()):
            alike.append(file.relative_to(path).as_posix())
    if not files:
        raise BadInput(f"{path}: there is no {' or '.join(suffixes)} file in this folder")
    if alike:
        logger.warning("%s: only %s files are read, so not %s", path, " and ".join(suffixes), some(alike))
    return files
