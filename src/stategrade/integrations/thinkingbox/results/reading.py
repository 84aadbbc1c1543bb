"""Results from a file, or from standard input, which is named `-`."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import Record, result_lines
from stategrade.core.io.text import STANDARD_INPUT, lines_of, read_text
from stategrade.core.limits import LARGEST_DATA
from stategrade.core.masking import masked
from stategrade.core.phrases import counted
from stategrade.integrations.thinkingbox.datasets.formats import parse_yaml
from stategrade.integrations.thinkingbox.results.result import Result
from stategrade.results.exchange.entries import validated


def all_results(source: str) -> Iterator[Result]:
    """From JSON Lines. A torn last line is reported and left out."""
    path = _path(source)
    return _results(path, enumerate(lines_of(path), 1))


def one_result(source: str, line: int | None) -> Result:
    """That line of JSON Lines, or else the only result in a file of JSON or YAML."""
    path = _path(source)
    if line is not None:
        return _on_line(path, line)
    place, value = only_record(path, "choose one with --line")
    return validated(Result, masked(value), place)


def only_record(path: Path, advice_for_several: str) -> Record:
    """As it was written, in JSON or YAML, with its place."""
    text = read_text(path, LARGEST_DATA)
    if _is_json(text):  # on one line or laid out
        found = list(_records(path, [(1, text)]))
    elif _is_json(text.lstrip().partition("\n")[0]):
        found = list(islice(_records(path, enumerate(text.split("\n"), 1)), 2))
    else:
        value = parse_yaml(text, path) if text.strip() else []
        found = [(str(path), item) for item in (value if isinstance(value, list) and len(value) < 2 else [value])]
    if not found:
        raise BadInput(f"{path}: there is no result here")
    if len(found) > 1:
        raise BadInput(f"{path}: there are several results here; {advice_for_several}")
    return found[0]


def _path(source: str) -> Path:
    return STANDARD_INPUT if source == "-" else Path(source)


def _results(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[Result]:
    return (validated(Result, value, place) for place, value in _records(path, lines))


def _records(path: Path, lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    return result_lines(path, ((number, line) for number, line in lines if line.strip()))


def _on_line(path: Path, wanted: int) -> Result:
    number = 0
    for number, line in enumerate(lines_of(path), 1):
        if number == wanted:
            if not _is_json(line):
                raise BadInput(f"{path}:{number}: this line is empty, cut off or not JSON")
            place, value = next(_records(path, [(number, line)]))
            return validated(Result, masked(value), place)
    raise BadInput(f"{path}: there is no line {wanted}; it has {counted(number, 'line')}")


def _is_json(text: str) -> bool:
    """Whether it is one whole object."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text), dict)
    return False
