"""The keys that this process holds, which go to no tool server and into nothing that is stored or shown."""

import os
import re

_SHORTEST_KEY = 16  # a shorter one is a stand-in such as `EMPTY`, which may also be a word of the data
_KEY = re.compile(r"(?=.*[A-Za-z])[!#-\[\]-~]+")  # spelt the same in JSON, and never a number there
_variables = {
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENROUTER_API_KEY"),
    *("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
}
_given: set[str] = set()


def read_key(variable: str) -> str:
    """From a variable of any name, which from now on counts as holding a key. Empty if it is not set."""
    _variables.add(variable)
    return os.environ.get(variable, "").strip()


def remember_key(key: str) -> None:
    """For one that comes from a file."""
    _given.add(key)


def without_keys(text: str) -> str:
    keys = [*_given, *(os.environ.get(name, "").strip() for name in tuple(_variables))]
    for key in sorted(keys, key=len, reverse=True):
        if len(key) >= _SHORTEST_KEY and key in text and _KEY.fullmatch(key):
            text = text.replace(key, "***")
    return text


def holds_key(variable: str, value: str) -> bool:
    return variable in _variables or without_keys(value) != value
