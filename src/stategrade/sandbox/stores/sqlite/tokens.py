"""Split SQL into tokens, to read the definitions that SQLite keeps only as text."""

import re
from collections.abc import Sequence

COMMENT = r"--[^\n]*+|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(
    rf"""{COMMENT}|([xX]?'(?:[^']|'')*+'|"(?:[^"]|"")*+"|`(?:[^`]|``)*+`|\[[^\]]*+\]|\d[\w.]*+|[\w$]++|->>?|[|<>=!]++|\S)""",
    re.DOTALL,
)


def tokenize(sql: str) -> list[str]:
    """Split SQL into tokens, without its comments."""
    return [token for token in _TOKEN.findall(sql) if token]


def unquote(token: str) -> str:
    if token[:1] in ("'", '"', "`"):
        return token[1:-1].replace(token[0] * 2, token[0])
    return token[1:-1] if token.startswith("[") else token


def split_list(tokens: Sequence[str], opening: int) -> tuple[list[list[str]], int]:
    """Split the list in the parentheses that open at `opening`. Return its items, and the position after it."""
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
