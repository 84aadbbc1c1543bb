"""Read JSON and JSON Lines files one value at a time, each with the line that it starts on."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from stategrade.core.errors import BadInput
from stategrade.core.io.text import read_lines, read_numbered_lines, read_text, require_text
from stategrade.core.limits import MAX_DATA_SIZE, MAX_DEPTH, exceeds_depth

logger = logging.getLogger(__name__)

JsonRecord = tuple[str, Any]  # a place such as `results.jsonl:3`, and the value there

_SPACE = re.compile(r"\s*")
_KEY_OR_BRACE = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}]')
_TOO_DEEP = f"it is nested too deeply; the limit is {MAX_DEPTH} levels"


def read_json_lines(path: Path) -> Iterator[JsonRecord]:
    """Yield the values of a JSON Lines file of input, such as a replay. Every line must be whole, standard JSON."""
    for number, line in read_numbered_lines(path):
        place = f"{path}:{number}"
        try:
            value = _check_depth(_STRICT_DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            is_syntax_error = isinstance(error, json.JSONDecodeError)
            hint = "; put one whole object on each line, and nothing else" if is_syntax_error else ""
            raise BadInput(f"{_invalid_json(place, error)}{hint}") from None
        yield place, value


def read_json_records(path: Path) -> Iterator[JsonRecord]:
    """Yield the records of a results file, which is JSON Lines or a JSON document. A list yields its items."""
    lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if not line.isspace())
    if (first := next(lines, None)) is None:
        raise BadInput(f"{path}: this file is empty")
    if _is_whole_object(first[1]):
        yield from parse_result_lines(path, chain([first], lines))
    else:
        del first, lines  # free that line, which may be the whole document
        yield from _DocumentReader(path).records()


def warn_truncated(place: str) -> None:
    """Warn that a file's last line is incomplete, as it is when the writer was killed."""
    logger.warning("%s: the last line is cut off, so it is left out; the rest is read", place)


def _is_whole_object(line: str) -> bool:
    """Return whether a line is a complete JSON object, which shows that its file is JSON Lines."""
    try:
        return line.lstrip().startswith("{") and _LENIENT_DECODER.decode(line) is not None
    except json.JSONDecodeError:
        return False
    except (ValueError, RecursionError):
        return True  # valid syntax past a limit, which `parse_result_lines` reports


def parse_result_lines(path: Path, lines: Iterator[tuple[int, str]]) -> Iterator[JsonRecord]:
    """Yield the records in numbered lines of results. Skip a last line that is cut off, with a warning."""
    for number, line in lines:
        place = f"{path}:{number}"
        try:
            value = _check_depth(_LENIENT_DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            if _is_cut_off(error) and next(lines, None) is None:
                return warn_truncated(place)
            require_text(line, place)
            raise _invalid_json(place, error) from None
        require_text(line, place)
        if isinstance(value, list):
            yield from ((f"{place}: item {position}", item) for position, item in enumerate(value, 1))
        else:
            yield place, value


def parse_json_line(line: str, place: str) -> Any:
    """Parse one line of a log. Raise `BadInput` if it is not JSON."""
    try:
        return _check_depth(_LENIENT_DECODER.decode(require_text(line, place)))
    except (ValueError, RecursionError) as error:
        raise _invalid_json(place, error) from None


def _is_cut_off(error: Exception) -> bool:
    """Return whether a decoding error means that the line ends early, and not that a whole line has a mistake."""
    if not isinstance(error, json.JSONDecodeError) or error.msg == "Extra data":
        return False
    line = error.doc.rstrip()
    # A crash leaves NULs at the end. NULs in the middle mean that lines were appended in another encoding.
    if "\0" in line.strip("\0"):
        return False
    return error.pos >= len(line) or error.msg.startswith("Unterminated") or not line.endswith("}")


class _DocumentReader:
    """Reads one or more JSON values in any layout, such as the output of `jq`.

    The `json` module parses every value. This class only steps over the brackets and commas of a top-level list,
    because `json.loads` would hold all the records of a large results file in memory at once, and gives no line
    numbers.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = read_text(path, MAX_DATA_SIZE)
        self._index = 0
        self._line = 1  # the line at `_counted_to`, kept so that no newline is counted twice
        self._counted_to = 0

    def records(self) -> Iterator[JsonRecord]:
        while self._peek():
            if self._consume("["):
                yield from self._read_items()
            else:
                yield self._read_value()

    def _read_items(self) -> Iterator[JsonRecord]:
        position = 0
        while not self._consume("]"):
            if position and not self._consume(","):
                error = json.JSONDecodeError("Expecting ',' or ']'", self._text, self._index)
                raise _invalid_json(self._place(self._index), error)
            position += 1
            place, value = self._read_value()
            yield f"{place}: item {position}", value

    def _peek(self) -> str:
        """Skip white space and return the next character, or an empty string at the end."""
        if space := _SPACE.match(self._text, self._index):
            self._index = space.end()
        return self._text[self._index : self._index + 1]

    def _consume(self, mark: str) -> bool:
        is_next = self._peek() == mark
        if is_next:
            self._index += 1
        return is_next

    def _read_value(self) -> JsonRecord:
        self._peek()
        place = self._place(self._index)
        try:
            value, self._index = _LENIENT_DECODER.raw_decode(self._text, self._index)
            return place, _check_depth(value)
        except json.JSONDecodeError as error:
            raise _invalid_json(self._place(error.pos), error) from None
        except _DuplicateKey as error:
            raise _invalid_json(self._place(self._find_duplicate_key(error.key)), error) from None
        except (ValueError, RecursionError) as error:
            raise _invalid_json(place, error) from None

    def _place(self, index: int) -> str:
        self._line += self._text.count("\n", self._counted_to, index)
        self._counted_to = index
        return f"{self._path}:{self._line}"

    def _find_duplicate_key(self, key: str) -> int:
        """Return the index at which an object repeats `key`. The decoder does not tell its hooks where it is."""
        seen = [False]  # for each open object, whether it has had the key
        for token in _KEY_OR_BRACE.finditer(self._text, self._index):
            if token[0] == "{":
                seen.append(False)
            elif token[0] == "}":
                seen.pop()
            elif token[2] and json.loads(token[1]) == key:
                if seen[-1]:
                    return token.start()
                seen[-1] = True
        return self._index


class _DuplicateKey(ValueError):
    def __init__(self, key: str) -> None:
        super().__init__(f"the key {key!r:.80} is given twice")
        self.key = key


def _invalid_json(place: str, error: Exception) -> BadInput:
    if isinstance(error, json.JSONDecodeError):
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        if (found := error.doc[error.pos : error.pos + 1]) and not found.isascii():
            cause += f", where it has {found!r}"  # such as a typographic quote or a no-break space
    elif isinstance(error, RecursionError):
        cause = _TOO_DEEP
    else:
        cause = "a number has too many digits" if "set_int_max_str_digits" in str(error) else str(error)
    return BadInput(f"{place}: this is not valid JSON: {cause}")


def _check_depth(value: Any) -> Any:
    if exceeds_depth(value, MAX_DEPTH):
        raise ValueError(_TOO_DEEP)
    return value


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise _DuplicateKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return value


def _parse_float_or_none(number: str) -> float | None:
    """Read NaN and infinity as None. Harnesses in Python write NaN for a number that is missing."""
    return value if math.isfinite(value := float(number)) else None


def _parse_finite_float(number: str) -> float:
    return value if math.isfinite(value := float(number)) else _refuse_constant(number)


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant:.30} is not a number that JSON allows")


_LENIENT_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_constant=_parse_float_or_none, parse_float=_parse_float_or_none
)
_STRICT_DECODER = json.JSONDecoder(
    object_pairs_hook=_build_object, parse_constant=_refuse_constant, parse_float=_parse_finite_float
)
