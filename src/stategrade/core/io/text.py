"""Read text files in UTF-8 or UTF-16 with any line ending, and normalise, parse and hash text."""

import hashlib
import io
import json
import math
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

from stategrade.core.errors import BadInput
from stategrade.core.limits import MAX_DATA_SIZE, MAX_LINE_LENGTH, MAX_TEXT_SIZE, format_mib

SQLITE_HEADER = b"SQLite format 3\0"
STANDARD_INPUT = Path("standard input")  # compared by identity; /dev/stdin cannot be opened if it is a socket
_BYTE_ORDER_MARK = "\ufeff"  # concatenated files have one at the start of each part
_INVALID_CHARACTER = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that `surrogateescape` could not decode


def read_bytes(path: Path) -> bytes:
    """Return the content of a file. Raise `BadInput` if it cannot be read."""
    with _open(path) as (file, _):
        return file.read()


def read_text(path: Path, max_size: int = MAX_TEXT_SIZE) -> str:
    """Return a file's text, with Unix line endings and no byte-order marks. Raise `BadInput` if it is not text."""
    check_file_size(path, max_size)
    with _open(path) as (file, size):
        data = file.read(max_size + 1 if size is None else -1)
    if len(data) > max_size:
        raise _too_large(path, max_size)
    encoding = json.detect_encoding(data[:4])
    try:
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError:
        raise BadInput(f"{path}: this is not text, or is UTF-16 that is cut off; save the file as UTF-8") from None
    text = (
        text.replace("\r\n", "\n").replace("\r", "\n").lstrip(_BYTE_ORDER_MARK).replace(f"\n{_BYTE_ORDER_MARK}", "\n")
    )
    if invalid := _find_invalid_character(text):
        line = text.count("\n", 0, invalid.start()) + 1
        require_text(invalid[0], f"{path}:{line}")
    return text


def read_lines(path: Path) -> Iterator[str]:
    """Yield a file's lines one at a time, with their original endings.

    The caller must pass them to `require_text`. That is not done here, because the last line of a results file may be
    cut off inside a character.
    """
    with _open(path) as (file, size):
        # A JSON document may be all on one line.
        max_length = MAX_LINE_LENGTH if size is None or size > MAX_DATA_SIZE else MAX_DATA_SIZE
        encoding = json.detect_encoding(file.peek(4)[:4])
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with io.TextIOWrapper(file, encoding, errors, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(max_length + 1), ""), 1):
                if len(line) > max_length:
                    raise BadInput(f"{path}:{number}: this line is longer than the limit of {format_mib(max_length)}")
                yield line.lstrip(_BYTE_ORDER_MARK) or "\n"


def read_numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Unicode separators, which JSON may hold, end no line."""
    for number, line in enumerate(read_lines(path), 1):
        if not line.isspace():
            yield number, require_text(line.rstrip("\r\n"), f"{path}:{number}")


def require_text(text: str, place: str) -> str:
    """Return `text`, or raise `BadInput` if it contains a NUL or bytes that were not UTF-8."""
    if not (invalid := _find_invalid_character(text)):
        return text
    if invalid[0] == "\0":
        raise BadInput(f"{place}: this is not text, or its encodings are mixed: it contains a NUL character")
    raise BadInput(f"{place}: this is not UTF-8 text; save the file as UTF-8")


def check_file_size(path: Path, max_size: int) -> None:
    """Raise `BadInput` if `path` is a file of more than `max_size` bytes."""
    if os.path.isfile(path) and path.stat().st_size > max_size:
        raise _too_large(path, max_size)


def normalize_name(name: str) -> str:
    """Normalise a name to NFC. A typed accent is one character, but a file name from a Mac may store it as two."""
    return unicodedata.normalize("NFC", name)


def parse_json(text: str) -> Any:
    """Parse standard JSON, or raise ValueError. NaN and infinity are refused, since they cannot be written back."""

    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant:.30} is not JSON")

    def finite(number: str) -> float:
        value = float(number)
        return value if math.isfinite(value) else refuse(number)

    try:
        return json.loads(text, parse_constant=refuse, parse_float=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def digest(value: Any) -> str:
    """Return a short hash of bytes or a JSON value. Run files and pins store it, so it must never change."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(data).hexdigest()[:16]


@contextmanager
def _open(path: Path) -> Iterator[tuple[io.BufferedReader, int | None]]:
    """Open a file, and yield it with its size, which is None for a pipe. Turn an OSError into `BadInput`."""
    if "\0" in str(path):
        raise BadInput(f"{str(path)!r} cannot be the name of a file")
    try:
        with open(0, "rb", closefd=False) if path is STANDARD_INPUT else path.open("rb") as file:
            status = os.fstat(file.fileno())
            yield file, status.st_size if stat.S_ISREG(status.st_mode) else None
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None


def _find_invalid_character(text: str) -> re.Match[str] | None:
    return _INVALID_CHARACTER.search(text) if "\0" in text or not text.isascii() else None


def _too_large(path: Path, max_size: int) -> BadInput:
    return BadInput(f"{path}: this file is larger than the limit of {format_mib(max_size)}")
