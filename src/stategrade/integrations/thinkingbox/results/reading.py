"""Read results from a file, or from standard input, which is named `-`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.formatting import format_count
from stategrade.core.io.json_files import JsonRecord, parse_result_lines
from stategrade.core.io.text import STANDARD_INPUT, read_lines, read_text
from stategrade.core.limits import MAX_DATA_SIZE
from stategrade.core.masking import mask_value
from stategrade.integrations.thinkingbox.datasets.formats import parse_yaml
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.exchange.entries import validate_record


def read_results(source: str) -> Iterator[Result]:
    """Read JSON Lines. A truncated last line is skipped with a warning."""
    path = _resolve_source(source)
    return _parse_results(path, enumerate(read_lines(path), 1))


def read_one_result(source: str, line: int | None) -> Result:
    """Read the given line of a JSON Lines file, or else the only result in a JSON or YAML file."""
    path = _resolve_source(source)
    if line is not None:
        return _read_line(path, line)
    place, value = read_only_record(path, "choose one with --line")
    return validate_record(Result, mask_value(value), place)


def read_only_record(path: Path, advice_for_several: str) -> JsonRecord:
    """Return the location and the raw value of the only result in a JSON or YAML file.

    `advice_for_several` ends the error message if the file holds more than one.
    """
    text = read_text(path, MAX_DATA_SIZE)
    if _is_json_object(text):  # on one line, or indented over several
        found = list(_parse_records(path, [(1, text)]))
    elif _is_json_object(text.lstrip().partition("\n")[0]):
        found = list(islice(_parse_records(path, enumerate(text.split("\n"), 1)), 2))
    else:
        value = parse_yaml(text, path) if text.strip() else []
        found = [(str(path), item) for item in (value if isinstance(value, list) and len(value) < 2 else [value])]
    if not found:
        raise BadInput(f"{path}: there is no result here")
    if len(found) > 1:
        raise BadInput(f"{path}: there are several results here; {advice_for_several}")
    return found[0]


def _resolve_source(source: str) -> Path:
    return STANDARD_INPUT if source == "-" else Path(source)


def _parse_results(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[Result]:
    return (validate_record(Result, value, place) for place, value in _parse_records(path, lines))


def _parse_records(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[JsonRecord]:
    return parse_result_lines(path, ((number, line) for number, line in lines if line.strip()))


def _read_line(path: Path, wanted: int) -> Result:
    number = 0
    for number, line in enumerate(read_lines(path), 1):
        if number == wanted:
            if not _is_json_object(line):
                raise BadInput(f"{path}:{number}: this line is empty, cut off or not JSON")
            place, value = next(_parse_records(path, [(number, line)]))
            return validate_record(Result, mask_value(value), place)
    raise BadInput(f"{path}: there is no line {wanted}; it has {format_count(number, 'line')}")


def _is_json_object(text: str) -> bool:
    """Tell whether the text is one complete JSON object."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False
