"""Where a report goes: files, standard output, or both."""

import sys
from collections.abc import Iterable
from pathlib import Path

from rich.console import RenderableType

from stategrade.cli.output import print_result, tell
from stategrade.core.errors import BadInput
from stategrade.core.files import SQLITE_HEADER

STANDARD_OUTPUT = Path("-")


class Outputs:
    def __init__(self, files: Iterable[Path | None], as_json: bool) -> None:
        self._files = [file for file in files if file is not None]
        self._printed = self._files.count(STANDARD_OUTPUT) + as_json
        if self._printed > 1 or len(set(self._files)) < len(self._files):
            raise BadInput("two formats cannot go to the same place; give each a file of its own")

    def write(self, file: Path, text: str) -> None:
        if file == STANDARD_OUTPUT:
            sys.stdout.write(text)
            return
        try:
            if file.is_file():
                with file.open("rb") as existing:
                    if existing.read(len(SQLITE_HEADER)) == SQLITE_HEADER:
                        raise BadInput(f"{file}: this is a run file or a database, so no report is written over it")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise BadInput(f"{file}: cannot be written: {error.strerror}") from None
        tell(f"Wrote {file}")

    def show(self, whole: RenderableType, *, briefly: RenderableType | None = None) -> None:
        """The whole where no other format was asked for. Else what must not go unseen, out of that format's way."""
        if not (self._files or self._printed):
            print_result(whole)
        elif briefly is not None:
            print_result(briefly, stream=sys.stderr if self._printed else sys.stdout)
