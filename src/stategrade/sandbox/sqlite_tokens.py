"""Splits SQLite's SQL into tokens, for the definitions that it keeps only as text."""

import re
from collections.abc import Sequence

COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(
    rf"""{COMMENT}|([xX]?'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*+\]|\d[\w.]*+|[\w$]++|->>?|[|<>=!]++|\S)""",
    re.DOTALL,
)


def tokens_of(sql: str) -> list[str]:
    return [token for token in _TOKEN.findall(sql) if token]


def unquoted(token: str) -> str:
    if token[:1] in ("'", '"', "`"):
        return token[1:-1].replace(token[0] * 2, token[0])
    return token[1:-1] if token.startswith("[") else token


def bracketed(tokens: Sequence[str], opening: int) -> tuple[list[list[str]], int]:
    """Split the list in the brackets that open at a position. Return its items, and the position after it."""
    items: list[list[str]] = [[]]
    depth = 0
    for position in range(opening + 1, len(tokens)):
        token = tokens[position]
        depth += (token == "(") - (token == ")")
        if depth < 0:
            return [item for item in items if item], position + 1
        if token == "," and not depth:
            items.append([])
        else:
            items[-1].append(token)
    return [], len(tokens)
