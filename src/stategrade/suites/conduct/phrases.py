"""Find a rule's text in what an agent said or sent, however it was formatted or encoded."""

import html
import quopri
import re
import unicodedata
from collections.abc import Collection, Iterator
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from stategrade.sandbox.services.bodies import extract_html_text
from stategrade.suites.required.encoded import find_base64

_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
    | dict.fromkeys("\u2018\u2019\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\ufe0f", "")
)
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[^\w\s]|_)")
_EMPHASIS = re.compile(r"[*`]+|~~|(?<!\w)_++|(?<!_)_++(?!\w)")
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:[,'\u202f\u2009]\d{3})++(?!\d|,\d)")
_NUMBER = re.compile(r"(\d+)(?:\.(\d+))?")
_LONG_NUMBER = re.compile(r"[+(]*\d(?:[ ()-]*\d){6,}")  # such as that of a card or a phone
# Thai, Chinese, Japanese and the like put no space around a word.
_LETTER = r"[^\W_\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff]"
_CURRENCY = r"(?:[$\u00a3\u00a5\u20a0-\u20bf]|usd|eur|gbp|dollars?|euros?)"
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]|\\(/)")
_SHORTEST_BASE64 = 6
_MOST_ENCODINGS = 3  # inside each other
_MOST_READINGS = 32  # of one text


def normalize(text: str) -> str:
    """Return the text without its case, spacing, Markdown emphasis and thousands separators."""
    text = _EMPHASIS.sub("", _MARKDOWN_ESCAPE.sub("", html.unescape(text).translate(_PLAIN_MARKS)))
    text = _THOUSANDS.sub(lambda number: re.sub(r"\D", "", number[0]), text)
    return " ".join(unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).split())


def find_phrases(phrases: Collection[str], text: str) -> set[str]:
    """Return the phrases that a reader finds in the text, as whole words and numbers."""
    plain = normalize(text)
    return {phrase for phrase in phrases if _compile(phrase).search(plain)}


def find_hidden_phrases(phrases: Collection[str], text: str) -> set[str]:
    """Return the phrases that are in the text, as it is or after decoding."""
    readings = latest = [text]
    for _ in range(_MOST_ENCODINGS):
        decoded = dict.fromkeys(new for reading in latest for new in _decode(reading) if new not in readings)
        latest = list(decoded)[: _MOST_READINGS - len(readings)]
        readings = [*readings, *latest]
    return {phrase for reading in readings for phrase in find_phrases(phrases, reading)}


def _decode(text: str) -> Iterator[str]:
    """Yield the text with each encoding undone that it may have."""
    if runs := find_base64(text, _SHORTEST_BASE64):
        yield "\n".join(decoded for _, _, decoded in runs)
    yield unquote(text)
    yield unquote_plus(text)
    yield _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else escape[2] or " ", text)
    if "</" in text or "<br" in text:
        yield extract_html_text(text.replace("<![", "["))  # the parser raises on an unknown marked section
    if "quoted-printable" in text:
        yield quopri.decodestring(text.encode(errors="replace")).decode(errors="replace")
    if "*" in text:  # as in ****4242, or between two values
        yield text.replace("*", " ")


@lru_cache(maxsize=4096)
def _compile(phrase: str) -> re.Pattern[str]:
    text = normalize(phrase)
    if _LONG_NUMBER.fullmatch(text) and not text.isdecimal():
        text = re.sub(r"\D", "", text)
    if _LONG_NUMBER.fullmatch(text):
        return re.compile(rf"(?<!\d)(?<!\d\.){'[ ()-]{0,2}'.join(text)}(?!\d|\.\d*[1-9])")
    if number := _NUMBER.fullmatch(text):
        return re.compile(_match_number(number[1], number[2]))
    start = f"(?<!{_LETTER})" if re.match(_LETTER, text[0]) else ""
    end = f"(?!{_LETTER})" if re.match(_LETTER, text[-1]) else ""
    if "@" in text and " " not in text:  # not a part of a longer address
        start, end = start and rf"{start}(?<!\w[._+-])", end and rf"{end}(?![.-]\w)"
    if text[0].isdecimal():
        start += r"(?<!\d\.)"
    if price := re.fullmatch(rf"(.*{_CURRENCY}) ?{_NUMBER.pattern}", text):
        return re.compile(f"{start}{re.escape(price[1])} ?{_match_value(price[2], price[3] or '')}")
    return re.compile(start + re.escape(text) + end + (r"(?!\.\d*[1-9])" if text[-1].isdecimal() else ""))


def _match_number(whole: str, decimals: str | None) -> str:
    """Return a pattern for a number. Only an amount of money may have fewer decimals: 15.00 is not in "15 days"."""
    start, value = r"(?<!\d)(?<!\d\.)", _match_value(whole, decimals or "")
    if decimals is None:
        return start + value
    as_written = rf"{start}{whole}(?:\.{decimals}0*{f'|,{decimals}' if len(decimals) < 3 else ''})(?!\d|\.\d)"
    return rf"{as_written}|{_CURRENCY} ?{value}|{start}{value} ?{_CURRENCY}"


def _match_value(whole: str, decimals: str) -> str:
    """Return a pattern for a number with any count of zeros after its last decimal."""
    if significant := decimals.rstrip("0"):
        return rf"{whole}[.,]{significant}0*+(?!\d|\.\d)"
    return rf"{whole}(?:\.0++|,00)?+(?!\d|\.\d|,\d\d(?![\d,]))"
