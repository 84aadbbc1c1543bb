"""Parse a message's Markdown into a tree, from which text.js builds elements. No HTML is ever passed on."""

import re
from typing import Any

from markdown_it import MarkdownIt

from stategrade.core.formatting import escape_controls

Node = str | list[Any]  # a text, or [tag, the address of a link or the start of a list, *children]

# Without references, because their definitions would vanish from the message.
_PARSER = MarkdownIt("js-default", {"html": False}).disable("reference")
_MARKUP = re.compile(r"[*`|]|\b_|~~|\]\(|<\w+:|^ *(?:[-+>#]|\d+[.)] )", re.MULTILINE)
_MAX_LENGTH = 20_000  # characters; the parser is slow on long runs of brackets


def parse_markdown(text: str) -> list[Node] | None:
    """Return the blocks of a message, or None if it is best shown as it is."""
    if len(text) > _MAX_LENGTH or not _MARKUP.search(text):
        return None
    path: list[list[Any]] = [[]]
    for block in _PARSER.parse(text):
        for token in (block.children or ()) if block.type == "inline" else (block,):
            address = token.attrs.get("href") or token.attrs.get("src") or token.attrs.get("start") or ""
            content = escape_controls(token.content)  # an entity can stand for a control character
            if token.hidden:
                continue
            if token.nesting > 0:
                path[-1].append(node := [token.tag, address])
                path.append(node)
            elif token.nesting < 0:
                path.pop()
            elif token.tag:
                path[-1].append(["pre" if token.block and content else token.tag, address, content])
            elif content:
                path[-1].append(content)
    return path[0]
