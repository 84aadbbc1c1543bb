"""Finds the configuration files that name the source, where the run's code may read them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.config_files import find_config_files, is_dotenv, read_config
from stategrade.core.config_values import assignments
from stategrade.sandbox.source.names import SourceNames

_COMMENT = re.compile(r"\s*(#|;|//)")


@dataclass(frozen=True)
class Mention:
    file: Path
    line: int
    variables: dict[str, str]  # all that the file sets, if it is a dotenv file


def find_mentions(names: SourceNames, folders: Iterable[Path]) -> Iterator[Mention]:
    """Yield the first line of each file that names the source."""
    for file in find_config_files(folders):
        text = read_config(file)
        lines = ["" if _COMMENT.match(line) else line for line in text.split("\n")]
        if found := names.find_lines(lines, file.parent):
            yield Mention(file, found[0] + 1, dict(assignments(text)) if is_dotenv(file) else {})
