"""A user's file of JSON: its values with their lines, without holding all of it where the format allows."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from stategrade.core.errors import BadInput
from stategrade.core.io.text import checked, lines_of, numbered_lines, read_text
from stategrade.core.limits import DEEPEST, LARGEST_DATA, is_deeper

logger = logging.getLogger(__name__)

Record = tuple[str, Any]  # a place in the file, and the value there

_SPACE = re.compile(r"\s*")
_KEY_OR_BRACE = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]')
_TOO_DEEP = f"it is nested too deeply; the limit is {DEEPEST} levels"


def json_lines(path: Path) -> Iterator[Record]:
    """For a file that says what to do: every line is whole, and standard JSON."""
    for number, line in numbered_lines(path):
        place = f"{path}:{number}"
        try:
            value = _shallow(_STANDARD.decode(line))
        except (ValueError, RecursionError) as error:
            hint = "; each line holds one whole object and nothing else" * isinstance(error, json.JSONDecodeError)
            raise BadInput(f"{_not_json(place, error)}{hint}") from None
        yield place, value


def json_records(path: Path) -> Iterator[Record]:
    """For results: JSON Lines, of which the last may be torn, or a document. A list stands for its items."""
    lines = ((number, line) for number, line in enumerate(lines_of(path), 1) if not line.isspace())
    if (first := next(lines, None)) is None:
        raise BadInput(f"{path}: this file is empty")
    if _is_object(first[1]):
        yield from result_lines(path, chain([first], lines))
    else:
        del first, lines  # that line may be the whole document
        yield from _Document(path).records()


def report_torn(place: str) -> None:
    logger.warning("%s: the last line is cut off, so it is left out; the rest is read", place)


def _is_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and _LENIENT.decode(line) is not None
    except json.JSONDecodeError:
        return False
    except (ValueError, RecursionError):
        return True  # and it is refused as a line


def result_lines(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[Record]:
    for number, line in lines:
        place = f"{path}:{number}"
        try:
            value = _shallow(_LENIENT.decode(line))
        except (ValueError, RecursionError) as error:
            if _is_cut_off(error) and next(lines, None) is None:
                return report_torn(place)
            checked(line, place)
            raise _not_json(place, error) from None
        checked(line, place)
        if isinstance(value, list):
            yield from ((f"{place}: item {position}", item) for position, item in enumerate(value, 1))
        else:
            yield place, value


def _is_cut_off(error: Exception) -> bool:
    """As against a line that is all there, with a mistake in it."""
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    line = error.doc.rstrip()
    if line.strip("\0").count("\0"):  # lines that were appended in another encoding; a crash leaves NULs at the end
        return False
    return error.pos >= len(line) or error.msg.startswith("Unterminated") or not line.endswith("}")


class _Document:
    """One value or several, laid out in any way, as `jq` prints them. A list is parsed an item at a time."""

    def __init__(self, path: Path) -> None:
        self._path, self._text = path, read_text(path, LARGEST_DATA)
        self._at = self._counted = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        while self._peek():
            if self._take("["):
                yield from self._items()
            else:
                yield self._value()

    def _items(self) -> Iterator[Record]:
        position = 0
        while not self._take("]"):
            if position and not self._take(","):
                error = json.JSONDecodeError("Expecting ',' or ']'", self._text, self._at)
                raise _not_json(self._place(self._at), error)
            position += 1
            place, value = self._value()
            yield f"{place}: item {position}", value

    def _peek(self) -> str:
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> bool:
        is_next = self._peek() == mark
        self._at += is_next
        return is_next

    def _value(self) -> Record:
        self._peek()
        place = self._place(self._at)
        try:
            value, self._at = _LENIENT.raw_decode(self._text, self._at)
            return place, _shallow(value)
        except json.JSONDecodeError as error:
            raise _not_json(self._place(error.pos), error) from None
        except _GivenTwice as error:
            raise _not_json(self._place(self._repeated_key(error.key)), error) from None
        except (ValueError, RecursionError) as error:
            raise _not_json(place, error) from None

    def _place(self, index: int) -> str:
        self._line, self._counted = self._line + self._text.count("\n", self._counted, index), index
        return f"{self._path}:{self._line}"

    def _repeated_key(self, key: str) -> int:
        """Its index, which the decoder does not give."""
        seen = [False]  # in each object that is open
        for token in _KEY_OR_BRACE.finditer(self._text, self._at):
            if token[0] == "{":
                seen.append(False)
            elif token[0] == "}":
                seen.pop()
            elif token[2] and json.loads(token[1]) == key:
                if seen[-1]:
                    return token.start()
                seen[-1] = True
        return self._at


class _GivenTwice(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key!r:.80} is given twice")
        self.key = key


def _not_json(place: str, error: Exception) -> BadInput:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if (found := error.doc[error.pos : error.pos + 1]) and not found.isascii():
            cause += f", where it has {found!r}"  # such as a typographic quote or a no-break space
    elif isinstance(error, RecursionError):
        cause = _TOO_DEEP
    else:
        cause = "a number has too many digits" if "set_int_max_str_digits" in str(error) else str(error)
    return BadInput(f"{place}: this is not valid JSON: {cause}")


def _shallow(value: Any) -> Any:
    if is_deeper(value, DEEPEST):
        raise ValueError(_TOO_DEEP)
    return value


def _object(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    listed = list(pairs)
    if len(value := dict(listed)) < len(listed):
        raise _GivenTwice(Counter(key for key, _ in listed).most_common(1)[0][0])
    return value


def _finite_or_none(number: str) -> float | None:
    """Python's harnesses write NaN for a number that they do not have."""
    return value if math.isfinite(value := float(number)) else None


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else _refuse(number)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant:.30} is not a number that JSON has")


_LENIENT = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_finite_or_none, parse_float=_finite_or_none)
_STANDARD = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_refuse, parse_float=_finite)
