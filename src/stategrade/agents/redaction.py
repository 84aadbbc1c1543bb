"""Finds the keys and passwords in an own agent's command line, address and environment."""

import os
import re
from collections.abc import Iterator

from stategrade.core.redaction import HIDDEN, Secrets, url_passwords

_SECRET_WORD = (
    r"(?:key|token|secret|password|passwd|passphrase|credentials?|authorization|signature"
    r"|(?<![a-z])(?:pass|pwd|auth|sig))"
)
_VALUE = r"""(?:"([^"]+)"|'([^']+)'|(?:(?:Bearer|Basic|Token)\s+)?([^\s"'&;$-][^\s"'&;]*))"""
_LABELLED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""{_SECRET_WORD}["']?(?:=|:\s*){_VALUE}""",
        rf"(?<!\S)-[\w-]*?{_SECRET_WORD}\s+{_VALUE}",
        r"\bBearer\s+([^\s\"'$]+)",
        r"://[^\s/:@]*:([^\s/]+)@",
        r"://([^\s/:@]+)@",
    )
]
_KEY_LIKE = re.compile(
    r"(?<![\w-])(?:(?:sk|pk|rk|gsk|ghp|gho|hf|xai|xox.|github_pat)[-_][\w-]{6,}"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|(?<![A-Za-z0-9])(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{20,}"
)
_SECRET_VARIABLE = re.compile(rf"{_SECRET_WORD}$(?<!^PWD)", re.IGNORECASE)
_SHORTEST_KEY = 8


def labelled_secrets(text: str) -> Iterator[str]:
    """What a command line or a URL itself marks as a key or a password."""
    for pattern in _LABELLED:
        for match in pattern.finditer(text):
            yield match[match.lastindex or 0]


def without_labelled_secrets(text: str) -> str:
    def hide(match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        return match.string[match.start() : start] + HIDDEN + match.string[end : match.end()]

    for pattern in _LABELLED:
        text = pattern.sub(hide, text)
    return text


def public_name(text: str) -> str:
    """A command line or a URL without anything that is, or looks like, a secret."""
    text = Secrets(environment_secrets()).hide(without_labelled_secrets(text))
    return _KEY_LIKE.sub(HIDDEN, text)


def environment_secrets() -> Iterator[str]:
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and (len(value) >= _SHORTEST_KEY or (value and "PASSW" in name)):
            yield value
        elif "://" in value:
            yield from url_passwords(value)
