"""Find the files and folders that suite.yaml names."""

import logging
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_names
from stategrade.core.io.text import normalize_name
from stategrade.core.io.yaml_files import YamlDocument

logger = logging.getLogger(__name__)

# For each suffix that is read, the suffixes that a user may expect to be read too. Those files get a warning.
_SIMILAR_SUFFIXES = {
    ".yaml": (".json", ".jsonl", ".toml"),
    ".md": (".markdown", ".mdx", ".rst", ".html", ".htm", ".pdf", ".doc", ".docx", ".odt", ".rtf"),
}


def find_on_disk(folder: Path, name: str) -> Path:
    """Return the path as it is spelled on disk.

    A suite may come from a system that encodes accents or separates folders in another way.
    """
    names = [name] if name.startswith("\\") else [name, name.replace("\\", "/")]
    paths = (folder / unicodedata.normalize(form, spelling) for spelling in names for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (folder / name, *paths)), folder / name)


def find_named_path(suite_file: YamlDocument, key: str, name: str) -> Path:
    """Return the path that a key of suite.yaml names. Raise `BadInput` if it does not exist."""
    path = find_on_disk(suite_file.path.parent, name)
    if not os.path.exists(path):
        raise suite_file.make_error((key,), f"{path} does not exist")
    return path


def list_files(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """List the files with these suffixes under a folder, in the same order on every system.

    Hidden files and editors' lock files are left out. If `path` is a file, it is the only result.
    """
    if path.is_file():
        return [path]
    try:
        found = sorted(path.rglob("*"), key=lambda file: tuple(map(normalize_name, file.parts)))
    except OSError as error:
        raise BadInput(f"{error.filename or path}: cannot be read: {error.strerror}") from None
    files = []
    skipped = []
    for file in found:
        if any(part.startswith((".", "~$")) for part in file.relative_to(path).parts) or file.is_dir():
            continue
        if file.suffix.lower() in suffixes:
            if any("\udc80" <= character <= "\udcff" for character in str(file.relative_to(path))):
                raise BadInput(f"{file}: the name of this file is not UTF-8; rename it")
            files.append(file)
        elif file.suffix.lower() == ".txt" and Path(file.stem).suffix.lower() in suffixes:
            logger.warning("%s: this file is left out, because its name ends in %s", file, file.suffix)
        elif file.suffix.lower() in _SIMILAR_SUFFIXES.get(suffixes[0], ()):
            skipped.append(file.relative_to(path).as_posix())
    if not files:
        raise BadInput(f"{path}: there is no {' or '.join(suffixes)} file in this folder")
    if skipped:
        logger.warning("%s: only %s files are read, so not %s", path, " and ".join(suffixes), format_names(skipped))
    return files
