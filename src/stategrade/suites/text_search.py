"""Search for values in the text that an agent can read, such as the request, the policy and tool results."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from stategrade.core.task import Task
from stategrade.episode.users.keywords import extract_keywords

_PIECE = re.compile(r"[^\W\d_]+|\d+")
# A date, a time of day or a decimal number.
QUANTITY = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-]\d\d:?\d\d)?)?|\d\d?:\d\d(:\d\d)?|-?(?<!\d)\d+\.\d+")
_QUOTED = re.compile(
    r"""(?<!\w)(?:"([^"]{1,2000})"|\u201c([^\u201d]{1,2000})\u201d|`([^`]{1,2000})`"""
    r"|\u201e([^\u201c\u201d]{1,2000})[\u201c\u201d]|[\u00ab\u00bb]\s?([^\u00ab\u00bb]{1,2000}?)\s?[\u00ab\u00bb]"
    r"|['\u2018]((?:[^'\u2019\n]|(?<=\w)['\u2019](?=\w)){1,2000})['\u2019])(?!\w)"
)
_DICTATES = re.compile(
    r"\b(say|saying|write|writing|reads?|reading|words|note|comment|remark|memo|summary|reason|description|message"
    r"|subject|text|reply|append|instructions?)\b(\s+(to|as|is|of|be|should|that says|with"
    r"|on \w+ ?\d+|on \w+(?=[:,]|\s+\w)))*[\s:,]*$",  # but not a name, as in: comment on the "Printer" issue
    re.IGNORECASE,
)
_ADDRESSES = re.compile(r"\b((add|post|leave|send|attach|write)( \w+){1,3}|(?<!the )reply) to\s*$", re.IGNORECASE)
_LONG_ID = 5  # characters; an id this long is found however it is spaced


class SearchableText:
    """Holds a text, prepared for repeated searches."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._pieces = f" {' '.join(_PIECE.findall(QUANTITY.sub(' ', text).casefold()))} "

    def has(self, value: Any) -> bool:
        """Return whether the text has the value, ignoring case and punctuation.

        `L-1001` is found in "card l 1001", but not in `L-10012`. Dates, times and decimals are left out of the search.
        """
        pieces = _PIECE.findall(QUANTITY.sub(" ", str(value)).casefold())
        if not pieces or f" {' '.join(pieces)} " in self._pieces:
            return True
        joined = "".join(pieces)
        return len(joined) >= _LONG_ID and bool(re.search(f" {' ?'.join(map(re.escape, joined))} ", self._pieces))

    def quotes(self, value: str) -> bool:
        """Return whether the text has exactly this value, set apart by quotes or similar marks."""
        pattern = rf"(^|[\"'`*\u201c\u2018]|[:|-] ){re.escape(value)}\.?($|[\"'`*\u201d\u2019]| \|)"
        return value in self._text and bool(re.search(pattern, self._text, re.MULTILINE))

    def words(self) -> frozenset[str]:
        return _cached_keywords(self._text)


_cached_keywords = lru_cache(maxsize=256)(extract_keywords)
get_cached_text = lru_cache(maxsize=256)(SearchableText)  # for texts that many tasks search, such as the policy


def find_dictated_quotes(text: str) -> list[str]:
    """Return the quotations that the agent is told to write down, without those that only name or cite something."""
    leads = ((text[max(found.start() - 80, 0) : found.start()], found) for found in _QUOTED.finditer(text))
    dictated = (found for lead, found in leads if _DICTATES.search(lead) and not _ADDRESSES.search(lead))
    return [next(filter(None, found.groups())) for found in dictated]


def build_user_text(task: Task) -> SearchableText:
    """Return the task's request, its history and everything that its user wants or knows, as one text."""
    facts = map(": ".join, task.user.knows.items())
    earlier = (message.text for message in task.history)
    return SearchableText("\n".join([task.request, task.user.goal, task.user.background, *facts, *earlier]))


def build_result_text(result: str) -> SearchableText:
    """Return a tool's result as a searchable text. JSON escapes are decoded first."""
    with suppress(ValueError, RecursionError):
        result = format_plain_text(json.loads(result))
    return SearchableText(result)


def iter_leaves(value: Any) -> Iterator[Any]:
    """Yield each scalar in nested lists and dicts, except None."""
    if isinstance(value, dict | list):
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from iter_leaves(item)
    elif value is not None:
        yield value


def format_plain_text(value: Any) -> str:
    """Format parsed JSON as lines of text, without quotes or escapes."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {format_plain_text(item)}" for key, item in value.items())
    return "\n".join(map(format_plain_text, value)) if isinstance(value, list) else str(value)
