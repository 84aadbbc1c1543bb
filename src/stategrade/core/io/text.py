"""Reading users' text files, however their editor saved them."""

import hashlib
import io
import json
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from stategrade.core.errors import BadInput
from stategrade.core.limits import LARGEST_DATA, LARGEST_TEXT, LONGEST_LINE, in_mib

SQLITE_HEADER = b"SQLite format 3\0"
STANDARD_INPUT = Path("standard input")  # this very object; /dev/stdin cannot be opened on a socket
_MARK = "\ufeff"  # files that were joined keep theirs, at the start of a line
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_bytes(path: Path) -> bytes:
    with _opened(path) as (file, _):
        return file.read()


def read_text(path: Path, largest: int = LARGEST_TEXT) -> str:
    refuse_larger(path, largest)
    with _opened(path) as (file, size):
        data = file.read(largest + 1 if size is None else -1)
    if len(data) > largest:
        raise _too_large(path, largest)
    encoding = json.detect_encoding(data[:4])
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: this is not text, or is UTF-16 that is cut off; save the file as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").lstrip(_MARK).replace(f"\n{_MARK}", "\n")
    if bad := _first_not_text(text):
        line = text.count("\n", 0, bad.start()) + 1
        checked(bad[0], f"{path}:{line}")
    return text


def lines_of(path: Path) -> Iterator[str]:
    """One at a time, with their endings as they are. They are not `checked`: one may be cut inside a character."""
    with _opened(path) as (file, size):
        # A JSON document may be all on one line.
        longest = LONGEST_LINE if size is None or size > LARGEST_DATA else LARGEST_DATA
        encoding = json.detect_encoding(file.peek(4)[:4])
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), 1):
                if len(line) > longest:
                    raise BadInput(f"{path}:{number}: this line is longer than the limit of {in_mib(longest)}")
                yield line.lstrip(_MARK) or "\n"


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Only a newline ends one: JSON text may hold other separators."""
    for number, line in enumerate(lines_of(path), 1):
        if not line.isspace():
            yield number, checked(line.rstrip("\r\n"), f"{path}:{number}")


def checked(text: str, place: str) -> str:
    if not (bad := _first_not_text(text)):
        return text
    if bad[0] == "\0":
        raise BadInput(f"{place}: this is not text, or its encodings are mixed: it holds a NUL character")
    raise BadInput(f"{place}: this is not UTF-8 text; save the file as UTF-8")


def refuse_larger(path: Path, largest: int) -> None:
    if os.path.isfile(path) and path.stat().st_size > largest:
        raise _too_large(path, largest)


def _too_large(path: Path, largest: int) -> BadInput:
    return BadInput(f"{path}: this file is larger than the limit of {in_mib(largest)}")


def composed(name: str) -> str:
    """An accent is one character as it is typed, and may be two in the name of a file from a Mac."""
    return unicodedata.normalize("NFC", name)


def parse_json(text: str) -> Any:
    """Standard JSON only, so that whatever is read can be written again. Raises ValueError."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant:.30} is not JSON")

    def finite(number: str) -> float:
        return refuse(number) if abs(float(number)) == float("inf") else float(number)

    try:
        return json.loads(text, parse_constant=refuse, parse_float=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(data).hexdigest()[:16]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[io.BufferedReader, int | None]]:
    """With its size, which a pipe does not have."""
    if "\0" in str(path):
        raise BadInput(f"{str(path)!r} cannot be the name of a file")
    try:
        with open(0, "rb", closefd=False) if path is STANDARD_INPUT else path.open("rb") as file:
            status = os.fstat(file.fileno())
            yield file, status.st_size if stat.S_ISREG(status.st_mode) else None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None


def _first_not_text(text: str) -> re.Match[str] | None:
    return _NOT_TEXT.search(text) if "\0" in text or not text.isascii() else None
