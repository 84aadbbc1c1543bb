"""Finds the configuration files that name the source, where the run's code may read them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stategrade.sandbox.source.names import SourceNames

LARGEST_CONFIG = 2**20  # bytes; a larger file holds data
_SEARCHED_UPWARDS = re.compile(r"\.env([._-].*|rc)?|.*\.env|\.flaskenv|\.dev\.vars|settings\.ini")
_CONFIG = re.compile(r".*\.(ini|cfg|conf|config|toml|ya?ml|json[c5]?|properties)|env", re.IGNORECASE)
# Samples, and the files of tools that no server or agent reads.
_NOT_READ = re.compile(
    r"(.*[._-])?(example|sample|template|dist|lock)(\..*)?|suite\.ya?ml|(docker-)?compose[.-].*|alembic\.ini"
    r"|package\.json|\.?mcp\.json|\.gitlab-ci\.yml|\.pre-commit-config\.yaml",
    re.IGNORECASE,
)
_SUBFOLDERS = ("config", "conf", "instance", "prisma", ".streamlit")
_COMMENT = re.compile(r"\s*(#|;|//)")
_ASSIGNMENT = re.compile(r"""\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*))""")


@dataclass(frozen=True)
class Mention:
    file: Path
    line: int
    variables: dict[str, str]  # all that the file sets, if it is a dotenv file


def folders_of(words: Iterable[str], start: Path) -> list[Path]:
    """Return the folder that a command runs in, and those of the files, folders and modules that it names."""
    folders = [start]
    for word in filter(None, (word.rpartition("=")[2] for word in words)):
        module = word.partition(":")[0].replace(".", "/")
        for path in (start / os.path.expanduser(word), start / module, start / f"{module}.py"):
            if os.path.exists(path):
                folders += [place if os.path.isdir(place) else place.parent for place in (path, path.resolve())]
    return folders


def find_mentions(names: SourceNames, folders: Iterable[Path]) -> Iterator[Mention]:
    """Yield the first line of each file that names the source."""
    for file in _files(list(dict.fromkeys(folder.resolve() for folder in folders))):
        lines = ["" if _COMMENT.match(line) else line for line in _read(file).split("\n")]
        if found := names.find_lines(lines, file.parent):
            assignments = filter(None, map(_ASSIGNMENT.match, lines if _SEARCHED_UPWARDS.fullmatch(file.name) else ()))
            yield Mention(file, found[0] + 1, {pair[1]: pair[2] or pair[3] or pair[4] or "" for pair in assignments})


def _files(folders: Sequence[Path]) -> list[Path]:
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


def _read(file: Path) -> str:
    with suppress(OSError):  # the run's code cannot read it either
        if file.is_file() and file.stat().st_size <= LARGEST_CONFIG:
            data = file.read_bytes()
            return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors="replace")
    return ""
