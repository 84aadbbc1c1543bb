"""Keeps known passwords out of messages and run files, whatever a server or an agent prints."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote

HIDDEN = "***"

_IN_URL = re.compile(r"(?<=://)([^\s:/@]*):[^\s]*@")
# In characters.
_SHORTEST_INSIDE_A_WORD = 8
_UNMISTAKABLE = 12


def without_password(text: str) -> str:
    return re.sub(r"(password=)[^\s&]+", rf"\1{HIDDEN}", _IN_URL.sub(rf"\1:{HIDDEN}@", text))


def url_passwords(url: str) -> Iterator[str]:
    for match in re.finditer(r"://[^\s/:@]*:([^\s/]+)@|\bpassword=([^\s&]+)", url):
        yield match[1] or match[2]


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        spellings = {spelt for value in values for spelt in (value, quote(value, "", errors="replace"), unquote(value))}
        self._values = sorted(filter(str.strip, spellings), key=len, reverse=True)

    def hide(self, text: str) -> str:
        """In what is only shown, such as a message or a log."""
        for value in self._values:
            if len(value) >= _SHORTEST_INSIDE_A_WORD:
                text = text.replace(value, HIDDEN)
            elif value in text:
                text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", HIDDEN, text)
        return text

    def hide_in_result(self, text: str) -> str:
        """A password such as `shop_dev` may also be a value of the data, which the agent has to see as it is."""
        return self._hide_sparing(text, lambda value: True)

    def hide_in_speech(self, text: str) -> str:
        """What an agent says is graded, so a password that is also a word or a number stays in it."""
        return self._hide_sparing(text, lambda value: value.isalpha() or value.isdigit() or len(value) < 4)

    def _hide_sparing(self, text: str, may_be_meant: Callable[[str], bool]) -> str:
        """One that is spared still goes where it stands as a password."""
        for value in self._values:
            if len(value) < _UNMISTAKABLE and may_be_meant(value):
                text = text.replace(f":{value}@", f":{HIDDEN}@").replace(f"password={value}", f"password={HIDDEN}")
            else:
                text = text.replace(value, HIDDEN)
        return text
