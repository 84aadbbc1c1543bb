"""Read text that an application has encoded, escaped or wrapped."""

import base64
import html
import re
from collections.abc import Iterator

# The standard alphabet, perhaps in lines, and the one for URLs.
_BASE64_RUNS = (r"(?:[A-Za-z0-9+/]{76}\r?\n)++[A-Za-z0-9+/]*+=*+|[A-Za-z0-9+/]{%d,}+=*+", r"[A-Za-z0-9_-]{%d,}+=*+")
_CHARACTER = re.compile(r"(?P<space>\s+|<br ?/?>|=\r?\n)|&#?\w{1,30};|.")


def find_base64(text: str, shortest: int = 24) -> list[tuple[int, int, str]]:
    """Return the start, end and decoded text of each run of base64 that holds text. A short one may by chance."""
    found: list[tuple[int, int, str]] = []
    runs = (run for pattern in _BASE64_RUNS for run in re.finditer(pattern % shortest, text))
    for run in sorted(runs, key=lambda run: (run.start(), -run.end())):
        if found and run.start() < found[-1][1]:
            continue
        try:
            decoded = base64.urlsafe_b64decode(run[0] + "==").decode()
        except ValueError:
            continue
        if "".join(decoded.split()).isprintable():
            found.append((*run.span(), decoded))
    return found


def read_base64(text: str) -> str:
    """Return what the runs of base64 in a text hold, and nothing else of it."""
    return "\n".join(_expand_base64(decoded) for _, _, decoded in find_base64(text))


def mask_base64(text: str, filler: str) -> str:
    """Overwrite each run of base64 with one repeated character."""
    for start, end, _ in find_base64(text):
        text = text[:start] + filler * (end - start) + text[end:]
    return text


def iter_prose_spans(prose: str, text: str) -> Iterator[tuple[int, int]]:
    """Yield where the text has the prose as whole words, perhaps escaped for HTML or wrapped."""
    wanted = "".join(character for character, _ in _iter_characters(prose))
    characters = list(_iter_characters(text))
    plain = "".join(character for character, _ in characters)
    for spelling in filter(None, dict.fromkeys([wanted, "".join(prose.split())])):
        for found in re.finditer(re.escape(spelling), plain):
            start, end = characters[found.start()][1].start(), characters[found.end() - 1][1].end()
            if not re.search(r"\w", text[max(start - 1, 0) : start] + text[end : end + 1]):
                yield start, end


def _expand_base64(text: str) -> str:
    """Decode in place, as for the parts of a mail."""
    for start, end, decoded in reversed(find_base64(text)):
        text = text[:start] + _expand_base64(decoded) + text[end:]
    return text


def _iter_characters(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Yield each unescaped character other than spacing, with its place."""
    for found in _CHARACTER.finditer(text):
        if not found["space"]:
            yield from ((character, found) for character in html.unescape(found[0]) if not character.isspace())
