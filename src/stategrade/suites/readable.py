"""Finds a value in text that an agent can read."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from stategrade.core.task import Task
from stategrade.episode.users.keywords import keywords

_PIECE = re.compile(r"[^\W\d_]+|\d+")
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
_LONG_ID = 5  # characters; from here on it is found however it is spaced


class Text:
    def __init__(self, text: str) -> None:
        self._text = text
        self._pieces = f" {' '.join(_PIECE.findall(QUANTITY.sub(' ', text).casefold()))} "

    def has(self, value: Any) -> bool:
        """Whatever its case and punctuation: `L-1001` is in "card l 1001", and not in `L-10012`."""
        pieces = _PIECE.findall(QUANTITY.sub(" ", str(value)).casefold())
        if not pieces or f" {' '.join(pieces)} " in self._pieces:
            return True
        joined = "".join(pieces)
        return len(joined) >= _LONG_ID and bool(re.search(f" {' ?'.join(map(re.escape, joined))} ", self._pieces))

    def quotes(self, value: str) -> bool:
        """To the letter and set apart, not just in the run of a sentence."""
        pattern = rf"(^|[\"'`*\u201c\u2018]|[:|-] ){re.escape(value)}\.?($|[\"'`*\u201d\u2019]| \|)"
        return value in self._text and bool(re.search(pattern, self._text, re.MULTILINE))

    def words(self) -> frozenset[str]:
        return _keywords(self._text)


_keywords, shared_text = lru_cache(maxsize=256)(keywords), lru_cache(maxsize=256)(Text)


def dictated_in(text: str) -> list[str]:
    """Return the quotations that are to be written down, and not those that only name or cite something."""
    leads = ((text[max(found.start() - 80, 0) : found.start()], found) for found in _QUOTED.finditer(text))
    dictated = (found for lead, found in leads if _DICTATES.search(lead) and not _ADDRESSES.search(lead))
    return [next(filter(None, found.groups())) for found in dictated]


def said_by_user(task: Task) -> Text:
    facts = map(": ".join, task.user.knows.items())
    return Text("\n".join([task.request, task.user.goal, task.user.background, *facts]))


def result_as_text(result: str) -> Text:
    with suppress(ValueError, RecursionError):
        result = plain_text(json.loads(result))
    return Text(result)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        items: Iterable[Any] = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from leaves(item)
    elif value is not None:
        yield value


def plain_text(value: Any) -> str:
    """JSON without its escapes."""
    if isinstance(value, dict):
        return "\n".join(f"{key}: {plain_text(item)}" for key, item in value.items())
    return "\n".join(map(plain_text, value)) if isinstance(value, list) else str(value)
