"""Remember the values that are known to be secret, and mask them in text."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from functools import lru_cache
from urllib.parse import quote, quote_plus, unquote

from stategrade.core.secrets.rules import (
    MASK,
    TextSpan,
    find_command_secrets,
    find_secret_spans,
    find_setting_secrets,
    find_variable_secrets,
    is_worth_remembering,
    mask_labelled_secrets,
    mask_possible_keys,
    replace_spans,
    variable_reveals_secret,
)

_MAX_UNINDEXED = 100  # further values are indexed, so that the cost does not grow with their number
_PREFIX_LENGTH = 4
_WORD_CHARACTER = re.compile(r"[A-Za-z0-9_-]")
_PLACEHOLDER_PASSWORDS = frozenset(
    {
        "password",
        "postgres",
        "postgresql",
        "changeme",
        "not-needed",
        "not_needed",
        "placeholder",
        "anonymous",
        "lm-studio",
    }
)


class _Scope(IntEnum):
    """Says where a secret value is masked."""

    LOGS = 0  # the value could also be a word or number in the data, such as `shop`
    WHOLE_WORDS = 1
    ANYWHERE = 2


def _choose_scope(value: str) -> _Scope:
    """Choose a narrower scope the more likely it is that the value occurs in ordinary data by chance."""
    is_plain = value.isalpha() or value.isdigit()
    if len(value) < (8 if is_plain else 5) or value.lower() in _PLACEHOLDER_PASSWORDS:
        return _Scope.LOGS
    if value.isdigit() or len(value) < (12 if is_plain else 8):
        return _Scope.WHOLE_WORDS
    return _Scope.ANYWHERE


def _list_encodings(value: str) -> set[str]:
    """Return the forms that a value takes in URLs, JSON, Python's `repr` and base64."""
    data = value.encode(errors="replace")
    escaped = json.dumps(value)[1:-1]
    encodings = {value, unquote(value), quote(data, ""), quote(data), quote_plus(data), repr(value)[1:-1]}
    encodings |= {
        escaped,
        json.dumps(escaped)[1:-1],
        escaped.replace("/", "\\/"),
        json.dumps(value, ensure_ascii=False)[1:-1],
    }
    if len(value) >= 8:
        encodings |= {base64.b64encode(data + end).decode().rstrip("=") for end in (b"", b":")}
    if "\n" in value:  # a log may prefix each line
        encodings |= {line for line in value.split() if len(line) >= 32}
    return encodings


class Secrets:
    """A set of values that are known to be secret, each in its usual encodings."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._scopes: dict[str, _Scope] = {}
        self._unindexed: list[str] = []
        self._lengths_by_prefix: dict[str, set[int]] = {}  # the index of the other values
        for value in values:
            self.add(value)

    def __len__(self) -> int:
        return len(self._scopes)

    def add(self, value: str, *, logs_only: bool = False) -> None:
        if self._scopes.get(value) is _Scope.ANYWHERE or not value.strip("* \n"):
            return
        scope = _Scope.LOGS if logs_only else _choose_scope(value)
        for encoded in _list_encodings(value):
            if encoded in self._scopes:
                self._scopes[encoded] = max(scope, self._scopes[encoded])
                continue
            self._scopes[encoded] = scope
            if len(self._unindexed) < _MAX_UNINDEXED:
                self._unindexed.append(encoded)
            else:
                self._lengths_by_prefix.setdefault(encoded[:_PREFIX_LENGTH], set()).add(len(encoded))

    def occur_in(self, text: str) -> bool:
        """Return whether any value occurs, even inside a word. Values that are masked only in logs do not count."""
        return any(self._scopes[value] is not _Scope.LOGS for value, _ in self._find_occurrences(text))

    def find_spans(self, text: str, *, with_words: bool = False) -> Iterator[TextSpan]:
        """Yield the span of each value. `with_words` includes the values that are also ordinary words or numbers."""
        for value, start in self._find_occurrences(text):
            scope = self._scopes[value]
            end = start + len(value)
            is_whole = not _WORD_CHARACTER.search(text[max(start - 1, 0) : start] + text[end : end + 1])
            if scope is _Scope.ANYWHERE or (is_whole and (scope is _Scope.WHOLE_WORDS or with_words)):
                yield start, end

    def mask_log(self, text: str) -> str:
        """Mask these values, and every other secret, in a log or an error message."""
        return mask_log(replace_spans(text, self.find_spans(text, with_words=True)))

    def mask_credentials(self, text: str) -> str:
        """Mask these values and the models' keys in text that the agent or the simulated user will see.

        A short password such as `shop_dev` may also be a value in the data, so it is masked only where it is used as a
        password.
        """
        spans = [
            (start, start + len(value))
            for value, start in self._find_occurrences(text)
            if len(value) >= 12 or text.endswith("password=", 0, start) or text.startswith(f":{value}@", start - 1)
        ]
        text = replace_spans(text, spans) if spans else text
        for key in _list_model_keys():
            text = text.replace(key, MASK)
        return text

    def _find_occurrences(self, text: str) -> Iterator[tuple[str, int]]:
        for value in self._unindexed:
            start = text.find(value)
            while start >= 0:
                yield value, start
                start = text.find(value, start + len(value))
        if index := self._lengths_by_prefix:
            for start in [n for n in range(len(text)) if text[n : n + _PREFIX_LENGTH] in index]:
                for length in index[text[start : start + _PREFIX_LENGTH]]:
                    if (value := text[start : start + length]) in self._scopes:
                        yield value, start


# The secrets that this process knows

_MODEL_KEY = re.compile(r"(?=.*[A-Za-z])[!#-\[\]-~]{16,}")  # anything else is a placeholder, such as `EMPTY`

_remembered = Secrets()
_given_keys: set[str] = set()
_key_variables = {
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "OPENROUTER_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
}


def remember_secrets(values: Iterable[str]) -> None:
    """Mask these values in whatever this process stores or prints from now on."""
    for value in values:
        _remembered.add(value)


def remember_data(values: Iterable[str]) -> None:
    """Remember the values of secret fields, except ordinary words and values that their shape identifies anyway."""
    remember_secrets(
        value for value in values if _choose_scope(value) is not _Scope.LOGS and is_worth_remembering(value)
    )


def remember_variable(name: str, value: str) -> None:
    """Remember the secrets in an environment variable."""
    _add_variable(_remembered, name, value)


def remember_setting(name: str, value: str) -> None:
    """Remember the secrets in a setting of a configuration file."""
    remember_data(find_setting_secrets(name, value))


def remember_command(text: str) -> None:
    """Remember the secrets in a command line."""
    remember_secrets(find_command_secrets(text))


def read_key(variable: str) -> str:
    """Return a model's key from a variable, or an empty string. From now on that variable counts as secret."""
    _key_variables.add(variable)
    key = os.environ.get(variable, "").strip()
    remember_variable("KEY", key)
    return key


def remember_key(key: str) -> None:
    """Remember a model's key that came from a file."""
    _given_keys.add(key)
    if _MODEL_KEY.fullmatch(key):
        remember_secrets([key])


def _list_model_keys() -> list[str]:
    keys = [*_given_keys, *(os.environ.get(name, "").strip() for name in tuple(_key_variables))]
    return sorted((key for key in keys if key and _MODEL_KEY.fullmatch(key)), key=len, reverse=True)


def drop_secret_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Leave out the variables that hold a secret or lead to one, which a tool server must not inherit."""
    keys = _list_model_keys()
    return {
        name: value
        for name, value in variables.items()
        if not (name in _key_variables or any(key in value for key in keys) or variable_reveals_secret(name, value))
    }


def _add_variable(secrets: Secrets, name: str, value: str) -> None:
    for secret, logs_only in find_variable_secrets(name, value):
        secrets.add(secret, logs_only=logs_only)


@lru_cache(maxsize=128)  # each attempt sees an environment with its own database
def _read_environment_secrets(variables: tuple[tuple[str, str], ...]) -> Secrets:
    secrets = Secrets()
    for name, value in variables:
        _add_variable(secrets, name, value)
    return secrets


def get_known_secrets() -> tuple[Secrets, ...]:
    """Return the remembered secrets, and those now in the environment, to which an agent may add at any time."""
    return _remembered, _read_environment_secrets(tuple(os.environ.copy().items()))


def mask(text: str) -> str:
    """Mask every secret in a text that is about to be shown."""
    return replace_spans(
        text, [*find_secret_spans(text), *(span for known in get_known_secrets() for span in known.find_spans(text))]
    )


def mask_log(text: str) -> str:
    """Mask what a program printed or raised. Unlike `mask`, also mask passwords that are ordinary words."""
    known = [span for secrets in get_known_secrets() for span in secrets.find_spans(text, with_words=True)]
    text = replace_spans(text, [*find_secret_spans(text), *known])
    # Threads that print at once can join a key to a known secret. Its start shows only once that secret is masked.
    return replace_spans(text, [*find_secret_spans(text)]) if known else text


def mask_provider_error(message: str, credentials: Iterable[str]) -> str:
    """Mask a provider's error, which may quote a key in part, as in `sk-proj-****1a3c5`."""
    return re.sub(r"\bsk-[\w*.-]{6,}", MASK, Secrets(credentials).mask_log(message))


def mask_for_display(text: str) -> str:
    """Return a command line or a URL with everything masked that is a secret or looks like one."""
    return mask_possible_keys(mask(mask_labelled_secrets(text)))
