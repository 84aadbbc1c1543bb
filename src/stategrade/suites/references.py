"""The files and folders that suite.yaml names."""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from stategrade.core.errors import BadInput
from stategrade.core.io.text import composed
from stategrade.core.io.yaml_files import Document
from stategrade.core.phrases import some
from stategrade.core.secrets import remember, remember_variable, url_passwords
from stategrade.sandbox.source.environment import callers_environment

# MERGED: `${NAME}` in suite.yaml, so that no password has to be written down.
_VARIABLE = re.compile(r"\$\$(?=\{)|\$\{(\w+)(?::-([^}]*))?\}")


class Variables:
    def __init__(self) -> None:
        self.used: set[str] = set()

    def expanded(self, text: str) -> str:
        """Raises ValueError for a variable that is not set and has no default."""

        def value_of(match: re.Match[str]) -> str:
            if (name := match[1]) is None:
                return "$"
            given = callers_environment().get(name)  # a suite may be loaded while a run hides its source
            value = given if match[2] is None else given or match[2]
            if value is None:
                raise ValueError(f"the environment variable {name} is not set")
            self.used.add(name)
            remember_variable(name, value)
            is_url_password = re.search(r"://[^/@]*:$", text[: match.start()]) and text.startswith("@", match.end())
            return quote(value, safe="") if is_url_password else value

        result = _VARIABLE.sub(value_of, text)
        remember(url_passwords(result))
        return result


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
