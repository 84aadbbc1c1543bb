"""Keeps passwords out of messages and run files, whatever a server prints."""

import re
from collections.abc import Iterable
from urllib.parse import quote

_IN_URL = re.compile(r"(?<=://)([^\s:/@]*):[^\s]*@")
_UNMISTAKABLE = 12  # characters


def without_password(text: str) -> str:
    return re.sub(r"(password=)[^\s&]+", r"\1***", _IN_URL.sub(r"\1:***@", text))


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        spellings = {spelling for value in values if value for spelling in (value, quote(value, safe=""))}
        self._values = sorted(spellings, key=len, reverse=True)

    def hidden(self, message: str) -> str:
        for value in self._values:
            message = message.replace(value, "***")
        return message

    def hidden_in_result(self, text: str) -> str:
        """A password such as `postgres` may also be a word of the data, which the agent has to see as it is."""
        for value in self._values:
            if len(value) >= _UNMISTAKABLE:
                text = text.replace(value, "***")
            else:
                text = text.replace(f":{value}@", ":***@").replace(f"password={value}", "password=***")
        return text
