"""Find how a person would name the record that a call wrote to, and the records that were listed beside it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stategrade.core.column_names import is_id_name, is_prose_name
from stategrade.drafting.agreement import parse_result
from stategrade.suites.required.solution import PlayedCall


@dataclass(frozen=True, slots=True)
class Record:
    """Holds one of several records in a result."""

    id: str
    names: dict[str, str]  # the texts that none of the others has, by field


def find_listing(argument: str, value: Any, earlier: Sequence[PlayedCall]) -> tuple[Record, list[Record]] | None:
    """Return the record that an argument picks from a list in an earlier result, and the others in that list."""
    for call in reversed(earlier) if is_id_name(argument) else ():
        for rows in _iter_lists(parse_result(call.result.text)):
            key = argument if argument in rows[0] and "id" not in rows[0] else "id"
            if sum(str(row.get(key)) == str(value) for row in rows) == 1:
                texts = [
                    {name: text for name, text in row.items() if isinstance(text, str) and not is_prose_name(name)}
                    for row in rows
                ]
                counts = Counter(pair for row in texts for pair in row.items())
                records = [
                    Record(str(row.get(key)), {name: text for name, text in own.items() if counts[name, text] == 1})
                    for row, own in zip(rows, texts, strict=True)
                ]
                picked = next(record for record in records if record.id == str(value))
                return picked, [record for record in records if record is not picked]
    return None


def _iter_lists(value: Any) -> Iterator[list[dict[str, Any]]]:
    if isinstance(value, list) and len(value) > 1 and all(isinstance(item, dict) for item in value):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iter_lists(item)
