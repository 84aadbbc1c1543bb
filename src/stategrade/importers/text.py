"""A results file as lines or as JSON values, without holding all of it where the format allows."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.importers.entries import Record, report_torn

_UNDECODED = re.compile("[\udc80-\udcff]")
_SPACE = re.compile(r"\s*")


def lines_of(path: Path) -> Iterator[str]:
    """With their endings as they are. Bytes that are not text are kept, since a line may be cut inside a character."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        with path.open(encoding=encoding, errors=errors, newline="") as text:
            yield from text
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None


def checked(line: str, place: str) -> str:
    if "\0" in line:
        raise BadInput(f"{place}: this is not text: it holds a NUL character")
    if not line.isascii() and _UNDECODED.search(line):
        raise BadInput(f"{place}: this is not UTF-8 text; save the file as UTF-8")
    return line


def json_records(path: Path) -> Iterator[Record]:
    """From JSON Lines, a line at a time, or from a document. A list stands for its items."""
    lines = ((number, line) for number, line in enumerate(lines_of(path), 1) if not line.isspace())
    if (first := next(lines, None)) is None:
        raise BadInput(f"{path}: this file is empty")
    try:
        _DECODER.decode(first[1])
    except (ValueError, RecursionError):
        values = _document(path)
    else:
        values = _json_lines(path, chain([first], lines))
    for place, value in values:
        if isinstance(value, list):
            yield from ((f"{path}: item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield place, value


def _json_lines(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        place = f"{path}:{number}"
        try:
            value = _DECODER.decode(line.removeprefix("\ufeff"))  # joined files keep their marks
        except (ValueError, RecursionError) as error:
            if _is_cut_off(error) and next(lines, None) is None:
                return report_torn(place)
            raise _not_json(place, error) from None
        checked(line, place)
        yield place, value


def _is_cut_off(error: Exception) -> bool:
    """As against a line that is all there, with a mistake in it."""
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    line = error.doc.rstrip()
    return error.pos >= len(line) or error.msg.startswith("Unterminated") or not line.endswith("}")


def _document(path: Path) -> Iterator[Record]:
    """One value or several, laid out in any way, as `jq` prints them."""
    text = "".join(checked(line, f"{path}:{number}") for number, line in enumerate(lines_of(path), 1))
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _not_json(f"{path}:{getattr(error, 'lineno', line)}", error) from None
        yield f"{path}:{line}", value


def _not_json(place: str, error: Exception) -> BadInput:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
    else:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
    return BadInput(f"{place}: this is not valid JSON: {cause}")


def _object(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    listed = list(pairs)
    if len(value := dict(listed)) < len(listed):
        raise ValueError(f"the key {Counter(key for key, _ in listed).most_common(1)[0][0]!r} is given twice")
    return value


def _finite(number: str) -> float | None:
    """Python's harnesses write NaN for a number that they do not have."""
    return value if math.isfinite(value := float(number)) else None


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_finite, parse_float=_finite)
